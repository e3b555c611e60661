"""What a DATASET argument means: a built-in name, a name in detectron2's catalog, or a file."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import InputError
from .dataset import GraphDataset, to_dataset_dict
from .formats import dataset_dicts, nyu, read_annotations, triples_table, vg150, vrd
from .images import check_images
from .triples import Triples

logger = logging.getLogger(__name__)

_SPLIT = re.compile(r"(?P<name>.+)\[(?P<split>[a-z_]+)\]")
_PART = re.compile(r"(?P<name>.+)\[(?:(?P<start>\d+(?:\.\d+)?)%)?:(?:(?P<stop>\d+(?:\.\d+)?)%)?\]")


@dataclass(frozen=True)
class _Builtin:
    folder: str
    read: Callable[[Path], GraphDataset]


_BUILTINS = {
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


def read_dataset(name: str) -> GraphDataset:
    """Read a data set, faults and all. `NAME[:80%]` and `NAME[80%:]` are fixed parts, `FILE[test]` a split."""
    if part := _PART.fullmatch(name):
        dataset = read_dataset(part["name"])
        graphs = dataset.shuffled(seed=-1)
        start, stop = (round(len(graphs) * float(edge) / 100) for edge in (part["start"] or 0, part["stop"] or 100))
        if not graphs[start:stop] and not dataset.faults:
            raise InputError(f"{name} holds none of the {len(graphs)} images")
        return replace(dataset, graphs=graphs[start:stop])
    if (split := _SPLIT.fullmatch(name)) and not Path(name).exists():
        dataset = read_dataset(split["name"])
        if (image_ids := dataset.splits.get(split["split"])) is None:
            raise InputError(f"{split['name']} has no split named {split['split']}; it has {list(dataset.splits)}")
        return replace(dataset, graphs=[graph for graph in dataset.graphs if graph.image_id in image_ids], splits={})
    if builtin := _BUILTINS.get(name):
        root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        return builtin.read(root / builtin.folder)
    if name in DatasetCatalog:
        return dataset_dicts.read(name, DatasetCatalog.get(name), MetadataCatalog.get(name))
    if is_triples_file(name):
        raise InputError(f"{name} holds triples, which have no boxes; they can only be trained on")
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"{name} is neither a file nor a registered data set ({', '.join(_BUILTINS)})")
    return read_annotations(path)


def load_dataset(name: str, *, with_images: bool = False) -> GraphDataset:
    """A data set with no fault, or an `InputError`. `with_images` checks the image files too."""
    dataset = read_dataset(name)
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


def register_builtin_datasets() -> None:
    """Put the built-in names in detectron2's catalog. Nothing is read until one is asked for."""
    for name in _BUILTINS:
        DatasetCatalog.register(name, partial(_catalog_records, name))


def _catalog_records(name: str) -> list[dict[str, Any]]:
    dataset = load_dataset(name)
    if dataset.sizes_are_hints or not all(graph.width for graph in dataset.graphs):
        # A missing image is left for whoever opens it: the records alone have many uses.
        check_images(dataset, decode=False)
    MetadataCatalog.get(name).set(
        thing_classes=list(dataset.vocabulary.objects), predicate_classes=list(dataset.vocabulary.predicates)
    )
    return [to_dataset_dict(graph) for graph in dataset.graphs]
