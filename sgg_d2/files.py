"""Reading annotation files within the size limit, and writing files that are never left half done."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ijson

from .errors import MAX_ANNOTATION_BYTES, InputError


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
        raise InputError(
            f"{path} holds {size / 1024**3:.1f} GiB; the limit is {MAX_ANNOTATION_BYTES // 1024**3} GiB a file"
        )
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, with its number. The file is streamed, so it may be of any size."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, start=1) if line.strip())
    except UnicodeDecodeError:
        raise InputError(f"{path}: the text is not UTF-8; save the file as UTF-8") from None


def _not_utf8(path: Path, error: UnicodeDecodeError) -> InputError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return InputError(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def read_json_items(path: Path) -> Iterator[tuple[str, Any]]:
    """The keys and values of a file's one JSON object. The file is streamed, so it may be of any size."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with path.open("rb") as file:
        try:
            yield from ijson.kvitems(codecs.EncodedFile(file, "utf-8", "utf-8-sig"), "", use_float=True)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not valid JSON: {str(error).splitlines()[0]}") from None


@contextmanager
def replacing(path: Path, scratch_folder: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so a crash or a full disk keeps the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = (scratch_folder or path.parent) / f".{path.name}.{os.getpid()}.partial"
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(f"{path} could not be written: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
