"""Parses the URL of a storage destination or of the archive."""

import re
from dataclasses import dataclass

from daybook.core.formatting import format_suggestion, quote_value

_SCHEMES = ("file", "s3", "gs", "az", "sftp")
_SCHEME_ALIASES = {"gcs": "gs", "abfs": "az"}
_URL = re.compile(r"(?P<scheme>[A-Za-z0-9]+)://(?P<authority>[^/]*)(?P<path>.*)", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_SFTP_AUTHORITY = re.compile(r"((?P<host>[A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?)?")
# A slash inside {{ }} belongs to the expression.
_SEGMENT = re.compile(r"(?:\{\{.*?\}\}|[^/])+")
TEMPLATE_EXPRESSION = re.compile(r"\{\{.*?\}\}")


@dataclass(frozen=True, slots=True)
class StorageUrl:
    """`host` is the bucket, container or SFTP host. `root` has the constant path segments before `templates`."""

    scheme: str
    host: str
    port: int | None
    root: tuple[str, ...]
    templates: tuple[str, ...]

    def __str__(self) -> str:
        """Return the constant part."""
        return f"{self.scheme}://{self.host}{f':{self.port}' if self.port else ''}/{'/'.join(self.root)}"


def parse_storage_url(text: str) -> StorageUrl:
    """Raise ValueError. Its message never quotes the authority, which may contain a password."""
    if not (match := _URL.fullmatch(text)):
        raise ValueError("is not a storage URL. Write it like s3://bucket/reports or file:///srv/reports.")
    scheme, authority = match["scheme"].lower(), match["authority"]
    scheme = _SCHEME_ALIASES.get(scheme, scheme)
    if scheme not in _SCHEMES:
        raise ValueError(f"the scheme {quote_value(scheme)} is not supported. {format_suggestion(scheme, _SCHEMES)}")
    host, port = _parse_authority(scheme, authority)
    segments = _SEGMENT.findall(match["path"])
    for segment in segments:
        literal = TEMPLATE_EXPRESSION.sub("x", segment)
        if literal in (".", "..") or re.search(r"[?#*\[\]\\]|::", literal) or not literal.isprintable():
            raise ValueError("the path has a . or .. segment, a control character, or one of ? # * [ ] \\ ::.")
    root_length = next((index for index, segment in enumerate(segments) if "{" in segment), len(segments))
    if scheme == "file" and not root_length:
        raise ValueError("the path must start with a constant directory, as in file:///srv/reports.")
    return StorageUrl(scheme, host, port, tuple(segments[:root_length]), tuple(segments[root_length:]))


def _parse_authority(scheme: str, authority: str) -> tuple[str, int | None]:
    if "{" in authority:
        raise ValueError("the bucket or host cannot be a template. Use {{ }} only in the path.")
    if "@" in authority:
        raise ValueError("contains a login. Put the credentials in a Connection, and set connection to its id.")
    if scheme == "file":
        if authority:
            raise ValueError("needs an absolute path, so three slashes, as in file:///srv/reports.")
        return "", None
    if scheme == "sftp":
        if not (match := _SFTP_AUTHORITY.fullmatch(authority)):
            raise ValueError("has an invalid host. Write it like sftp://files.acme.example/incoming.")
        return (match["host"] or "").lower(), int(match["port"]) if match["port"] else None
    if not _BUCKET.fullmatch(authority):
        raise ValueError(f"has no valid bucket name. Write it like {scheme}://bucket/reports.")
    return authority, None
