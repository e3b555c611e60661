"""Looking at a data set: its counts and faults, and its conversion to the native format."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..data import load_dataset, load_triples
from ..data.catalog import is_triples_file, read_dataset
from ..data.formats import coco
from ..data.images import check_images
from ..errors import InputError
from ..structures import Vocabulary


def check_dataset(name: str, *, with_images: bool = True, image_root: str = "") -> dict[str, Any]:
    """Counts, the predicate distribution, notes and every fault."""
    if is_triples_file(name):
        triples = load_triples(name)
        counts = {"images": 0, "objects": 0, "relations": len(triples.rows)}
        return counts | _describe(triples.vocabulary, triples.rows, triples.counts) | {"notes": {}, "faults": []}
    dataset = read_dataset(name, image_root)
    if with_images:
        check_images(dataset)
    rows, graphs = dataset.triples(), dataset.graphs
    counts = {
        "images": len(graphs),
        "objects": sum(len(graph.boxes) for graph in graphs),
        "relations": len(rows),
        "images_without_relations": sum(not len(graph.pairs) for graph in graphs),
        "self_relations": sum(int((graph.pairs[:, 0] == graph.pairs[:, 1]).sum()) for graph in graphs),
    }
    faults = dataset.faults or ([] if len(rows) else [f"{dataset.source}: it has no relation"])
    return counts | _describe(dataset.vocabulary, rows, None) | {"notes": dict(dataset.notes), "faults": faults}


def convert_dataset(
    name: str, destination: Path, *, top_objects: int | None, top_predicates: int | None, image_root: str = ""
) -> None:
    if destination.exists():
        raise InputError(f"{destination} exists already; remove it or choose another name")
    dataset = load_dataset(name, image_root=image_root)
    if dataset.sizes_are_hints or not all(graph.width for graph in dataset.graphs):
        check_images(dataset, decode=False)  # Only to learn the sizes of the images that are there.
    coco.write(dataset.with_top_classes(top_objects, top_predicates), destination)


def _describe(vocabulary: Vocabulary, triples: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    counts = np.bincount(triples[:, 1], weights, minlength=len(vocabulary.predicates))
    return {
        "object_classes": len(vocabulary.objects),
        "predicate_classes": len(vocabulary.predicates),
        "predicates": dict(Counter(dict(zip(vocabulary.predicates, counts.tolist(), strict=True))).most_common()),
    }
