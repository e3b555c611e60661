"""A data set in memory, whatever format it came from."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import SceneGraph, Vocabulary
from ..structures.vocabulary import match_names

logger = logging.getLogger(__name__)

_FAULTS_SHOWN = 10
#: Where a training record holds its `Scope`.
SCOPE_KEY = "sgg_d2_scope"
#: Where a graph's `extras` hold the further keys of its image in the annotation file, such as a recording's name.
IMAGE_KEYS = "image_keys"


@dataclass(kw_only=True)
class GraphDataset:
    """True graphs with their vocabulary, and what was found wrong in reading them.

    Attributes:
        source: the file that messages name.
        faults: errors, each naming its record. A data set with any is not used.
        notes: oddities that are handled, each with the records in which it occurs.
        sizes_are_hints: boxes were scaled by recorded image sizes that the image files overrule.
        keypoint_names: of the objects' keypoints, if they have any.
        splits: the image ids of each split, for a file that holds several.
        own_vocabulary: the names that it came with, once `vocabulary` has been widened to a model's.
    """

    source: str
    vocabulary: Vocabulary
    graphs: list[SceneGraph]
    faults: list[str] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    sizes_are_hints: bool = False
    keypoint_names: tuple[str, ...] = ()
    splits: dict[str, set[int | str]] = field(default_factory=dict)
    own_vocabulary: Vocabulary | None = None

    def raise_faults(self) -> None:
        if not self.faults:
            return
        lines = self.faults[:_FAULTS_SHOWN]
        if len(self.faults) > _FAULTS_SHOWN:
            lines.append(f"and {len(self.faults) - _FAULTS_SHOWN} more; `sgg-d2 data check` lists them all")
        raise InputError("\n".join(lines))

    def require_relations(self) -> None:
        if not any(len(graph.pairs) for graph in self.graphs):
            raise InputError(f"{self.source} has no relation, so there is no recall to measure on it")

    def describe_notes(self) -> list[str]:
        return [f"{self.source}: {note}: {len(where)} ({some_of(where, 2)})" for note, where in self.notes.items()]

    def with_vocabulary(self, vocabulary: Vocabulary) -> "GraphDataset":
        """Renumber the classes by name. What `vocabulary` lacks is left out, counted and logged."""
        if vocabulary == self.vocabulary:
            return self
        objects = match_names(self.vocabulary.objects, vocabulary.objects)
        predicates = match_names(self.vocabulary.predicates, vocabulary.predicates)
        graphs = [
            replace(graph, classes=objects[graph.classes], predicates=predicates[graph.predicates])
            for graph in self.graphs
        ]
        if unmatched := self.vocabulary - vocabulary:
            graphs = [graph.select_relations(graph.predicates >= 0) for graph in graphs]
            graphs = [graph.select_objects(graph.classes >= 0) for graph in graphs]
            before, after = (sum(len(graph.pairs) for graph in part) for part in (self.graphs, graphs))
            report_unmatched(self.source, unmatched, before, after)
        return replace(self, vocabulary=vocabulary, graphs=graphs)

    def with_aliases(self, aliases: Sequence[Sequence[str]], known: Vocabulary) -> "GraphDataset":
        """Rename the classes that `known` has under an alias."""
        renamed = self.vocabulary.by_alias(known, aliases)
        return replace(self, vocabulary=renamed).with_vocabulary(renamed | Vocabulary())

    def with_sorted_vocabulary(self) -> "GraphDataset":
        """For formats with no list of classes, whose numbering would follow the order of the records."""
        objects, predicates = self.vocabulary.objects, self.vocabulary.predicates
        return self.with_vocabulary(Vocabulary(tuple(sorted(objects)), tuple(sorted(predicates))))

    def with_top_classes(self, objects: int | None, predicates: int | None) -> "GraphDataset":
        """Keep the most frequent object classes, then the predicates most frequent among those."""
        dataset = self
        if objects is not None:
            names = _most_frequent(self.vocabulary.objects, [graph.classes for graph in self.graphs], objects)
            dataset = dataset.with_vocabulary(replace(dataset.vocabulary, objects=names))
        if predicates is not None:
            uses = [graph.predicates for graph in dataset.graphs]
            names = _most_frequent(self.vocabulary.predicates, uses, predicates)
            dataset = dataset.with_vocabulary(replace(dataset.vocabulary, predicates=names))
        return dataset

    def shuffled(self, seed: int) -> list[SceneGraph]:
        """The graphs in an order that depends only on their file names and `seed`."""
        return [self.graphs[position] for position in np.argsort(self.places(seed), kind="stable")]

    def places(self, seed: int) -> list[float]:
        """A number from 0 to 1 for each image, from `seed` and its file name, with its folders where names repeat."""
        paths = [Path(graph.file_name).parts for graph in self.graphs]
        # Only where most repeat, as in scene1/rgb.png, scene2/rgb.png: a few new repeats must not move every image.
        distinct, depth = len(set(paths)), 1
        while 2 * len({parts[-depth:] for parts in paths}) <= distinct - 1:
            depth += 1
        digests = (hashlib.sha256(f"{seed} {'/'.join(parts[-depth:])}".encode()).digest() for parts in paths)
        return [int.from_bytes(digest[:6]) / 256**6 for digest in digests]

    def triples(self) -> np.ndarray:
        """(R, 3) the subject class, predicate and object class of every relation."""
        return np.concatenate([np.zeros((0, 3), np.int64), *(graph.triples() for graph in self.graphs)])


def _most_frequent(names: tuple[str, ...], uses: list[np.ndarray], count: int) -> tuple[str, ...]:
    order = np.argsort(-np.bincount(np.concatenate(uses), minlength=len(names)), kind="stable")
    return tuple(names[index] for index in sorted(order[:count]))


def with_image_keys(record: dict[str, Any], known: Sequence[str]) -> dict[str, Any] | None:
    """`extras` for an image's `record`."""
    others = {key: value for key, value in record.items() if key not in known}
    return {IMAGE_KEYS: others} if others else None


def some_of(names: list[str] | tuple[str, ...], count: int = 5) -> str:
    return ", ".join(names[:count]) + (", ..." if len(names) > count else "")


def report_unmatched(source: str, unmatched: Vocabulary, before: int, after: int) -> None:
    """Log that names outside the vocabulary cost `before - after` relations; refuse if they cost all."""
    message = (
        f"{source}: {before - after} of {before} relations are left out for names that are not in the "
        f"vocabulary: {len(unmatched.objects)} object names ({some_of(unmatched.objects)}) and "
        f"{len(unmatched.predicates)} predicates ({some_of(unmatched.predicates)})"
    )
    if before and not after:
        raise InputError(message)
    logger.warning(message)


def to_dataset_dict(graph: SceneGraph) -> dict[str, Any]:
    """detectron2's standard record, plus "relations": subject position, predicate class, object position."""
    from detectron2.structures import BoxMode  # It imports PyTorch, which reading and scoring don't need.

    crowd = [False] * len(graph.boxes) if graph.crowd is None else graph.crowd.tolist()
    extras = [None] * len(graph.boxes) if graph.object_extras is None else graph.object_extras
    others = (graph.extras or {}) | ({} if graph.scope is None else {SCOPE_KEY: graph.scope})
    return others | {
        "image_id": graph.image_id,
        "file_name": graph.file_name,
        "width": graph.width,
        "height": graph.height,
        "ignore_exif": graph.ignore_exif,
        "annotations": [
            (own or {}) | {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": label, "iscrowd": int(is_crowd)}
            for box, label, is_crowd, own in zip(
                graph.boxes.tolist(), graph.classes.tolist(), crowd, extras, strict=True
            )
        ],
        "relations": np.column_stack([graph.pairs[:, 0], graph.predicates, graph.pairs[:, 1]]).tolist(),
    }
