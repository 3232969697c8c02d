"""AWS credentials as the amazon provider's Connection defines them, and request signatures made with them."""

import json
import threading
from typing import TYPE_CHECKING, Any

from daybook.channels.http_client import HttpRequest
from daybook.channels.outcomes import Outage, sanitize_reply
from daybook.config.aws_identity import parse_aws_identity
from daybook.config.connections import ConnectionFields, HttpEndpoint, get_aws_region, get_aws_service_endpoint_url
from daybook.core.errors import BadInput

if TYPE_CHECKING:
    from botocore.session import Session

_STS_TIMEOUT_SECONDS = 10


class AwsSigner:
    """Thread-safe. botocore renews temporary credentials before they expire."""

    def __init__(self, conn_id: str, fields: ConnectionFields, service: str) -> None:
        try:
            import botocore  # noqa: F401
        except ImportError:
            raise BadInput(f"Connection {conn_id} needs botocore. Install airflow-daybook[ses].") from None
        self._identity = parse_aws_identity(fields, f"Connection {conn_id}")
        self._conn_id, self._fields, self._service = conn_id, fields, service
        self._region = get_aws_region(conn_id, fields)
        self._lock = threading.Lock()
        self._credentials: Any = None

    def sign_request(self, endpoint: HttpEndpoint, request: HttpRequest) -> dict[str, str] | Outage:
        """Return the request's headers with those of Signature Version 4."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._lock:
                self._credentials = self._credentials or self._load_credentials()
            credentials = self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
            return Outage(sanitize_reply(f"Connection {self._conn_id}: no AWS credentials: {error}"))
        url = f"{endpoint.scheme}://{endpoint.authority}{endpoint.path.rstrip('/')}{request.target}"
        aws_request = AWSRequest(request.method, url, dict(request.headers), request.body)
        SigV4Auth(credentials, self._service, self._region).add_auth(aws_request)
        return dict(aws_request.headers.items())

    def _load_credentials(self) -> Any:
        """Without keys in the Connection, botocore's default chain applies: variables, files, then the host's role."""
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        identity = self._identity
        session = Session(profile=identity.profile)
        if identity.keys:
            session.set_credentials(*identity.keys)
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        return self._assume_role(session, credentials) if identity.role_arn else credentials

    def _assume_role(self, session: "Session", source_credentials: Any) -> Any:
        from botocore.config import Config
        from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials

        identity = self._identity

        def create_client(service: str, **keys: str) -> Any:
            config = Config(
                connect_timeout=_STS_TIMEOUT_SECONDS,
                read_timeout=_STS_TIMEOUT_SECONDS,
                retries={"total_max_attempts": 1},
            )
            endpoint_url = get_aws_service_endpoint_url(self._fields, service)
            return session.create_client(service, self._region, endpoint_url=endpoint_url, config=config, **keys)

        arguments = {"RoleSessionName": f"Airflow_{self._conn_id}"[:64], **identity.assume_role_arguments}
        fetcher = AssumeRoleCredentialFetcher(create_client, source_credentials, identity.role_arn, arguments)
        return DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")


_signers: dict[str, AwsSigner] = {}


def get_aws_signer(conn_id: str, fields: ConnectionFields, service: str) -> AwsSigner:
    """Return the process's one signer for these values, so that all connections share one role session."""
    key = json.dumps(
        [conn_id, service, get_aws_region(conn_id, fields), fields.login, fields.password, fields.extra], default=str
    )
    return _signers.get(key) or _signers.setdefault(key, AwsSigner(conn_id, fields, service))
