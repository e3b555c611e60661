"""ranks.npz: what an output folder keeps of each true triplet, so that runs can be compared image by image."""

import json
import zipfile
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...evaluation.comparison import Ranks
from ..output_folder import OutputFolder

RANK_FILE = "ranks.npz"
_ARRAYS = ("images", "predicates", "ranks")

#: By data set and task.
RankTable = dict[tuple[str, str], Ranks]


def read_ranks(folder: Path) -> RankTable:
    if not (path := folder / RANK_FILE).is_file():
        return {}
    try:
        with np.load(path) as arrays:
            return {
                (dataset, task): Ranks(**{name: arrays[f"{name}{number}"] for name in _ARRAYS}, divisor=divisor)
                for number, (dataset, task, divisor) in enumerate(json.loads(str(arrays["index"])))
            }
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged; remove it, and evaluate the model again") from None


def holds_ranks(folder: Path) -> bool:
    try:
        return bool(read_ranks(folder))
    except InputError:
        return False


def add_ranks(folder: OutputFolder, new: RankTable) -> None:
    table = (read_ranks(folder.path) if folder.is_free(RANK_FILE) else {}) | new
    arrays = {f"{name}{number}": getattr(one, name) for number, one in enumerate(table.values()) for name in _ARRAYS}
    index = json.dumps([[*key, ranks.divisor] for key, ranks in table.items()])
    with folder.writing(RANK_FILE) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, index=index, **arrays)
