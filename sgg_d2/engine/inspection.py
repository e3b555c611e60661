"""Looking at a data set: its counts, its faults, and labels that seem wrong."""

from collections import Counter
from typing import Any

import numpy as np

from ..data import GraphDataset, load_triples
from ..data.catalog import is_triples_file, read_dataset
from ..data.directions import reversed_annotations
from ..data.images import check_images
from ..data.inverses import Inverses
from ..data.pair_table import PairTable
from ..structures import Vocabulary


def check_dataset(name: str, *, with_images: bool = True, image_root: str = "") -> dict[str, Any]:
    """Counts, the predicate distribution, inverse and symmetric predicates, notes, doubts and every fault."""
    report: dict[str, Any] = {"inverses": {}, "symmetric": [], "notes": {}, "doubts": [], "faults": []}
    if is_triples_file(name):
        triples = load_triples(name)
        counts = {"images": 0, "objects": 0, "relations": len(triples.rows)}
        return counts | _describe(triples.vocabulary, triples.rows, triples.counts) | report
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
    report |= {"notes": dict(dataset.notes), "faults": dataset.faults}
    if not dataset.faults:
        report |= _judge_labels(dataset)
    return counts | _describe(dataset.vocabulary, rows, None) | report


def _judge_labels(dataset: GraphDataset) -> dict[str, Any]:
    names, graphs = dataset.vocabulary.predicates, dataset.graphs
    if (table := PairTable.of(graphs, len(names), max_graphs=len(graphs) + 1)) is None:
        return {"faults": [f"{dataset.source}: it has no relation"]}
    partners = zip(names, Inverses.of(graphs, len(names)).partners.tolist(), strict=True)
    inverses = {name: names[partner] for name, partner in partners if partner >= 0}
    directions = reversed_annotations(dataset, table)
    return {
        "inverses": {name: other for name, other in inverses.items() if name != other},
        "symmetric": [name for name, other in inverses.items() if name == other],
        "doubts": directions.relations,
        "faults": directions.groups,
    }


def _describe(vocabulary: Vocabulary, triples: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    counts = np.bincount(triples[:, 1], weights, minlength=len(vocabulary.predicates))
    return {
        "object_classes": len(vocabulary.objects),
        "predicate_classes": len(vocabulary.predicates),
        "predicates": dict(Counter(dict(zip(vocabulary.predicates, counts.tolist(), strict=True))).most_common()),
    }
