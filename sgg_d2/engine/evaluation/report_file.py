"""A report that is written alone, outside any output folder. It carries its own digest in place of a journal."""

import hashlib
from pathlib import Path

from ...errors import InputError
from ...files import replacing


def check_report_path(path: Path) -> None:
    """Refuse to replace anything but such a report, unedited."""
    if path.exists():
        page, _, last_line = path.read_bytes().rpartition(b"\n")
        if last_line != _seal(page):
            raise InputError(f"{path} is not as `evaluate` wrote it, and would be replaced; choose another --report")


def save_report(path: Path, text: str) -> None:
    page = text.encode(errors="backslashreplace")
    with replacing(path) as scratch:
        scratch.write_bytes(page + b"\n" + _seal(page))


def _seal(page: bytes) -> bytes:
    return f"<!-- sha256 {hashlib.sha256(page).hexdigest()} -->".encode()
