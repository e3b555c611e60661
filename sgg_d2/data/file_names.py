"""Finding the image that a record is about, by a path that may come from another machine."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from unicodedata import normalize

# Folders further up say nothing about an image's split.
_NEAR_FOLDERS = 3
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

    A path that is the end of the other is the same one. Failing that, the files' content decides if both are here.
    Otherwise one is taken for another machine's copy, unless its folders name another split.
    """
    theirs, ours = _reversed_parts(recorded), _reversed_parts(os.path.abspath(actual))
    if ours[: len(theirs)] == theirs:
        return False
    if os.path.isfile(recorded) and os.path.isfile(actual):
        return not filecmp.cmp(recorded, actual, shallow=False)
    return names_another_split(theirs[1 : 1 + _NEAR_FOLDERS], ours[1 : 1 + _NEAR_FOLDERS])


def names_another_split(folders: Sequence[str], others: Sequence[str]) -> bool:
    """Whether both lists of folders, each from the innermost out, name a split, and not the same one."""
    first, second = (
        next((found for name in names if (found := _SPLIT.findall(name.lower()))), None) for names in (folders, others)
    )
    return bool(first and second and not set(first) & set(second))
