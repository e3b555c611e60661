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
from ..files import read_json
from .builder import as_id
from .dataset import GraphDataset, to_dataset_dict
from .formats import coco, dataset_dicts, nyu, read_annotations, triples_table, vg150, vrd
from .image_folders import find_images
from .images import check_images
from .mirror import mirrored_classes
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


_BUILTINS = {
    f"{prefix}_{split}": _Builtin(folder, partial(module.read_split, split=split))
    for prefix, folder, module, splits in (
        ("vg150", "vg", vg150, ("train", "val", "test", "detection_train")),
        ("vrd", "vrd", vrd, ("train", "test")),
        ("nyu_support", "nyu", nyu, ("train", "test")),
    )
    for split in splits
}
# The files and parts that `publish_dataset` has put in detectron2's catalog.
_published: set[str] = set()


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
    if builtin := _BUILTINS.get(name):
        folder = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser() / builtin.folder
        return _with_images_found(builtin.read(folder), folder / name, image_root)
    if is_registered_by_user(name):
        return _read_registered(name, image_root)
    if is_triples_file(name):
        raise InputError(f"{name} holds triples, which have no boxes; they can only be trained on")
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"{name} is neither a file nor a registered data set ({', '.join(_BUILTINS)})")
    return _with_images_found(read_annotations(path), path, image_root)


def is_registered_by_user(name: str) -> bool:
    return name in DatasetCatalog and name not in _BUILTINS and name not in _published


def _read_registered(name: str, image_root: str) -> GraphDataset:
    metadata = MetadataCatalog.get(name)
    # `COCOEvaluator` also sets "json_file", to a file of its own.
    if (json_file := metadata.get("json_file")) and (
        os.path.exists(json_file) or not metadata.get("predicate_classes")
    ):
        # detectron2's COCO loader drops the relations, so they are read from its file.
        content = read_json(path := Path(json_file))
        if not metadata.get("predicate_classes") or "rel_annotations" in content:
            dataset, root = coco.read(path, content), image_root or str(metadata.get("image_root", ""))
            written = {as_id(image["id"]): image["file_name"] for image in content["images"] if not dataset.faults}
            for graph in dataset.graphs if written else ():
                graph.file_name = os.path.join(root, written[graph.image_id])
            return dataset
    dataset = dataset_dicts.read(name, DatasetCatalog.get(name), metadata)
    return _with_images_found(dataset, Path(name), image_root) if image_root else dataset


def _with_images_found(dataset: GraphDataset, annotations: Path, image_root: str) -> GraphDataset:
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


def register_builtin_datasets() -> None:
    """Put the built-in names in detectron2's catalog. Nothing is read until one is asked for."""
    for name in _BUILTINS:
        DatasetCatalog.register(name, partial(_catalog_records, name))


def publish_dataset(name: str, dataset: GraphDataset) -> None:
    """Let detectron2's own loaders and evaluators find a file or part by its `name`, as `dataset` has it now."""
    if name in _BUILTINS or is_registered_by_user(name):
        return
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop(name, None)
    _published.add(name)
    DatasetCatalog.register(name, lambda: [to_dataset_dict(graph) for graph in dataset.graphs])
    vocabulary, keypoints = dataset.vocabulary, dataset.keypoint_names
    MetadataCatalog.get(name).set(thing_classes=list(vocabulary.objects), predicate_classes=list(vocabulary.predicates))
    if keypoints:
        partners = mirrored_classes(keypoints, [("left", "right")])
        flip_map = [(keypoints[index], keypoints[other]) for index, other in enumerate(partners) if other > index]
        MetadataCatalog.get(name).set(keypoint_names=list(keypoints), keypoint_flip_map=flip_map)


def _catalog_records(name: str) -> list[dict[str, Any]]:
    dataset = load_dataset(name)
    if dataset.sizes_are_hints or not all(graph.width for graph in dataset.graphs):
        # A missing image is left for whoever opens it: the records alone have many uses.
        check_images(dataset, decode=False)
    MetadataCatalog.get(name).set(
        thing_classes=list(dataset.vocabulary.objects), predicate_classes=list(dataset.vocabulary.predicates)
    )
    return [to_dataset_dict(graph) for graph in dataset.graphs]
