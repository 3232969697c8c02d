"""Builds fsspec file systems from the Connection fields of Airflow's amazon, google and azure providers."""

import json
from collections.abc import Mapping
from typing import Any

from daybook.config.aws_identity import AwsIdentity, parse_aws_identity
from daybook.config.connections import ConnectionFields, get_aws_endpoint_url, get_aws_service_endpoint_url
from daybook.core.errors import BadInput

# A cached instance would outlive a change of credentials, and a cached listing would miss other workers' files.
_NO_CACHES = {"skip_instance_cache": True, "use_listings_cache": False}
_GCS_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def open_s3(fields: ConnectionFields, timeout_seconds: float) -> Any:
    from aiobotocore.config import AioConfig
    from aiobotocore.session import AioSession
    from s3fs import S3FileSystem

    class SingleAttemptSession(AioConfig().http_session_cls):  # type: ignore[misc]
        """After a disconnect, aiohttp repeats a PUT with its body already consumed, which stalls until the timeout."""

        async def _get_session(self, proxy_url: str | None) -> Any:
            http_session = await super()._get_session(proxy_url)
            http_session._retry_connection = False
            return http_session

    extra, identity = fields.extra, parse_aws_identity(fields, "The Connection")
    session = AioSession(profile=identity.profile)
    if identity.keys:
        session.set_credentials(*identity.keys)
    if region := extra.get("region_name"):
        session.set_config_variable("region", region)
    if identity.role_arn:
        session = _assume_role(session, fields, identity)
    timeouts = dict.fromkeys(("connect_timeout", "read_timeout"), timeout_seconds)
    config = {"max_pool_connections": 64, **extra.get("config_kwargs", {}), **timeouts}
    filesystem = S3FileSystem(
        session=session,
        endpoint_url=get_aws_endpoint_url(fields, "s3"),
        client_kwargs={"verify": extra.get("verify"), "region_name": region or None},
        config_kwargs=config | {"retries": {"total_max_attempts": 1}, "http_session_cls": SingleAttemptSession},
        **_NO_CACHES,
    )
    # The ledger schedules retries.
    filesystem.retries = 1
    return filesystem


def open_gcs(fields: ConnectionFields, timeout_seconds: float) -> Any:
    import google.auth
    from gcsfs import GCSFileSystem
    from google.auth import impersonated_credentials

    extra = {key.removeprefix("extra__google_cloud_platform__"): value for key, value in fields.extra.items()}
    _reject_extras(extra, "key_secret_name", "idp_issuer_url")
    auth: Any = google.auth
    source = extra.get("keyfile_dict") or extra.get("key_path") or extra.get("credential_config_file")
    if extra.get("is_anonymous"):
        credentials = "anon"
    elif not source:
        credentials, _ = auth.default(scopes=[_GCS_SCOPE])
    elif isinstance(source, dict) or source.lstrip().startswith("{"):
        info = source if isinstance(source, dict) else json.loads(source)
        credentials, _ = auth.load_credentials_from_dict(info, scopes=[_GCS_SCOPE])
    else:
        credentials, _ = auth.load_credentials_from_file(source, scopes=[_GCS_SCOPE])
    if chain := extra.get("impersonation_chain"):
        *delegates, target = [name.strip() for name in chain.split(",")] if isinstance(chain, str) else chain
        create_credentials: Any = impersonated_credentials.Credentials
        credentials = create_credentials(credentials, target, [_GCS_SCOPE], delegates)
    return GCSFileSystem(
        project=extra.get("project") or "",
        token=credentials,
        endpoint_url=extra.get("endpoint_url") or None,
        requests_timeout=timeout_seconds,
        **_NO_CACHES,
    )


def open_azure(fields: ConnectionFields, timeout_seconds: float) -> Any:
    from adlfs import AzureBlobFileSystem

    extra = {key.removeprefix("extra__wasb__"): value for key, value in fields.extra.items()}
    host = (fields.host or "").removeprefix("https://").strip("/")
    options: dict[str, Any] = {"account_name": extra.get("account_name") or host.partition(".")[0] or fields.login}
    if "." in host:
        options["account_host"] = host
    if extra.get("connection_string"):
        options = {"connection_string": extra["connection_string"]}
    elif extra.get("tenant_id"):
        options |= {"tenant_id": extra["tenant_id"], "client_id": fields.login, "client_secret": fields.password}
    elif extra.get("sas_token"):
        options["sas_token"] = extra["sas_token"]
    else:
        options["account_key"] = extra.get("shared_access_key") or fields.password or extra.get("account_key")
    timeouts = dict.fromkeys(("connection_timeout", "read_timeout"), timeout_seconds)
    return AzureBlobFileSystem(anon=False, **options, **timeouts, **_NO_CACHES)


def build_media_type_options(scheme: str, media_type: str) -> dict[str, Any]:
    """Return the arguments of `pipe_file` that set the object's Content-Type."""
    if scheme == "az":
        from azure.storage.blob import ContentSettings

        return {"content_settings": ContentSettings(media_type)}
    return {"ContentType" if scheme == "s3" else "content_type": media_type}


def _assume_role(source_session: Any, fields: ConnectionFields, identity: AwsIdentity) -> Any:
    """Return a session whose credentials are those of `role_arn`, and are refreshed before they expire."""
    from aiobotocore.credentials import AioDeferredRefreshableCredentials
    from aiobotocore.session import AioSession

    extra = fields.extra

    async def fetch_credentials() -> dict[str, str]:
        options = {"endpoint_url": get_aws_service_endpoint_url(fields, "sts"), "verify": extra.get("verify")}
        async with source_session.create_client("sts", **options) as client:
            arguments = {"RoleSessionName": "daybook", **identity.assume_role_arguments}
            values = (await client.assume_role(RoleArn=identity.role_arn, **arguments))["Credentials"]
        return {
            "access_key": values["AccessKeyId"],
            "secret_key": values["SecretAccessKey"],
            "token": values["SessionToken"],
            "expiry_time": values["Expiration"].isoformat(),
        }

    session = AioSession()
    session._credentials = AioDeferredRefreshableCredentials(fetch_credentials, "sts-assume-role")
    return session


def _reject_extras(extra: Mapping[str, Any], *names: str) -> None:
    """Ignoring one of these would select other credentials than the Connection names."""
    for name in names:
        if extra.get(name):
            raise BadInput(f"The Connection's extra {name} is not supported. Use a key, or default credentials.")
