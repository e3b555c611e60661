"""Whether two runs differ by more than the choice of test photographs would explain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from ..errors import InputError
from .recall import KS
from .scorer import Scorer

_METRIC = re.compile(rf"(?P<unconstrained>ng)?(?P<mean>m)?R@(?P<k>{'|'.join(map(str, KS))})")
_RESAMPLES, _CHUNK = 2000, 100


@dataclass(frozen=True)
class Ranks:
    """Where one run ranked each of G true triplets.

    Attributes:
        images: (G,) numbered in the order of their file names.
        predicates: (G,) numbered in the order of their names.
        ranks: (G, 2) with the graph constraint and without.
        divisor: the predicates that mean recall is over, or 0 for those that occur.
    """

    images: np.ndarray
    predicates: np.ndarray
    ranks: np.ndarray
    divisor: int = 0

    @classmethod
    def of(cls, scorer: Scorer) -> "Ranks":
        matches = scorer.matches()
        files = np.array([PurePath(truth.file_name).name for truth in scorer.truths])
        images = files.argsort(kind="stable").argsort()[matches["image"]]
        names = np.array(scorer.vocabulary.predicates)[matches["predicate"]]
        predicates = np.unique(names, return_inverse=True)[1]
        order, ranks = (
            np.lexsort((predicates, images)),
            np.column_stack([matches["rank"], matches["unconstrained_rank"]]),
        )
        divisor = scorer.num_predicates * scorer.protocol.mean_over_vocabulary
        return cls(images[order].astype(np.int32), predicates[order].astype(np.int32), ranks[order], divisor)

    def has_truth_of(self, other: "Ranks") -> bool:
        return np.array_equal(self.images, other.images) and np.array_equal(self.predicates, other.predicates)


def has_intervals(metric: str) -> bool:
    return bool(_METRIC.fullmatch(metric))


def interval(run: Sequence[Ranks], baseline: Sequence[Ranks], metric: str) -> tuple[float, float]:
    """The 95% interval of `run`'s recall minus `baseline`'s, in points, by a paired bootstrap over images.

    Each side is the mean of its seeds. The spread between seeds is not a part of the interval.
    """
    from scipy import sparse

    if not (parts := _METRIC.fullmatch(metric)):
        raise InputError(f"{metric} has no interval; R, mR, ngR and ngmR at {', '.join(map(str, KS))} have")
    truth, column = baseline[0], int(bool(parts["unconstrained"]))
    hits = [np.mean([seed.ranks[:, column] < int(parts["k"]) for seed in side], axis=0) for side in (run, baseline)]
    images = np.unique(truth.images, return_inverse=True)[1]
    cells = (truth.predicates * bool(parts["mean"]), images)
    # (predicates, images) the number of true triplets, and the difference in recall. R has one predicate for all.
    counts, gains = (sparse.csr_array((values, cells)) for values in (np.ones(len(images)), hits[0] - hits[1]))
    gains, is_present = gains * counts.power(-1), counts > 0
    generator, count, differences = np.random.default_rng(0), counts.shape[1], []
    for _ in range(_RESAMPLES // _CHUNK):
        draws = generator.multinomial(count, np.full(count, 1 / count), _CHUNK).T.astype(float)
        present = is_present @ draws
        divisor = (truth.divisor if parts["mean"] else 0) or (present > 0).sum(axis=0)
        differences.append((gains @ draws / present.clip(min=1)).sum(axis=0) / divisor)
    low, high = 100 * np.quantile(differences, [0.025, 0.975])
    return float(low), float(high)
