"""Finding the image that a record is about, by a path that may come from another machine."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from unicodedata import normalize

_SPLIT = re.compile(r"(?<![a-z])(train|val|test|dev)(?:ing|id|idation)?(?![a-z])")


class FileNameIndex:
    """Finds paths by how they end, so that "a.jpg", "photos\\a.jpg" and "/data/photos/a.jpg" can meet."""

    def __init__(self, file_names: Iterable[str]) -> None:
        self._by_name: dict[str, list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
        for position, file_name in enumerate(file_names):
            if parts := _reversed_parts(file_name):
                self._by_name[parts[0]].append((position, parts))

    def find(self, file_name: str) -> list[int]:
        """The positions of the paths that share the longest ending with `file_name`."""
        wanted = _reversed_parts(file_name)
        found = self._by_name.get(wanted[0], []) if wanted else []
        for depth in range(1, len(wanted) + 1):
            closer = [entry for entry in found if entry[1][depth : depth + 1] == wanted[depth : depth + 1]]
            # Failing that, a path that simply stops here fits better than one in another folder.
            found = closer or [entry for entry in found if len(entry[1]) == depth] or found
            if not closer:
                break
        return [position for position, _ in found]


def _reversed_parts(file_name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize("NFC", file_name).replace("\\", "/")).parts[::-1]


def is_another_photograph(recorded: str, actual: str) -> bool:
    """Whether two paths with the same file name are of different photographs.

    If both files are here, their content decides. Otherwise the paths must agree as far as the record's goes, unless
    it is another machine's: that is taken for a copy, as long as the folders where they part name no other split.
    """
    if os.path.isfile(recorded) and os.path.isfile(actual):
        return not (os.path.samefile(recorded, actual) or filecmp.cmp(recorded, actual, shallow=False))
    parts = zip(_reversed_parts(recorded), _reversed_parts(os.path.abspath(actual)), strict=False)
    theirs, ours = next(((one, other) for one, other in parts if one != other), ("..", ".."))
    if theirs in ("..", "/"):
        return False
    splits = [set(_SPLIT.findall(folder.lower())) for folder in (theirs, ours)]
    is_absolute = bool(re.match(r"[/\\~]|[A-Za-z]:|\w+://", recorded))
    return not is_absolute or (all(splits) and splits[0] != splits[1])
