"""Calibrated scores, the figures of the default view, and that view's consistency."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from helpers import coco_content, write_json, write_lines
from scipy.special import expit, logit

from sgg_d2 import NamedGraph, Relations, SceneGraph, Vocabulary
from sgg_d2.data.together import predicates_together
from sgg_d2.evaluation.precision import TRIPLET, fit_calibration
from sgg_d2.modeling.meta_arch.calibration import calibrate
from sgg_d2.modeling.relations.pairs import all_pairs
from sgg_d2.structures.boxes import box_iou
from sgg_d2.structures.view import View

NAMES = Vocabulary(("cup", "table", "lamp"), ("on", "under", "left of", "right of"))
SEPARATE = tuple(itertools.product(("on", "under"), ("left of", "right of")))


def test_the_fit_finds_the_curve_that_made_the_data():
    generator, triplets = np.random.default_rng(0), np.zeros(20000, TRIPLET)
    triplets["score"] = np.sort(generator.random(len(triplets)))[::-1]
    triplets["is_right"] = generator.random(len(triplets)) < (chances := expit(0.6 * logit(triplets["score"]) - 1.2))
    curve, threshold = fit_calibration(triplets, 8000)
    assert curve == pytest.approx([0.6, -1.2], abs=0.05)
    f1 = [2 * chances[chances >= at].sum() / ((chances >= at).sum() + 8000) for at in np.arange(100) / 100]
    assert threshold == pytest.approx(np.argmax(f1) / 100, abs=0.02)


@pytest.mark.parametrize("curve", [(0.5, -1.0), (0.4, 2.0), (2.0, 3.0)])
def test_a_calibrated_score_is_still_the_product_of_three_probabilities(curve):
    pairs, probabilities, objects = all_pairs(6, "cpu"), torch.rand(30, 3), torch.rand(6)
    relations = Relations(6, pairs, probabilities.argmax(dim=1), probabilities.amax(dim=1), probabilities)
    calibrate(result := Instances((9, 9), scores=objects, pred_relations=relations), curve)
    after = result.pred_relations
    expected = expit(curve[0] * logit((probabilities * objects[pairs].prod(dim=1, keepdim=True)).numpy()) + curve[1])
    np.testing.assert_allclose(
        after.probabilities * result.scores[pairs].prod(dim=1, keepdim=True), expected, rtol=1e-3
    )
    torch.testing.assert_close(after.scores, after.probabilities.amax(dim=1))
    assert max(after.scores.max(), result.scores.max()) <= 1


def test_the_views_figures_are_those_worked_by_hand(cli, tmp_path):
    boxes = ([30, 10, 50, 50], [10, 30, 80, 75], [34, 4, 46, 12])
    objects = [{"box": box, "label": label} for box, label in zip(boxes, ("person", "horse", "hat"), strict=True)]
    # Right; its reverse, which is not shown; wrong; and under the threshold.
    rows = ((0, "ride", 1, 0.85), (1, "ride", 0, 0.8), (2, "on", 1, 0.25), (0, "wear", 2, 0.01))
    relations = [dict(zip(("subject", "predicate", "object", "score"), row, strict=True)) for row in rows]
    predictions = write_lines(tmp_path / "p.jsonl", [{"image_id": 1, "objects": objects, "relations": relations}])
    figures = json.loads(
        cli("evaluate", "--gt", write_json(tmp_path / "t.json", coco_content()), "--pred", predictions, "--json").out
    )
    assert [figures[key] for key in ("precision", "recall", "ECE")] == pytest.approx([50, 100 / 3, (15 + 25) / 2])


def predicted(probabilities, view):
    """A cup, a table and a lamp. `probabilities` are those of cup to table, and of table to cup."""
    probabilities = np.array(probabilities)
    graph = SceneGraph(
        boxes=np.array([[0, 0, 10, 10], [0, 10, 90, 50], [70, 0, 80, 10], [50, 60, 60, 70]], float),
        classes=np.array([0, 1, 2, 2]),
        object_scores=np.array([1, 1, 0.8, 0.2]),
        pairs=np.array([[0, 1], [1, 0]]),
        predicates=probabilities.argmax(axis=1),
        predicate_scores=probabilities.max(axis=1),
        probabilities=probabilities,
    )
    return NamedGraph(graph, NAMES, view).confident()


def test_on_and_left_of_both_stand_and_their_inverses_count_once():
    probabilities = [[0.9, 0.3, 0.7, 0.2], [0.3, 0.85, 0.1, 0.6]]
    shown = predicted(probabilities, View(together=SEPARATE, together_reversed=SEPARATE))
    assert list(map(str, shown.triplets())) == ["cup - on - table", "cup - left of - table"]
    assert list(map(str, predicted(probabilities, View()).triplets())) == ["cup - on - table"]
    assert shown.labels() == ["cup", "table", "lamp"]


@pytest.mark.parametrize("seed", range(20))
def test_no_view_holds_a_duplicate_or_a_contradiction(seed):
    generator = np.random.default_rng(seed)
    corners = generator.uniform(0, 200, (5, 2))
    boxes = np.repeat(np.hstack([corners, corners + generator.uniform(30, 90, (5, 2))]), 3, axis=0) + generator.normal(
        0, 3, (15, 4)
    )
    probabilities, pairs = generator.random((210, 4)), all_pairs(15, "cpu").numpy()
    graph = SceneGraph(
        boxes=boxes, classes=np.repeat(generator.integers(3, size=5), 3), object_scores=generator.random(15)
    )
    graph = replace(
        graph.with_relations(pairs, probabilities.argmax(axis=1), probabilities.max(axis=1)),
        probabilities=probabilities,
    )
    shown = NamedGraph(graph, NAMES, View(50, 0.0, SEPARATE, SEPARATE)).confident().graph
    overlaps = box_iou(shown.boxes, shown.boxes) * (shown.classes[:, None] == shown.classes)
    assert len(shown.pairs) > 3
    assert overlaps[tuple(shown.pairs.T)].max() < 0.5
    assert np.triu(overlaps, 1).max() < 0.6
    axes = [
        (frozenset(pair), predicate // 2)
        for pair, predicate in zip(shown.pairs.tolist(), shown.predicates, strict=True)
    ]
    assert len(set(axes)) == len(axes)


def test_separate_facts_are_learnt_from_the_data_and_synonyms_are_not():
    generator, graphs, names = np.random.default_rng(0), [], (*NAMES.predicates, "upon")
    for _ in range(60):
        is_left, x = generator.random() < 0.5, generator.uniform(10, 40)
        rows = [(0, 1, 2 + (not is_left)), (1, 0, 2 + is_left), (1, 0, 1)]
        rows += [(0, 1, name) for name in ([0], [0], [0], [4], [0, 4])[generator.integers(5)]]
        boxes = np.array([[50 - x if is_left else 50 + x, 0, 60 - x if is_left else 60 + x, 10], [0, 10, 110, 50]])
        graphs.append(
            SceneGraph(boxes=boxes, classes=np.array([0, 1])).with_relations(
                np.array(rows)[:, :2], np.array(rows)[:, 2]
            )
        )
    for found in predicates_together(graphs, names):
        assert set(SEPARATE) <= set(map(tuple, found))
        assert all(("of" in first) != ("of" in second) for first, second in found)
