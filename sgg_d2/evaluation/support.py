"""Support accuracy on NYU Depth v2 (Silberman et al., 2012), where each region gets one supporter."""

import numpy as np

from ..structures import SceneGraph, Vocabulary, support
from ..structures.vocabulary import match_names
from .matching import Candidates


def is_support_vocabulary(vocabulary: Vocabulary) -> bool:
    return set(support.SUPPORT_PREDICATES) <= set(vocabulary.predicates) and support.FLOOR in vocabulary.objects


def support_graph(prediction: SceneGraph, vocabulary: Vocabulary) -> SceneGraph:
    """`prediction` with one relation for each region but floors: its most probable supporter and type."""
    candidates = Candidates.of(prediction)
    pairs, probabilities = candidates.pairs, candidates.probabilities
    boxless = match_names((support.HIDDEN, support.GROUND), vocabulary.predicates)
    # A supporter with no box can only stand on a region's pair with itself, and nothing else can.
    fits = np.isin(np.arange(probabilities.shape[1]), boxless) == (pairs[:, :1] == pairs[:, 1:])
    probabilities = np.where(fits, probabilities, -1)
    scores = probabilities.max(axis=1)
    order = np.lexsort((pairs[:, 1], -scores, pairs[:, 0]))
    best = order[np.unique(pairs[order, 0], return_index=True)[1]]
    best = best[(scores[best] >= 0) & (prediction.classes[pairs[best, 0]] != vocabulary.objects.index(support.FLOOR))]
    return prediction.with_relations(pairs[best], probabilities[best].argmax(axis=1), scores[best])


def support_counts(truth: SceneGraph, prediction: SceneGraph, vocabulary: Vocabulary) -> np.ndarray:
    """The number of regions that are scored, right whatever the type, and right with the type."""
    true_rows, predicted_rows = (_rows(graph, vocabulary) for graph in (truth, support_graph(prediction, vocabulary)))
    supporters = {row[:2] for row in true_rows}
    regions = {row[0] for row in true_rows}
    return np.array(
        [len(regions), sum(row[:2] in supporters for row in predicted_rows), len(predicted_rows & true_rows)]
    )


def _rows(graph: SceneGraph, vocabulary: Vocabulary) -> set[tuple[int, int | str, str]]:
    """(region, supporter, type), with the ground added under every floor."""
    floors = np.flatnonzero(graph.classes == vocabulary.objects.index(support.FLOOR)).tolist()
    rows: set[tuple[int, int | str, str]] = {(region, support.GROUND, support.GROUND) for region in floors}
    for (region, supporter), predicate in zip(graph.pairs.tolist(), graph.predicates.tolist(), strict=True):
        name = vocabulary.predicates[predicate]
        rows.add((region, name if region == supporter else supporter, name))
    return rows
