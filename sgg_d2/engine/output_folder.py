"""The one place that decides what may be written in an output folder."""

import hashlib
import itertools
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import replacing, write_text

logger = logging.getLogger(__name__)

_STATE = ".sgg_d2"
# In place of a digest, for a file that only ever grows.
_APPENDED = "appended"
# Of today's pages, and of 0.1.0's.
_PAGE_MARKS = (b'<meta name="generator" content="sgg_d2">', b".scene.pointed rect.lit")


class OutputFolder:
    """Inside a `with` block, no other process writes here, and no file is replaced unless sgg_d2 wrote it.

    Files are written under another name and then renamed. A journal in the hidden folder .sgg_d2 holds the digest of
    each, so a file that someone has edited since counts as theirs. Blocks may be nested within a process.
    """

    _open: ClassVar[WeakValueDictionary[Path, "OutputFolder"]] = WeakValueDictionary()

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._journal = self.path / _STATE / "written.jsonl"
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._lock: Any = None

    def __enter__(self) -> Self:
        if (outer := self._open.get(self.path.resolve())) is not None:
            self._digests = outer._digests
            return self
        for path in (self._journal.parent, self._journal, self._journal.with_name("lock")):
            _refuse_link(path)
        try:
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self._journal.with_name("lock"), blocking=False)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to {self.path}; wait for it, or choose another folder") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} can't be used as an output folder: {error}") from None
        self._open[self.path.resolve()] = self
        self._digests.clear()
        for line in self._journal.read_text().splitlines() if self._journal.exists() else ():
            # A kill can cut the last line short.
            if line.endswith('"]'):
                name, digest = json.loads(line)
                self._digests[name].add(digest)
        for leftover in self._journal.parent.glob(".*.partial"):
            leftover.unlink()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lock is not None:
            self._open.pop(self.path.resolve(), None)
            self._lock.release()
            self._lock = None

    @property
    def is_new(self) -> bool:
        """Whether nothing has been recorded here yet."""
        return not self._digests

    def is_free(self, name: str) -> bool:
        """Whether there is no such file, or it is just as sgg_d2 wrote it."""
        if not os.path.lexists(path := self.path / name):
            return True
        if not (known := self._digests.get(name)) or path.is_symlink() or not path.is_file():
            return False
        return _APPENDED in known or digest_of(path) in known

    def require_no_links(self) -> None:
        """Logs are opened for appending, which a link would carry to a file elsewhere."""
        for path in self.path.glob("log.txt*"):
            _refuse_link(path)

    def has_written(self, name: str) -> bool:
        return name in self._digests

    def require_free(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_free(name):
                cause = "has been changed since sgg_d2 wrote it" if self.has_written(name) else "is not sgg_d2's own"
                raise InputError(f"{self.path / name} {cause} and would be replaced; move it, or choose another folder")

    def adopt(self, names: Iterable[str]) -> None:
        """Take as sgg_d2's own those of `names` that are there: for files that are proved so in another way."""
        for name in names:
            if (self.path / name).is_file() and not self.is_free(name):
                self._record(name, digest_of(self.path / name))

    def appendable(self, name: str) -> Path:
        """The path of a file that will only be added to."""
        if _APPENDED not in self._digests.get(name, ()) or (self.path / name).is_symlink():
            self.require_free([name])
            self._record(name, _APPENDED)
        return self.path / name

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that becomes the file `name` on success.

        A run should `require_free` its names before it starts. Past that point its work must not be lost either, so
        someone else's file is then renamed.
        """
        with replacing(self.path / name, scratch_folder=self._journal.parent) as scratch:
            yield scratch
            if not self.is_free(name):
                self.set_aside(name, "is not as sgg_d2 wrote it")
            self._record(name, digest_of(scratch))

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace")

    def note_origin(self, name: str, origin: dict[str, Any]) -> None:
        """Keep beside the journal what produced the file `name`."""
        write_text(self._journal.with_name(f"{name}.origin.json"), json.dumps(origin, indent=1, default=str))

    def remove(self, name: str) -> None:
        if self.is_free(name):
            (self.path / name).unlink(missing_ok=True)

    def set_aside(self, name: str, reason: str) -> None:
        """Rename a file, so that a new one can take its place."""
        path = self.path / name
        names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        logger.warning(f"{path} {reason}, so it is kept as {kept.name}")

    def _record(self, name: str, digest: str) -> None:
        if digest not in self._digests[name]:
            self._digests[name].add(digest)
            with self._journal.open("a") as journal:
                journal.write(f"\n{json.dumps([name, digest])}")


def _refuse_link(path: Path) -> None:
    if os.path.islink(path):
        raise InputError(f"{path} is a link, and writing to it would change another file; remove it")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_our_page(path: Path) -> bool:
    """Whether a file is a gallery or a report, by its opening: the proof for folders that have no journal."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        opening = file.read(4096)
    return b"<!doctype html>" in opening and any(mark in opening for mark in _PAGE_MARKS)
