"""The HTML error report: an evaluation's records, joined with its images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...data.images import read_reduced_image
from ...errors import InputError
from ...evaluation import Scorer
from ...evaluation.error_analysis import OUTCOMES, confusions, outcomes
from ...evaluation.recall import recall_metrics
from ...evaluation.scorer import REPORT_K, Example
from ...structures import NamedGraph
from ...visualization import blank_picture
from ...visualization.pages import scene, template

_CONFUSIONS_SHOWN = 30


def render_report(title: str, scorers: Mapping[str, Scorer]) -> str:
    """One self-contained page, with a section for each task."""
    tasks = [_task(name, scorer) for name, scorer in scorers.items()]
    return template("report.html").render(title=title, k=REPORT_K, tasks=tasks)


def _task(name: str, scorer: Scorer) -> dict[str, Any]:
    matches, names = scorer.matches(), scorer.vocabulary.predicates
    metrics = recall_metrics(matches, names, None)
    by_outcome = np.bincount(outcomes(matches, REPORT_K), minlength=len(OUTCOMES)).tolist()
    by_predicate = np.bincount(matches["predicate"], minlength=len(names))
    best, worst = scorer.extremes()
    return {
        "name": name,
        "recall": metrics[f"R@{REPORT_K}"],
        "mean_recall": metrics[f"mR@{REPORT_K}"],
        "outcomes": [
            (outcome, meaning, count, 100 * count / max(len(matches), 1))
            for (outcome, meaning), count in zip(OUTCOMES.items(), by_outcome, strict=True)
        ],
        "predicates": [
            (names[index], by_predicate[index], metrics[f"R@{REPORT_K}/{names[index]}"])
            for index in np.argsort(-by_predicate, kind="stable")
            if by_predicate[index]
        ],
        "confusions": [
            (names[true], scorer.predicted_vocabulary.predicates[predicted], count)
            for (true, predicted), count in confusions(matches, REPORT_K).most_common(_CONFUSIONS_SHOWN)
        ],
        "examples": {
            "Best images": [_example(scorer, example) for example in best],
            "Worst images": [_example(scorer, example) for example in worst],
        },
    }


def _example(scorer: Scorer, example: Example) -> tuple[str, int, int, dict[str, Any], dict[str, Any]]:
    truth, prediction = scorer.truths[example.image], example.prediction
    try:
        picture, (truth.width, truth.height) = read_reduced_image(truth.file_name, 600, ignore_exif=truth.ignore_exif)
    except InputError:
        picture = blank_picture(truth)
    prediction.width, prediction.height = truth.width, truth.height
    fates = outcomes(scorer.summaries[example.image].matches, REPORT_K).tolist()
    marks = [f"lost to {list(OUTCOMES)[fate]}" if fate else "recalled" for fate in fates]
    return (
        Path(truth.file_name).name,
        fates.count(0),
        len(fates),
        scene(NamedGraph(truth, scorer.vocabulary), picture, marks),
        scene(NamedGraph(prediction, scorer.predicted_vocabulary), picture),
    )
