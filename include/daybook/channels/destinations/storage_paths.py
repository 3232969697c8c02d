"""Maps a report's files to paths below a storage URL. No two reports share a path, and no value can add a segment."""

import hashlib
import re

from daybook.channels.destinations.message import DestinationMessage
from daybook.config.destinations import TEMPLATE_VARIABLES
from daybook.config.storage_url import StorageUrl
from daybook.reports.tenant_template import TenantTemplate

_MAX_NAME_BYTES = 240
_UNSAFE_CHARACTER = re.compile(
    r"""[^\w .,=@&'()+!-]
    | ^[. ] | [. ]\Z                                   # ".." and hidden files; Windows drops these at the end
    | ^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).  # Windows device names""",
    re.VERBOSE,
)
_SINGLE_VARIABLE = re.compile(r"[^{}]*\{\{ *([\w.]+) *\}\}[^{}]*")
_SEPARATOR = "__"


class StoragePaths:
    """A part of the key that no segment has by itself, unfiltered, goes into the file name."""

    def __init__(self, url: StorageUrl) -> None:
        # The brackets keep the whitespace around a value, which `render_text` would strip.
        self._templates = [TenantTemplate(f"[{segment}]", TEMPLATE_VARIABLES) for segment in url.templates]
        matches = (_SINGLE_VARIABLE.fullmatch(segment) for segment in url.templates)
        self._variables_in_directory = {match[1].replace("tenant_id", "id") for match in matches if match}

    def build_directory(self, message: DestinationMessage) -> str:
        """Return the path relative to the URL's constant part. Raise ValueError."""
        names = []
        for template in self._templates:
            text = message.render_template(template)[1:-1]
            # Only an expression without the tenant may add segments, as report_date.strftime('%Y/%m') does.
            names += [text] if template.uses_tenant else text.split("/")
        if not all(names):
            raise ValueError("a segment of the path is empty. Correct the template or the tenant's columns.")
        return "/".join(_limit_length(_escape_name(name)) for name in names)

    def build_file_name(self, message: DestinationMessage, attachment_name: str) -> str:
        """Return `[<tenant>__][<date>__][<type>__]<stem>[~r<revision>].<extension>`."""
        key = zip(("tenant.id", "report_date", "report_type"), message.key, strict=True)
        prefixes = [_escape_prefix(str(value)) for name, value in key if name not in self._variables_in_directory]
        stem, dot, extension = _escape_name(attachment_name).rpartition(".")
        stem, extension = (stem, dot + extension) if dot else (extension, "")
        if message.revision != 1 and "revision" not in self._variables_in_directory:
            extension = f"~r{message.revision}{extension}"
        return _limit_length(_SEPARATOR.join([*prefixes, stem]), extension)


def _escape_name(text: str) -> str:
    """Percent-encode what is not safe in every store. % and ~ are encoded too, so distinct texts stay distinct."""
    return _UNSAFE_CHARACTER.sub(_encode_match, text)


def _escape_prefix(text: str) -> str:
    """The result has no separator, and stays distinct on a file system that ignores case or normalization."""
    name = re.sub(r"_(?=_|\Z)", _encode_match, _escape_name(text))
    return name if text.isascii() and text == text.lower() else f"{name}~{_hash_text(text)}"


def _encode_match(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def _limit_length(stem: str, suffix: str = "") -> str:
    if len((stem + suffix).encode()) <= _MAX_NAME_BYTES:
        return stem + suffix
    suffix = f"~~{_hash_text(stem)}{suffix}"
    return stem.encode()[: _MAX_NAME_BYTES - len(suffix.encode())].decode(errors="ignore") + suffix


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
