"""Writes a rendered report into a directory, for `preview --out` and `show --out`."""

import re
from pathlib import Path

from daybook.channels.email.composer import Message
from daybook.core.content import Content, inline_images
from daybook.core.errors import BadInput
from daybook.documents.attachments import AttachmentSet


def write_content(content: Content, output_directory: Path, message: Message | None = None) -> list[Path]:
    """Write the body and the attachments, under distinct names that have no directory part."""
    files = [
        ("email.html", inline_images(content.html, content.images).encode("utf-8", "replace")),
        ("email.txt", content.text.encode("utf-8", "replace")),
        *([("email.eml", message.head + message.body)] if message else []),
        *((file.name, file.data) for file in content.attachments),
    ]
    names = AttachmentSet(0)
    paths = [output_directory / names.reserve_name(name, _get_extension(name)) for name, _ in files]
    try:
        if not output_directory.exists():
            output_directory.mkdir(parents=True)
            # The files contain a real tenant's data, and are usually written inside a checkout.
            (output_directory / ".gitignore").write_text("*\n")
        for path, (_, data) in zip(paths, files, strict=True):
            # Writing through an existing symbolic link would leave the directory.
            path.unlink(missing_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}. Choose another --out.") from None
    return paths


def _get_extension(name: str) -> str:
    match = re.search(r"\.([A-Za-z0-9]{1,10})\Z", name)
    return match[1].lower() if match else "bin"
