"""Reading graphs from detectron2's dataset dicts."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError
from ..structures import SceneGraph, Vocabulary
from ..structures.vocabulary import match_names
from .catalog import read_dataset
from .dataset import SCOPE_KEY, GraphDataset

logger = logging.getLogger(__name__)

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
        self._vocabulary, self._is_train = vocabulary, is_train
        #: Every graph of `datasets`.
        self.graphs: list[SceneGraph] = []
        self._by_image: dict[tuple[str, str], SceneGraph] = {}
        self._problem = 'its record needs "relations", or its data set must be in the config\'s DATASETS'
        for source in datasets:
            if not isinstance(source, str):
                self.graphs += source.graphs
                continue
            try:
                dataset = read_dataset(source)
            except InputError as error:
                # A config's data sets need not be at hand, as long as no record is from them.
                self._problem = str(error)
                continue
            dataset.raise_faults()
            self._add(source, dataset, aliases)

    def __call__(self, record: Record) -> tuple[SceneGraph, list[Record]]:
        """The graph, and the annotation of each of its objects."""
        annotations = record.get("annotations", [])
        boxes = np.array([_corners(annotation) for annotation in annotations], dtype=np.float64).reshape(-1, 4)
        file_name, image_id = str(record.get("file_name", "")), record.get("image_id", 0)
        if (known := self._by_image.get((file_name, str(image_id)))) is not None:
            rows = _matching_rows(known.boxes, boxes)
            if (rows >= 0).sum() < len(boxes):
                raise InputError(f"{file_name} has a box that its data set lacks, so its relations can't be found")
            keep = (rows >= 0) & self._is_trainable(known.classes, self._vocabulary.objects)
            graph = known.select_relations(self._is_trainable(known.predicates, self._vocabulary.predicates))
            return graph.select_objects(keep), [annotations[row] for row in rows[keep]]
        if annotations and "relations" not in record:
            raise InputError(f"{file_name} comes with no relations: {self._problem}")
        relations = np.array(record.get("relations", []), dtype=np.int64).reshape(-1, 3)
        graph = SceneGraph(
            image_id=image_id,
            file_name=file_name,
            boxes=boxes,
            classes=np.array([annotation["category_id"] for annotation in annotations], dtype=np.int64),
            pairs=relations[:, ::2],
            predicates=relations[:, 1],
            scope=record.get(SCOPE_KEY),
        )
        return graph, annotations

    def _add(self, name: str, dataset: GraphDataset, aliases: Sequence[Sequence[str]]) -> None:
        renamed = dataset.with_aliases(aliases, self._vocabulary)
        # The classes that the model lacks are numbered after its own. A test set's truth keeps them.
        matched = renamed.with_vocabulary(self._vocabulary | renamed.vocabulary)
        if self._is_train:
            self.graphs += renamed.with_vocabulary(self._vocabulary).graphs
        is_coco = name in MetadataCatalog.list() and MetadataCatalog.get(name).get("json_file")
        if is_coco or matched.vocabulary != dataset.vocabulary or matched.vocabulary != self._vocabulary:
            self._by_image |= {(graph.file_name, str(graph.image_id)): graph for graph in matched.graphs}
        positions = match_names(renamed.vocabulary.objects, matched.vocabulary.objects)
        if is_coco and (positions != np.arange(len(positions))).any():
            logger.warning(f"{name} orders its classes unlike the model. We match them by name; COCOEvaluator doesn't")

    def _is_trainable(self, classes: np.ndarray, names: Sequence[str]) -> np.ndarray:
        return (classes < len(names)) | (not self._is_train)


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
