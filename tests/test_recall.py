"""The metrics, against another evaluator's figures, hand-worked cases and a plain loop."""

import gzip
import json
import pickle
from dataclasses import replace

import baseline
import numpy as np
import pytest
from helpers import REFERENCE
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg_d2 import SceneGraph, Vocabulary
from sgg_d2.evaluation import Scorer
from sgg_d2.evaluation.error_analysis import OUTCOMES, outcomes

VOCABULARY = Vocabulary(tuple("abc"), ("on", "near", "under", "p3", "p4", "p5", "p6"))
APART = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]


def graph(relations, boxes=APART, classes=(0, 1, 2), object_scores=None):
    """`relations` are (subject, predicate, object), with a score in predictions."""
    rows = np.array([(*row, 1)[:4] for row in relations], dtype=float).reshape(-1, 4)
    return SceneGraph(
        boxes=np.array(boxes, dtype=float).reshape(-1, 4),
        classes=np.array(classes, dtype=int),
        pairs=rows[:, [0, 2]].astype(int),
        predicates=rows[:, 1].astype(int),
        predicate_scores=rows[:, 3],
        object_scores=None if object_scores is None else np.array(object_scores),
    )


def scorer_of(truths, predictions, **options):
    scorer = Scorer(truths, VOCABULARY, **options)
    for image, prediction in enumerate(predictions):
        scorer.add(image, prediction)
    return scorer


def score(truths, predictions, **options):
    return scorer_of(truths, predictions, **options).metrics()


@pytest.fixture
def reference(tmp_path):
    for packed in (REFERENCE / "recall").iterdir():
        (tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    return tmp_path


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_every_figure_equals_scene_graph_benchmarks(cli, reference, task):
    run = cli("evaluate", "--gt", "gt.json", "--pred", f"{task}.jsonl", "--train", "train.json", "--json")
    expected, found = json.loads((reference / "expected.json").read_text())[task], json.loads(run.out)
    assert len(expected) == 18
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_box_ap_equals_a_plain_run_of_pycocotools(cli, reference):
    truth = COCO("gt.json")
    truth.dataset["info"] = {}
    ids = {category["name"]: category["id"] for category in truth.dataset["categories"]}
    detections = [
        {
            "image_id": record["image_id"],
            "category_id": ids[entry["label"]],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": entry["score"],
        }
        for record in map(json.loads, (reference / "sgdet.jsonl").read_text().splitlines())
        for entry in record["objects"]
        for x0, y0, x1, y1 in [entry["box"]]
    ]
    for annotation in truth.dataset["annotations"]:
        annotation["id"] += 1  # pycocotools takes a match with id 0 for no match.
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    found = json.loads(cli("evaluate", "--gt", "gt.json", "--pred", "sgdet.jsonl", "--json").out)
    assert [found["AP"], found["AP50"]] == pytest.approx(100 * evaluation.stats[:2], abs=1e-3)


def random_case(rng):
    count = rng.integers(2, 16)
    corners = rng.integers(0, 12, (count, 2))
    boxes, classes = np.hstack([corners, corners + rng.integers(10, 25, (count, 2))]), rng.integers(0, 3, count)
    truth = graph(rng.integers(0, [count, 7, count], (rng.integers(0, 12), 3)), boxes, classes)
    pairs = baseline.ordered_pairs(count).numpy()
    probabilities = rng.dirichlet(np.full(7, 0.4), len(pairs))
    prediction = SceneGraph(
        boxes=boxes + rng.normal(0, 1, boxes.shape),
        classes=np.where(rng.random(count) < 0.8, classes, 0),
        object_scores=rng.random(count),
        pairs=pairs,
        predicates=probabilities.argmax(axis=1),
        probabilities=probabilities,
    )
    return truth, prediction


@pytest.mark.parametrize("seed", range(8))
def test_recalls_equal_a_plain_loop_in_whatever_form_and_order_the_predictions_come(seed):
    rng = np.random.default_rng(seed)
    truths, dense = zip(*(random_case(rng) for _ in range(6)), strict=True)
    seen = rng.integers(0, [3, 7, 3], (30, 3))
    found = score(truths, dense, seen_triples=seen)
    expected = baseline.recalls(truths, dense, set(map(tuple, seen.tolist())))
    assert {name: found[name] for name in expected} == pytest.approx(expected)

    listed = []
    for prediction in dense:
        rows, predicates = np.divmod(rng.permutation(prediction.probabilities.size), 7)
        listed.append(
            prediction.with_relations(prediction.pairs[rows], predicates, prediction.probabilities[rows, predicates])
        )
    assert score(truths, listed, seen_triples=seen) == pytest.approx(found)


@pytest.mark.parametrize(
    ("true_box", "box", "recall"), [([0, 0, 20, 20], [8, 0, 28, 20], 0), ([0, 0, 9, 9], [0, 0, 9, 4], 100)]
)
def test_overlap_adds_one_pixel_and_a_half_is_enough(true_box, box, recall):
    assert (
        score([graph([(0, 0, 1)], [true_box, *APART[1:]])], [graph([(0, 0, 1)], [box, *APART[1:]])])["R@20"] == recall
    )


def test_repeated_truths_and_several_predicates_all_count():
    found = score([graph([(0, 0, 1), (0, 0, 1), (0, 1, 1)])], [graph([(0, 0, 1, 0.6), (0, 1, 1, 0.3)])])
    expected = {"R@20": 200 / 3, "mR@20": 50, "ngR@20": 100, "F1@20": 400 / 7, "R@20/near": 0, "predicates_absent": 5}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_mean_recall_averages_over_images_first():
    assert (
        score([graph([(0, 0, 1)]), graph([(0, 0, 1), (1, 0, 2), (2, 0, 0)])], [graph([(0, 0, 1)]), graph([])])["mR@50"]
        == 50
    )


def test_a_pair_listed_many_times_gets_one_guess_and_one_slot():
    prediction = graph([(0, 1, 1, 0.9)] * 30 + [(0, 0, 1, 0.8), (1, 0, 2, 0.1)])
    found = score([graph([(0, 0, 1), (0, 1, 1), (1, 0, 2)])], [prediction])
    assert (found["R@20"], found["ngR@20"]) == pytest.approx((200 / 3, 100))


def test_ties_go_to_the_lower_subject_whatever_the_order():
    boxes, classes = [[20 * n, 0, 20 * n + 9, 9] for n in range(6)], [0] * 6
    rows = [(subject, 0, end, 0.5) for subject, end in baseline.ordered_pairs(6).tolist()]
    truth = graph([(3, 0, 5), (4, 0, 0)], boxes, classes)
    for order in (rows, rows[::-1]):
        assert scorer_of([truth], [graph(order, boxes, classes)]).matches()["rank"].tolist() == [19, 20]


def test_images_with_no_prediction_score_zero_and_those_with_no_relation_are_left_out():
    truths = [graph([(0, 0, 1)]), graph([]), graph([(0, 0, 1)]), graph([(0, 0, 1)])]
    assert score(truths, [graph([(0, 0, 1)]), graph([]), graph([], APART[:1], [0])])["R@50"] == pytest.approx(100 / 3)
    nothing = score(truths, [graph([], [], [])] * 4)
    assert {value for name, value in nothing.items() if name != "predicates_absent"} == {0}


def test_recall_at_five_ranks_predicates_within_their_pair():
    prediction = graph([(0, predicate, 1, 0.3 - predicate / 100) for predicate in range(7)])
    found = score([graph([(0, 4, 1), (0, 5, 1), (1, 4, 2)])], [prediction])
    assert (found["top5/p4"], found["top5/p5"]) == (50, 0)


def test_object_accuracy_averages_images_whatever_the_order_of_their_boxes():
    truths = [graph([(0, 0, 1)]), graph([(0, 0, 1)], APART[:2], [0, 1])]
    found = score(truths, [graph([], APART[::-1], [2, 1, 1]), graph([], APART[:2], [0, 1])])
    assert found["object_accuracy"] == pytest.approx(100 * (2 / 3 + 1) / 2)


def test_the_scorer_keeps_boxes_and_a_few_numbers_a_triplet_but_no_pair_scores():
    rng, pairs = np.random.default_rng(0), baseline.ordered_pairs(80).numpy()
    truth = graph([(0, 0, 1)] * 6)
    prediction = replace(
        graph([], rng.random((80, 4)).cumsum(axis=1), [0] * 80), pairs=pairs, predicates=pairs[:, 0] * 0
    )
    scorer = scorer_of(
        [truth] * 100, (replace(prediction, probabilities=rng.random((len(pairs), 7))) for _ in range(100))
    )
    assert len(pickle.dumps(scorer)) / 100 * 26_000 < 100e6


def test_vrds_protocol_pools_triplets_and_matches_one_to_one():
    truths = [graph([(0, 0, 1), (0, 0, 1), (0, 1, 1)]), graph([(1, 0, 2)])]
    predictions = [graph([(0, 0, 1, 0.6), (0, 1, 1, 0.3)]), graph([(1, 0, 2, 0.9)])]
    found = score(truths, predictions, vrd_protocol=True)
    assert (found["relationship R@50"], found["relationship ngR@50"]) == (50, 75)
    # There, each annotated row has a slot of its own.
    assert (found["predicate R@50"], found["predicate ngR@50"]) == (75, 100)


def test_phrase_detection_needs_only_the_union_box():
    swapped = graph([(0, 0, 1)], [APART[1], APART[0]], [0, 1])
    found = score([graph([(0, 0, 1)])], [swapped], vrd_protocol=True)
    assert (found["phrase R@50"], found["relationship R@50"]) == (100, 0)
    assert "predicate R@50" not in found


def test_predicate_detection_is_given_the_annotated_pairs():
    boxes, classes = [[20 * n, 0, 20 * n + 9, 9] for n in range(9)], [0] * 9
    rows = [(subject, 0, end, 0.1 if subject == 0 else 0.9) for subject, end in baseline.ordered_pairs(9).tolist()]
    found = score([graph([(0, 0, 1)], boxes, classes)], [graph(rows, boxes, classes)], vrd_protocol=True)
    assert (found["predicate R@50"], found["relationship R@50"]) == (100, 0)


def test_each_missed_triplet_is_put_down_to_the_first_stage_that_lost_it():
    boxes = [*APART, [60, 0, 69, 9], [80, 0, 89, 9]]
    truth = graph([(0, 0, 1), (0, 0, 4), (0, 0, 3), (1, 0, 2), (2, 0, 0)], boxes, [0, 1, 2, 0, 0])
    prediction = graph([(0, 0, 1, 0.9), (1, 2, 2, 0.8), (1, 0, 2, 0.1), (2, 0, 0, 0.2)], boxes[:4], [0, 1, 2, 1])
    matches = scorer_of([truth], [prediction]).matches()
    assert [OUTCOMES[index].name for index in outcomes(matches, [truth], k=2)] == [
        "recalled",
        "detection",
        "label",
        "predicate",
        "ranking",
    ]
    assert matches["predicted"][3] == 2


def test_the_report_keeps_the_best_and_worst_images():
    rows = [(0, 0, 1), (1, 0, 2), (2, 0, 0)]
    recalled = [1, 3, 2, 0, 2, 1, 3, 0, 3, 0, 3, 0, 2, 1]
    best, worst = scorer_of([graph(rows)] * 14, [graph(rows[:count]) for count in recalled]).extremes()
    assert [[recalled[example.image] for example in part] for part in (best, worst)] == [[3] * 4, [0] * 4]


def test_vrds_predicate_detection_has_a_slot_for_each_annotated_row():
    truth = graph([(0, 0, 1), (0, 0, 1), (0, 1, 1), (1, 0, 0)])
    found = score([truth], [graph([(0, 0, 1, 0.9), (1, 1, 0, 0.8)])], vrd_protocol=True)
    assert (found["predicate R@50"], found["relationship R@50"]) == (50, 25)
