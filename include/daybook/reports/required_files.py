"""Detects files that a deploy lost: without one of them, a report could still be built, but incomplete or early."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from daybook.reports.report_files import DEFINITION, is_ignored, read_single_checkout

# A file name, and the SHA-256 of the file's content.
type FileDigests = Mapping[str, str]

_REQUIRED_NAMES = (DEFINITION, "report.py", "email.html.j2")
_EMPTY_DIGEST = hashlib.sha256().hexdigest()


def read_file_digests(home: Path, report_type: str) -> FileDigests:
    """Return the files that are required once deployed, and their disabled forms, whose names start with `_`."""
    return read_single_checkout(home / "reports" / report_type, _read_digests)


def get_enabled_files(files: FileDigests) -> FileDigests:
    return {name: digest for name, digest in files.items() if not is_ignored(name)}


def find_missing_files(required: FileDigests, present: FileDigests) -> list[str]:
    """A file is not missing if it was renamed: to `_<name>`, or to a new name with the same content.

    A report.yaml that has become empty is missing, since its defaults would e-mail every tenant, unapproved.
    """
    if present.get(DEFINITION) == _EMPTY_DIGEST != required.get(DEFINITION, _EMPTY_DIGEST):
        present = {name: digest for name, digest in present.items() if name != DEFINITION}
    new_digests = {digest for name, digest in present.items() if name not in required}
    return sorted(
        name
        for name, digest in required.items()
        if name not in present and f"_{name}" not in present and digest not in new_digests
    )


def _read_digests(directory: Path) -> FileDigests:
    digests = {}
    for path in directory.glob("[!.]*"):
        if path.suffix.lower() == ".sql" or path.name.removeprefix("_") in _REQUIRED_NAMES:
            digests[path.name] = ""
            # Loading the type reports an unreadable file.
            with suppress(OSError), path.open("rb") as file:
                digests[path.name] = hashlib.file_digest(file, hashlib.sha256).hexdigest()
    return digests
