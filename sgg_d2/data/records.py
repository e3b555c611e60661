"""Reading graphs from detectron2's dataset dicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError
from ..structures import SceneGraph, Vocabulary
from .catalog import load_dataset
from .dataset import GraphDataset

Record = dict[str, Any]


class RecordReader:
    """Gives a record's graph in the model's vocabulary.

    A record may number its classes otherwise, and those of `register_coco_instances` lack their relations.

    Args:
        datasets: those that the records come from, by name or loaded.
    """

    def __init__(
        self,
        datasets: Sequence[str | GraphDataset],
        vocabulary: Vocabulary,
        aliases: Sequence[Sequence[str]],
        *,
        is_train: bool,
    ) -> None:
        self._needs_relations = is_train
        #: Every graph of `datasets`.
        self.graphs: list[SceneGraph] = []
        self._by_image: dict[tuple[str, str], SceneGraph] = {}
        self._problem = 'its records need "relations", or the mapper needs its name in `datasets`'
        for source in datasets:
            try:
                dataset = load_dataset(source) if isinstance(source, str) else source
            except InputError as error:
                # A config's data sets need not be at hand, as long as no record is from them.
                self._problem = str(error)
                continue
            dataset = dataset.with_aliases(aliases, vocabulary) if aliases else dataset
            # A test set's truth keeps the classes that the model lacks, after its own.
            matched = dataset.with_vocabulary(
                vocabulary if is_train and vocabulary else vocabulary | dataset.vocabulary
            )
            self.graphs += matched.graphs
            is_coco = source in MetadataCatalog.list() and MetadataCatalog.get(source).get("json_file")
            if isinstance(source, str) and (is_coco or aliases or dataset.vocabulary != matched.vocabulary):
                self._by_image |= {(graph.file_name, str(graph.image_id)): graph for graph in matched.graphs}

    def __call__(self, record: Record) -> tuple[SceneGraph, list[Record]]:
        """The graph, and the annotation of each of its objects."""
        annotations = record.get("annotations", [])
        boxes = np.array([_corners(annotation) for annotation in annotations], dtype=np.float64).reshape(-1, 4)
        file_name, image_id = str(record.get("file_name", "")), record.get("image_id", 0)
        if (known := self._by_image.get((file_name, str(image_id)))) is not None:
            rows = _matching_rows(known.boxes, boxes)
            return known.select_objects(rows >= 0), [annotations[row] for row in rows[rows >= 0]]
        if annotations and self._needs_relations and "relations" not in record:
            raise InputError(f"{file_name} comes with no relations: {self._problem}")
        relations = np.array(record.get("relations", []), dtype=np.int64).reshape(-1, 3)
        graph = SceneGraph(
            image_id=image_id,
            file_name=file_name,
            boxes=boxes,
            classes=np.array([annotation["category_id"] for annotation in annotations], dtype=np.int64),
            pairs=relations[:, ::2],
            predicates=relations[:, 1],
        )
        return graph, annotations


def _corners(annotation: Record) -> Any:
    return BoxMode.convert(list(map(float, annotation["bbox"])), annotation["bbox_mode"], BoxMode.XYXY_ABS)


def _matching_rows(wanted: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The row of each of `wanted` in `boxes`, or -1. Equal boxes are matched in order."""
    rows = np.full(len(wanted), -1)
    is_equal = np.abs(wanted[:, None] - boxes).max(axis=2) < 0.01
    for row in np.flatnonzero(is_equal.any(axis=1)):
        if is_equal[row].any():
            rows[row] = is_equal[row].argmax()
            is_equal[:, rows[row]] = False
    return rows
