"""Cutting the training photographs into parts, for a model that validates as it trains."""

import bisect
import zlib
from collections.abc import Sequence

from ..structures.relations import FOLDS


class Folds:
    """Each fold is a run of file names in sorted order, so a video's neighbouring frames share one.

    Args:
        file_names: all that will be asked for. With none, each name's fold is a hash of it.
    """

    def __init__(self, file_names: Sequence[str]) -> None:
        ordered = sorted(file_names)
        self._starts = [ordered[len(ordered) * fold // FOLDS] for fold in range(1, FOLDS)] if ordered else []

    def __call__(self, file_name: str) -> int:
        if not self._starts:
            return zlib.crc32(ascii(file_name).encode()) % FOLDS
        return bisect.bisect_right(self._starts, file_name)
