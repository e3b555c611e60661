"""Why true triplets were missed, from their `MATCH` records."""

from collections import Counter

import numpy as np

#: In the order in which a triplet can be lost.
OUTCOMES = {
    "recalled": "among the first K predictions",
    "detection": "no predicted box overlaps one of its ends",
    "label": "its ends have boxes, but one has the wrong class",
    "predicate": "the pair is right, but its best predicate is another",
    "ranking": "K other triplets score higher, or the pair is not listed",
}
_PREDICATE = list(OUTCOMES).index("predicate")


def outcomes(matches: np.ndarray, k: int) -> np.ndarray:
    """Each true triplet's position in `OUTCOMES`."""
    confused = (matches["predicted"] >= 0) & (matches["predicted"] != matches["predicate"])
    return np.select([matches["rank"] < k, ~matches["located"], ~matches["labelled"], confused], range(4), 4)


def confusions(matches: np.ndarray, k: int) -> Counter[tuple[int, int]]:
    """How often each (true, predicted) pair of predicates cost a triplet."""
    lost = matches[outcomes(matches, k) == _PREDICATE]
    return Counter(zip(lost["predicate"].tolist(), lost["predicted"].tolist(), strict=True))
