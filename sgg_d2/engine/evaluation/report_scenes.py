"""The pictures of the HTML error report, and the cause of each miss in them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.images import read_reduced_image
from ...errors import InputError
from ...evaluation import Scorer
from ...evaluation.error_analysis import DETECTION, LABEL, RANKING, RECALLED, SECOND_PREDICATE, outcomes
from ...evaluation.matching import IOU_THRESHOLD, NOT_FOUND, TOP_K
from ...evaluation.scorer import REPORT_K, Example
from ...structures import NamedGraph, SceneGraph
from ...structures.boxes import box_iou
from ...visualization import blank_picture
from ...visualization.pages import Picture, Remark, scene

_SIDE = 640
Scene = dict[str, Any]


class ReportScenes:
    """Makes one page's scenes. Each photograph is read and embedded once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int | str], tuple[int, int, int]] = {}

    def example(self, scorer: Scorer, example: Example) -> tuple[str, int, int, Scene, Scene]:
        """The file's name, the triplets found and in all, the truth and the prediction."""
        truth, picture = self._with_picture(scorer.truths[example.image])
        true = NamedGraph(truth, scorer.vocabulary)
        predicted = NamedGraph(
            replace(example.prediction, width=truth.width, height=truth.height), scorer.predicted_vocabulary
        )
        matches = scorer.summaries[example.image].matches
        fates = outcomes(matches, [truth], REPORT_K).tolist()
        remarks = [
            _remark(true, predicted, example.found_as, *row) for row in zip(truth.pairs, matches, fates, strict=True)
        ]
        identities = _matched_identities(true, predicted)
        return (
            Path(truth.file_name).name,
            fates.count(RECALLED),
            len(fates),
            scene(true, picture, remarks=remarks),
            scene(predicted, Picture(picture.number), total=example.num_triplets, identities=identities),
        )

    def confusion(self, scorer: Scorer, image: int, row: int) -> tuple[str, Scene]:
        """The file's name, and one of its true triplets with the predicate that it was taken for."""
        truth, picture = self._with_picture(scorer.truths[image])
        alone = truth.select_relations(slice(row, row + 1)).select_objects(np.unique(truth.pairs[row]))
        other = scorer.predicted_vocabulary.predicates[scorer.summaries[image].matches["predicted"][row]]
        remarks, named = [Remark(f"predicted: {other}", True)], NamedGraph(alone, scorer.vocabulary)
        return Path(truth.file_name).name, scene(named, picture, total=len(truth.pairs), remarks=remarks)

    def _with_picture(self, truth: SceneGraph) -> tuple[SceneGraph, Picture]:
        truth, key = replace(truth), (truth.file_name, truth.image_id)
        if key in self._seen:
            number, truth.width, truth.height = self._seen[key]
            return truth, Picture(number)
        try:
            pixels, (truth.width, truth.height) = read_reduced_image(
                truth.file_name, _SIDE, ignore_exif=truth.ignore_exif
            )
        except InputError:
            pixels = blank_picture(truth)
        self._seen[key] = (len(self._seen), truth.width, truth.height)
        return truth, Picture.of(self._seen[key][0], pixels, _SIDE)


def _remark(
    true: NamedGraph, predicted: NamedGraph, found_as: np.ndarray, pair: np.ndarray, match: Any, fate: int
) -> Remark:
    names, vocabulary = true.object_names(), predicted.vocabulary
    if fate == RECALLED:
        return Remark("recalled")
    if fate == DETECTION:
        return Remark(f"no box on {' or '.join(names[end] for end in pair if found_as[end] < 0)}", True)
    if fate == LABEL:
        wrong = (end for end in pair if found_as[end] != true.graph.classes[end])
        return Remark("; ".join(f"{names[end]} taken for {vocabulary.objects[found_as[end]]}" for end in wrong), True)
    if fate == RANKING:
        return Remark(f"ranked {f'below {TOP_K}' if match['rank'] == NOT_FOUND else match['rank'] + 1}", True)
    is_also_true = fate == SECOND_PREDICATE
    return Remark(
        f"predicted: {vocabulary.predicates[match['predicted']]}" + ", also true" * is_also_true, not is_also_true
    )


def _matched_identities(true: NamedGraph, predicted: NamedGraph) -> list[tuple[str, int]]:
    """A predicted object has the name and the colour of the true one that it finds, or else ones that none has."""
    overlaps = box_iou(predicted.graph.boxes, true.graph.boxes) * (
        predicted.graph.classes[:, None] == true.graph.classes
    )
    names, extras, identities = true.object_names(), Counter[str](), []
    for label, row in zip(predicted.labels(), overlaps, strict=True):
        if row.max() >= IOU_THRESHOLD:
            identities.append((names[row.argmax()], int(row.argmax())))
        else:
            extras[label] += 1
            identities.append((f"other {label} {extras[label]}".removesuffix(" 1"), len(names) + extras.total()))
    return identities
