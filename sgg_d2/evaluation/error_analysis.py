"""Why true triplets were missed, from their `MATCH` records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..structures import SceneGraph


class Outcome(NamedTuple):
    """`advice` is empty where the model is not at fault."""

    name: str
    meaning: str
    advice: str = ""


#: In the order in which a triplet can be lost.
OUTCOMES = (
    Outcome("recalled", "among the best predictions"),
    Outcome(
        "detection",
        "no predicted box overlaps one of a triplet's two objects",
        "Annotate more boxes, or pass a better detector's as --boxes. If the small objects are worst, raise "
        "INPUT.MIN_SIZE_* and MAX_SIZE_*.",
    ),
    Outcome(
        "label",
        "both objects have boxes, but one has the wrong class",
        "Add examples of the rare classes, or merge classes that look alike.",
    ),
    Outcome("second predicate", "the pair got another of its true predicates, and only one can count"),
    Outcome(
        "predicate",
        "the pair is right, but its best predicate is a wrong one",
        "Merge the synonyms among the confusions below, and run sgg-d2 data check for reversed labels. For rare "
        "predicates, try MODEL.SCENE_GRAPH.LOGIT_ADJUSTMENT 0.5.",
    ),
    Outcome(
        "ranking",
        "too many other triplets score higher, or the pair is not listed",
        "Annotate every true relation: a pair that is left out is taught as unrelated.",
    ),
)
RECALLED, DETECTION, LABEL, SECOND_PREDICATE, PREDICATE, RANKING = range(len(OUTCOMES))


def outcomes(matches: np.ndarray, truths: Sequence[SceneGraph], k: int) -> np.ndarray:
    """Each true triplet's position in `OUTCOMES`. `matches` are those of all of `truths`, in their order."""
    starts = np.cumsum([0, *(len(truth.boxes) for truth in truths)])
    ends = np.concatenate([truth.pairs + start for truth, start in zip(truths, starts, strict=False)])
    base = max(matches["predicate"].max(initial=0), matches["predicted"].max(initial=0)) + 1
    pairs = np.unique(ends @ [starts[-1], 1], return_inverse=True)[1] * base
    confused = (matches["predicted"] >= 0) & (matches["predicted"] != matches["predicate"])
    is_also_true = np.isin(pairs + matches["predicted"], pairs + matches["predicate"])
    stages = [matches["rank"] < k, ~matches["located"], ~matches["labelled"], confused & is_also_true, confused]
    return np.select(stages, range(RANKING), RANKING)
