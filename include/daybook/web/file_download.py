"""The response for an attachment: always a download, which a browser neither displays nor runs."""

import tempfile
from collections.abc import Iterator
from typing import IO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from daybook.core.content import File

_CHUNK_BYTES = 262_144
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
}


def build_download_response(file: File) -> StreamingResponse:
    """A large file is streamed from a temporary file, so that slow clients hold no memory of the API server."""
    spool = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
    if len(file.data) > _CHUNK_BYTES:
        spool.rollover()
    spool.write(file.data)
    name = quote(file.name, safe="", errors="replace")
    disposition = f'attachment; filename="{name}"' + ("" if name == file.name else f"; filename*=UTF-8''{name}")
    headers = _HEADERS | {"Content-Disposition": disposition, "Content-Length": str(len(file.data))}
    return StreamingResponse(_iter_chunks(spool), headers=headers, media_type="application/octet-stream")


def _iter_chunks(spool: IO[bytes]) -> Iterator[bytes]:
    with spool:
        spool.seek(0)
        while chunk := spool.read(_CHUNK_BYTES):
            yield chunk
