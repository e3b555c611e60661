"""How often the triplets that are shown are annotated, and whether their scores say so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..structures import SceneGraph
from ..structures.boxes import box_iou
from ..structures.view import View
from .matching import IOU_THRESHOLD

_BINS = 10
#: What is kept of a triplet: `is_shown` by default, or `is_offered` if the threshold were 0.
TRIPLET = np.dtype([("score", np.float32), ("is_right", bool), ("is_shown", bool), ("is_offered", bool)])


@dataclass(frozen=True, slots=True)
class Shown:
    """One image's `TRIPLET` records, and the number of true triplets that the shown ones find."""

    triplets: np.ndarray
    recalled: int

    @classmethod
    def of(cls, truth: SceneGraph, prediction: SceneGraph, view: View, predicates: Sequence[str]) -> "Shown":
        """A prediction that says what was shown is taken at its word."""
        if prediction.is_shown is None:
            unlimited = replace(view, threshold=0.0)
            facts = unlimited.facts(prediction, predicates)
            shown, offered = view.rows_worth_reading(facts), unlimited.rows_worth_reading(facts)
        else:
            facts = prediction.select_relations(prediction.is_shown)
            shown = offered = np.arange(len(facts.pairs))
        same = (box_iou(truth.boxes, facts.boxes) >= IOU_THRESHOLD) & (truth.classes[:, None] == facts.classes)
        hits = same[truth.pairs[:, 0]][:, facts.pairs[:, 0]] & same[truth.pairs[:, 1]][:, facts.pairs[:, 1]]
        hits &= truth.predicates[:, None] == facts.predicates
        triplets = np.zeros(len(facts.pairs), TRIPLET)
        triplets["score"], triplets["is_right"] = facts.triplet_scores(), hits.any(axis=0)
        triplets["is_shown"][shown] = triplets["is_offered"][offered] = True
        return cls(triplets[triplets["is_shown"] | triplets["is_offered"]], int(hits[:, shown].any(axis=1).sum()))


def view_metrics(images: Sequence[Shown], num_true: int) -> dict[str, float]:
    """Precision, recall and the expected calibration error of the shown triplets, pooled over images, in percent."""
    triplets = triplets_of(images, "is_shown")
    bins = np.minimum(triplets["score"] * _BINS, _BINS - 1).astype(int)
    gaps = np.bincount(bins, triplets["score"].astype(float) - triplets["is_right"])
    return {
        "precision": 100 * float(triplets["is_right"].sum()) / max(len(triplets), 1),
        "recall": 100 * sum(image.recalled for image in images) / max(num_true, 1),
        "ECE": 100 * float(np.abs(gaps).sum()) / max(len(triplets), 1),
    }


def triplets_of(images: Sequence[Shown], flag: str) -> np.ndarray:
    """The `TRIPLET` records that have `flag`, the best first."""
    triplets = np.concatenate([np.zeros(0, TRIPLET), *(image.triplets for image in images)])
    triplets = triplets[triplets[flag]]
    return triplets[np.argsort(-triplets["score"], kind="stable")]


def fit_calibration(triplets: np.ndarray, num_true: int) -> tuple[list[float], float]:
    """Platt's slope and intercept for `TRIPLET` records, the best first, and the threshold with the best F1."""
    from scipy.optimize import minimize
    from scipy.special import logit

    logits, is_right = logit(triplets["score"].astype(float).clip(1e-9, 1 - 1e-6)), triplets["is_right"]

    def cost(curve: np.ndarray) -> float:
        mapped = curve[0] * logits + curve[1]
        # A weak pull towards no change keeps the curve finite when a few triplets are all right, or all wrong.
        return (np.logaddexp(0, mapped) - is_right * mapped).sum() + (curve[0] - 1) ** 2 + curve[1] ** 2 / 8

    curve = minimize(cost, [1.0, 0.0], bounds=[(0.1, 5), (-20, 20)]).x
    f1 = 2 * is_right.cumsum() / (np.arange(1, len(triplets) + 1) + num_true)
    # For calibrated scores, the best threshold is half the best F1. That is steadier than the score that reaches it.
    return curve.round(4).tolist(), round(max(float(f1.max(initial=0)) / 2, 0.01), 3)
