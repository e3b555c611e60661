"""Recall figures, in percent, from the `MATCH` records of a whole data set."""

from collections.abc import Sequence

import numpy as np

KS = (20, 50, 100)


def recall_metrics(
    matches: np.ndarray, predicates: Sequence[str], unseen: np.ndarray | None, divisor: int | None = None
) -> dict[str, float]:
    """Every recall.

    Args:
        unseen: marks the true triplets whose classes never stood together in training.
        divisor: the predicates that mean recall is over; by default, those that occur.
    """
    images = matches["image"].astype(np.int64)
    # One group for each predicate in each image that has it.
    keys, groups = np.unique(images * len(predicates) + matches["predicate"], return_inverse=True)
    present, predicate_of_group = np.unique(keys % max(len(predicates), 1), return_inverse=True)
    names = [predicates[index] for index in present]

    metrics: dict[str, float] = {}
    per_predicate: dict[str, float] = {}
    for prefix, ranks in (("", matches["rank"]), ("ng", matches["unconstrained_rank"])):
        for k in KS:
            hits = ranks < k
            by_predicate = _group_means(_group_means(hits, groups), predicate_of_group)
            metrics[f"{prefix}R@{k}"] = recall = _percent(_group_means(hits, images))
            metrics[f"{prefix}mR@{k}"] = mean_recall = 100 * float(by_predicate.sum()) / (divisor or len(present) or 1)
            metrics[f"{prefix}F1@{k}"] = 2 * recall * mean_recall / (recall + mean_recall or 1)
            if unseen is not None and unseen.any():
                metrics[f"{prefix}zR@{k}"] = _percent(_group_means(hits[unseen], images[unseen]))
            if not prefix:
                per_predicate |= _by_name(f"R@{k}", names, by_predicate)
    metrics["predicates_absent"] = len(predicates) - len(present)
    return metrics | per_predicate | _by_name("top5", names, _group_means(matches["in_top5"], matches["predicate"]))


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of `values` in each group that has any, in ascending order of group."""
    sizes = np.bincount(groups)
    return np.bincount(groups, values)[sizes > 0] / sizes[sizes > 0]


def _percent(fractions: np.ndarray) -> float:
    return 100 * float(fractions.mean()) if len(fractions) else 0.0


def _by_name(metric: str, names: list[str], fractions: np.ndarray) -> dict[str, float]:
    return {f"{metric}/{name}": 100 * fraction for name, fraction in zip(names, fractions.tolist(), strict=True)}
