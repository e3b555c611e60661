"""Data sets in detectron2's catalog: users' own, and ours. Importing this module puts the built-in ones there."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..files import read_json
from .builder import as_id
from .catalog import BUILTINS, load_dataset, with_images_found
from .dataset import GraphDataset, to_dataset_dict
from .formats import coco, dataset_dicts
from .images import check_images
from .mirror import mirrored_classes

# The files and parts that `publish_dataset` has put in detectron2's catalog.
_published: set[str] = set()


def is_registered_by_user(name: str) -> bool:
    return name in DatasetCatalog and name not in BUILTINS and name not in _published


def read_registered(name: str, image_root: str) -> GraphDataset:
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
    return with_images_found(dataset, Path(name), image_root) if image_root else dataset


def register_builtin_datasets() -> None:
    """Put the built-in names in detectron2's catalog. Nothing is read until one is asked for."""
    for name in (name for name in BUILTINS if name not in DatasetCatalog):
        DatasetCatalog.register(name, partial(_catalog_records, name))


def publish_dataset(name: str, dataset: GraphDataset) -> None:
    """Let detectron2's own loaders and evaluators find a file or part by its `name`, as `dataset` has it now."""
    if name in BUILTINS or is_registered_by_user(name):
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


register_builtin_datasets()
