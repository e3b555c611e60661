"""What a DATASET argument means: a built-in name, a name in detectron2's catalog, or a file."""

import logging
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from .dataset import GraphDataset
from .formats import nyu, read_annotations, triples_table, vg150, vrd
from .image_folders import find_images
from .images import check_images
from .triples import Triples

logger = logging.getLogger(__name__)

_SPLIT = re.compile(r"(?P<name>.+)\[(?P<split>[a-z_]+)\]")
_PART = re.compile(
    r"(?P<name>.+)\[(?:(?P<start>\d+(?:\.\d+)?)%)?:(?:(?P<stop>\d+(?:\.\d+)?)%)?(?P<by_rank> by rank)?\]"
)


@dataclass(frozen=True)
class _Builtin:
    folder: str
    read: Callable[[Path], GraphDataset]


BUILTINS = {
    f"{prefix}_{split}": _Builtin(folder, partial(module.read_split, split=split))
    for prefix, folder, module, splits in (
        ("vg150", "vg", vg150, ("train", "val", "test", "detection_train")),
        ("vrd", "vrd", vrd, ("train", "test")),
        ("nyu_support", "nyu", nyu, ("train", "test")),
    )
    for split in splits
}


def is_triples_file(name: str) -> bool:
    return Path(name).suffix.lower() in triples_table.SUFFIXES


def read_dataset(name: str, image_root: str = "") -> GraphDataset:
    """Read a data set, faults and all. `NAME[:80%]` and `NAME[80%:]` are fixed parts, `FILE[test]` a split."""
    if part := _PART.fullmatch(name):
        dataset = read_dataset(part["name"], image_root)
        start, stop = float(part["start"] or 0) / 100, float(part["stop"] or 100) / 100
        # By each image's own name, not by its rank, so that none changes sides when the data grow.
        places = zip(dataset.places(seed=-1), dataset.graphs, strict=True)
        graphs = [graph for place, graph in sorted(places, key=lambda entry: entry[0]) if start <= place < stop]
        if part["by_rank"]:
            graphs = dataset.shuffled(seed=-1)[round(start * len(dataset.graphs)) : round(stop * len(dataset.graphs))]
        if not graphs and not dataset.faults:
            raise InputError(f"{name} holds none of the {len(dataset.graphs)} images")
        return replace(dataset, graphs=graphs)
    if (split := _SPLIT.fullmatch(name)) and not Path(name).exists():
        dataset = read_dataset(split["name"], image_root)
        if (image_ids := dataset.splits.get(split["split"])) is None:
            raise InputError(f"{split['name']} has no split named {split['split']}; it has {list(dataset.splits)}")
        return replace(dataset, graphs=[graph for graph in dataset.graphs if graph.image_id in image_ids], splits={})
    if builtin := BUILTINS.get(name):
        folder = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser() / builtin.folder
        return with_images_found(builtin.read(folder), folder / name, image_root)
    # Nobody can have registered a file's name before detectron2 is imported, which takes seconds.
    if "detectron2.data" in sys.modules or not Path(name).expanduser().exists():
        from .registry import is_registered_by_user, read_registered

        if is_registered_by_user(name):
            return read_registered(name, image_root)
    if is_triples_file(name):
        raise InputError(f"{name} holds triples, which have no boxes; they can only be trained on")
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"{name} is neither a file nor a registered data set ({', '.join(BUILTINS)})")
    return with_images_found(read_annotations(path), path / "images.json" if path.is_dir() else path, image_root)


def with_images_found(dataset: GraphDataset, annotations: Path, image_root: str) -> GraphDataset:
    find_images(dataset, annotations, image_root)
    return dataset


def load_dataset(name: str, *, with_images: bool = False, image_root: str = "") -> GraphDataset:
    """A data set with no fault, or an `InputError`.

    Args:
        with_images: check the image files too.
        image_root: the folder that they are in, if the annotations don't say.
    """
    dataset = read_dataset(name, image_root)
    dataset.raise_faults()
    if with_images:
        check_images(dataset)
        dataset.raise_faults()
    for note in dataset.describe_notes():
        logger.info(note)
    return dataset


def load_triples(name: str) -> Triples:
    """The triples of a CSV or TSV file, or those of any data set's graphs."""
    if is_triples_file(name):
        return triples_table.read(Path(name).expanduser())
    return Triples.from_graphs(load_dataset(name))
