"""Reads which credentials an `aws` Connection selects, for SES and for S3. The fields are the amazon provider's."""

from dataclasses import dataclass, field
from typing import Any

from daybook.config.connections import ConnectionFields
from daybook.core.errors import BadInput

# Ignoring one of these would select other credentials than the Connection names.
_UNSUPPORTED_EXTRAS = ("session_kwargs", "s3_config_file")


@dataclass(frozen=True, slots=True)
class AwsIdentity:
    """`keys` are the arguments of botocore's `set_credentials`. Without them, its default chain applies."""

    profile: str | None
    keys: tuple[str, str, str | None] | None = field(repr=False)
    role_arn: str | None
    assume_role_arguments: dict[str, Any] = field(repr=False)


def parse_aws_identity(fields: ConnectionFields, location: str) -> AwsIdentity:
    """`location` names the Connection in a BadInput."""
    extra = fields.extra
    if name := next(filter(extra.get, _UNSUPPORTED_EXTRAS), None):
        raise BadInput(f"{location}: the extra {name} is not supported. Use a key, or default credentials.")
    if extra.get("role_arn") and extra.get("assume_role_method") not in (None, "", "assume_role"):
        raise BadInput(
            f"{location}: assume_role_method must be assume_role. For a web identity, remove role_arn, "
            "and set the variables AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE."
        )
    pair = fields.login, fields.password
    if not any(pair):
        pair = extra.get("aws_access_key_id"), extra.get("aws_secret_access_key")
    # A key that was read from a file often ends with a line break.
    key_id, secret_key = (str(value or "").strip() for value in pair)
    if bool(key_id) != bool(secret_key):
        raise BadInput(f"{location}: set both the access key id (login) and the secret key (password), or neither.")
    return AwsIdentity(
        extra.get("profile_name") or None,
        (key_id, secret_key, extra.get("aws_session_token") or None) if key_id else None,
        extra.get("role_arn") or None,
        extra.get("assume_role_kwargs") or {},
    )
