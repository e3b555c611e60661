"""What `predict` shows of a result, and what it writes."""

from dataclasses import replace

import numpy as np

from ...evaluation.matching import TOP_K, all_triplets, best_triplets
from ...evaluation.support import is_support_vocabulary, support_graph
from ...structures import NamedGraph, SceneGraph


def relations_to_show(result: NamedGraph, top_k: int | None) -> SceneGraph:
    """Among all of `result`'s objects."""
    if is_support_vocabulary(result.vocabulary):
        return support_graph(result.graph, result.vocabulary)
    return result.shown_relations(top_k)


def for_file(result: NamedGraph, shown: SceneGraph, top_k: int | None, threshold: float | None) -> NamedGraph:
    """`result` within the limits, with its `shown` relations marked. With no limit, all that the metrics read."""
    graph = result.graph
    if top_k is not None:
        graph = best_triplets(graph, top_k)
    elif threshold is not None:
        graph = all_triplets(graph, threshold)
    else:
        # Support accuracy needs every region's best pair, however low it ranks.
        count = len(graph.pairs) if is_support_vocabulary(result.vocabulary) else TOP_K
        graph = best_triplets(graph, count, also_unconstrained=True)
        unlisted = shown.select_relations(~_are_among(shown, graph))
        columns = (
            np.concatenate([getattr(part, name) for part in (graph, unlisted)])
            for name in ("pairs", "predicates", "predicate_scores")
        )
        graph = graph.with_relations(*columns)
    graph = graph.select_relations(graph.triplet_scores() >= (threshold or 0))
    graph = replace(graph, is_shown=_are_among(graph, shown), object_ids=shown.object_ids, timestamp=shown.timestamp)
    return replace(result, graph=graph)


def _are_among(graph: SceneGraph, other: SceneGraph) -> np.ndarray:
    count = len(graph.boxes)
    return np.isin(*(part.pairs @ [count, 1] + part.predicates * count**2 for part in (graph, other)))
