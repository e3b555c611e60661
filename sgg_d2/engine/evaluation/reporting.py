"""The figures of the HTML error report."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...evaluation import Scorer
from ...evaluation.error_analysis import OUTCOMES, PREDICATE, RECALLED, outcomes
from ...evaluation.precision import triplets_of, view_metrics
from ...evaluation.scorer import REPORT_K
from ...visualization.pages import template
from .report_scenes import ReportScenes

# COCO's sizes, as the side of a square in the original image's pixels.
_SIZES = {"under 32 pixels": 0, "32 to 96 pixels": 32, "over 96 pixels": 96}
_FOLDERS_SHOWN = 30
# A task's pictures of confusions. Every predicate's commonest comes before any one's second.
_CONFUSION_EXAMPLES, _EXAMPLES_FOR_EACH = 60, 2
# A precision of fewer triplets is mostly noise.
_FEWEST_ON_CURVE = 10


def render_report(title: str, scorers: Mapping[str, Scorer]) -> str:
    """One self-contained page: all tasks at a glance, then a section for each, the worst first."""
    scenes = ReportScenes()
    tasks = [_task(name, scorer, scenes) for name, scorer in scorers.items()]
    return template("report.html").render(title=title, k=REPORT_K, tasks=tasks)


def _task(name: str, scorer: Scorer, scenes: ReportScenes) -> dict[str, Any]:
    matches, metrics = scorer.matches(), scorer.recalls()
    fates = outcomes(matches, scorer.truths, REPORT_K)
    by_outcome = [
        outcome._asdict() | {"count": count, "percent": 100 * count / max(len(fates), 1)}
        for outcome, count in zip(OUTCOMES, np.bincount(fates, minlength=len(OUTCOMES)).tolist(), strict=True)
    ]
    sides = np.concatenate(
        [
            np.sqrt((truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1))[truth.pairs].min(axis=1)
            for truth in scorer.truths
        ]
    )
    folder_names, folders = _folders([truth.file_name for truth in scorer.truths])
    by_folder = sorted(_pooled(folder_names, folders[matches["image"]], fates), key=lambda row: row[2])
    best, worst = scorer.extremes()
    return {
        "name": name,
        "recall": metrics[f"R@{REPORT_K}"],
        "mean_recall": metrics[f"mR@{REPORT_K}"],
        "baseline": scorer.baseline_recall(),
        "outcomes": by_outcome,
        "cause": max(
            (row for row in by_outcome if row["advice"] and row["count"]), key=lambda row: row["count"], default=None
        ),
        "sizes": _pooled(list(_SIZES), np.digitize(sides, list(_SIZES.values())) - 1, fates),
        "folders": by_folder[:_FOLDERS_SHOWN],
        "other_folders": len(by_folder[_FOLDERS_SHOWN:]),
        "shown": scorer.view and view_metrics(scorer.shown(), len(matches)),
        "threshold": scorer.view and scorer.view.threshold,
        "curve": _precision_curve(triplets_of(scorer.shown(), "is_offered")),
        "examples": {
            "Worst images": [scenes.example(scorer, example) for example in worst],
            "Best images": [scenes.example(scorer, example) for example in best],
        },
        "predicates": _predicates(scorer, matches, fates, metrics, scenes),
    }


def _pooled(names: Sequence[str], groups: np.ndarray, fates: np.ndarray) -> list[tuple[str, int, float]]:
    """Each group's name, its number of true triplets and the percentage of them that is recalled."""
    counts, found = (np.bincount(groups, weights, len(names)).tolist() for weights in (None, fates == RECALLED))
    return [(name, count, 100 * hits / count) for name, count, hits in zip(names, counts, found, strict=True) if count]


def _folders(file_names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The folders' names, without the start that they share, and each file's folder."""
    folders, index = np.unique([os.path.dirname(os.path.abspath(name)) for name in file_names], return_inverse=True)
    shared = os.path.commonpath([os.path.dirname(folder) for folder in folders])
    return [os.path.relpath(folder, shared) for folder in folders], index


def _precision_curve(triplets: np.ndarray) -> list[tuple[float, float]]:
    """Thresholds, and the percentage that is right of the `TRIPLET` records, the best first, that reach each."""
    thresholds, right = np.linspace(0, 1, 101), triplets["is_right"].cumsum()
    counts = np.searchsorted(-triplets["score"], -thresholds, side="right").tolist()
    fewest = min(_FEWEST_ON_CURVE, max(len(triplets), 1))
    return [
        (at, 100 * right[count - 1] / count)
        for at, count in zip(thresholds.tolist(), counts, strict=True)
        if count >= fewest
    ]


def _predicates(
    scorer: Scorer, matches: np.ndarray, fates: np.ndarray, metrics: dict[str, float], scenes: ReportScenes
) -> list[dict[str, Any]]:
    names, counts = scorer.predicted_vocabulary.predicates, np.bincount(matches["predicate"])
    confused, wanted = np.flatnonzero(fates == PREDICATE), []
    rows: list[dict[str, Any]] = []
    for predicate in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        own = confused[matches["predicate"][confused] == predicate]
        confusions = Counter(matches["predicted"][own].tolist()).most_common()
        row = {
            "name": names[predicate],
            "count": counts[predicate],
            "recall": metrics[f"R@{REPORT_K}/{names[predicate]}"],
        }
        rows.append(row | {"confusions": [(names[other], count) for other, count in confusions], "examples": []})
        for place, (other, count) in enumerate(confusions[:_EXAMPLES_FOR_EACH]):
            wanted.append((place, -count, int(own[matches["predicted"][own] == other][0]), rows[-1]["examples"]))
    for *_, triplet, examples in sorted(wanted)[:_CONFUSION_EXAMPLES]:
        image = int(matches["image"][triplet])
        examples.append(scenes.confusion(scorer, image, triplet - int(matches["image"].searchsorted(image))))
    return rows
