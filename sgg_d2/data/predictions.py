"""Prediction and box files from any system."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, check_object_count
from ..files import read_json, read_lines
from ..structures import SceneGraph, Vocabulary
from .builder import ClassNames, as_id, from_xyxy, looks_relative

Record = dict[str, Any]


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Each record of a JSON Lines file, one at a time, with the place that messages name.

    The file may instead be one JSON value: a record, or a list of them.
    """
    for position, (number, line) in enumerate(read_lines(path)):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if position:
                raise InputError(f"{path}, line {number}: not one JSON record: {error}") from None
            record = read_json(path)
            yield from _listed(path, record if isinstance(record, list) else [record])
            return
        yield from _listed(path, record) if isinstance(record, list) else [(f"{path}, line {number}", record)]


def _listed(path: Path, records: list[Record]) -> list[tuple[str, Record]]:
    return [(f"{path}, record {number}", record) for number, record in enumerate(records, start=1)]


class RecordParser:
    """Turns records into graphs. Names that `vocabulary` lacks are numbered after its own."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._objects, self._predicates = ClassNames(vocabulary.objects), ClassNames(vocabulary.predicates)

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tuple(self._objects.names), tuple(self._predicates.names))

    def parse(self, where: str, record: Record, *, boxes_only: bool = False) -> SceneGraph:
        """With `boxes_only`, labels may be absent and relations are not read."""
        try:
            graph = self._parse_objects(record, labels_optional=boxes_only)
            return graph if boxes_only else self._parse_relations(graph, record["relations"])
        except KeyError as error:
            raise InputError(f"{where}: the key {error} is missing") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{where}: {error}") from None

    def _parse_objects(self, record: Record, *, labels_optional: bool) -> SceneGraph:
        objects = record["objects"]
        if any("box" not in entry and "bbox" in entry for entry in objects):
            raise ValueError('an object has "bbox"; it needs "box", with the corners x0, y0, x1, y1')
        if labels_optional:
            check_object_count(len(objects), "it")
        boxes = [from_xyxy(entry["box"]) for entry in objects]
        for position, (x0, y0, x1, y1) in enumerate(boxes):
            if x1 < x0 or y1 < y0:
                raise ValueError(f"the box of object {position} has a negative size; boxes are x0, y0, x1, y1")
        if boxes and max(map(max, boxes)) < 2 and any(map(looks_relative, boxes)):
            raise ValueError("the boxes are in 0..1; they must be in pixels")
        classes = [
            -1 if labels_optional and entry.get("label") is None else self._objects.index(entry["label"])
            for entry in objects
        ]
        return SceneGraph(
            image_id=as_id(record["image_id"]) if record.get("image_id") is not None else "",
            file_name=str(record.get("file_name") or ""),
            width=round(float(record.get("width") or 0)),
            height=round(float(record.get("height") or 0)),
            boxes=np.array(boxes, dtype=np.float64).reshape(-1, 4),
            classes=np.array(classes, dtype=np.int64),
            object_scores=_scores(objects),
        )

    def _parse_relations(self, graph: SceneGraph, relations: list[Record]) -> SceneGraph:
        ends = np.array([(entry["subject"], entry["object"]) for entry in relations], dtype=np.float64).reshape(-1, 2)
        if not (valid := (ends >= 0) & (ends < len(graph.boxes)) & (ends == ends.round())).all():
            position = int(np.argmin(valid.all(axis=1)))
            raise ValueError(f"relation {position} names an object that is not among the {len(graph.boxes)} listed")
        predicates = np.array([self._predicates.index(entry["predicate"]) for entry in relations], dtype=np.int64)
        graph = graph.with_relations(ends.astype(np.int64), predicates, _scores(relations))
        if relations and "shown" in relations[0]:
            graph.is_shown = np.array([entry.get("shown") in (True, "true", "True") for entry in relations])
        return graph


def _scores(entries: list[Record]) -> np.ndarray:
    if len({"score" in entry for entry in entries}) > 1:
        raise KeyError("score")
    scores = np.array([entry.get("score", 1.0) for entry in entries], dtype=np.float64)
    if not ((scores >= 0) & np.isfinite(scores)).all():
        raise ValueError("scores must be finite and not negative: they are multiplied, as probabilities")
    # A little over 1 is rounding.
    if (scores > 1.001).any():
        raise ValueError(f"a score is {scores.max():g}, but scores are probabilities from 0 to 1; are they in percent?")
    return scores
