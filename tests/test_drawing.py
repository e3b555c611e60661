"""Choosing the triplets to show, drawing them and exporting them."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.data.catalog import Metadata
from detectron2.structures import Boxes, Instances
from helpers import random_boxes
from matplotlib.transforms import Bbox

from sgg_d2 import NamedGraph, Relations, SceneGraph, Vocabulary
from sgg_d2.visualization import SceneGraphVisualizer, draw_node_link, render_pictures
from sgg_d2.visualization.style import object_colour

PICTURE = np.full((600, 900, 3), 128, np.uint8)
HOSTILE = '</svg><script>document.title="owned"</script> $\\frac{$ &amp; \\N'


def named(boxes, classes, rows, objects=("man", "horse", "hat"), predicates=("rides", "under", "wears")):
    rows = np.array(rows, dtype=float).reshape(-1, 4)
    graph = SceneGraph(
        width=900,
        height=600,
        boxes=np.array(boxes, dtype=float).reshape(-1, 4),
        classes=np.array(classes, dtype=int),
        pairs=rows[:, [0, 2]].astype(int),
        predicates=rows[:, 1].astype(int),
        predicate_scores=rows[:, 3],
    )
    return NamedGraph(graph, Vocabulary(objects, predicates))


def rider(**names):
    """Object 3 is a second box on the man."""
    boxes = [[300, 100, 400, 350], [200, 250, 600, 550], [320, 80, 380, 120], [305, 100, 400, 345]]
    rows = [(0, 2, 2, 0.3), (0, 0, 1, 0.9), (1, 1, 0, 0.8), (3, 0, 1, 0.7), (3, 1, 0, 0.6), (1, 1, 2, 0.01)]
    return named(boxes, [0, 1, 2, 0], rows, **names)


def test_the_triplets_shown_are_confident_and_say_nothing_twice():
    assert list(map(str, rider().confident(10, 0.05).triplets())) == ["man - rides - horse", "man - wears - hat"]
    assert list(map(str, rider().confident(1, 0).triplets())) == ["man - rides - horse"]
    assert rider().confident(10, 0.95).triplets() == []
    assert rider().confident(10, 0.95).labels() == ["man", "horse", "hat"]


def test_at_most_three_triplets_read_alike():
    boxes, rows = [[50 * n, 0, 50 * n + 40, 40] for n in range(7)], [(n, 0, 0, 0.9) for n in range(1, 6)]
    shown = named(boxes, [1, 0, 0, 0, 0, 0, 2], [*rows, (1, 2, 6, 0.3)]).confident(10, 0.1)
    assert shown.predicate_names() == ["rides"] * 3 + ["wears"]


def test_one_clock_above_three_people_is_one_fact():
    boxes, rows = [[50 * n, 0, 50 * n + 40, 40] for n in range(4)], [(0, 1, n, 0.9 - n / 10) for n in range(1, 4)]
    assert named(boxes, [2, 0, 0, 0], rows).confident(10, 0.1).graph.pairs.tolist() == [[0, 1]]


def test_a_new_predicate_comes_before_a_repeated_one_of_a_like_score():
    boxes = [[50 * n, 0, 50 * n + 40, 40] for n in range(6)]
    shown = named(boxes, [0, 2, 0, 2, 0, 1], [(0, 2, 1, 0.9), (2, 2, 3, 0.8), (4, 0, 5, 0.7)]).confident(10, 0.1)
    assert shown.predicate_names() == ["wears", "rides", "wears"]


@pytest.mark.parametrize(("box", "label"), [([100, 100, 200, 220], 0), ([101, 100, 200, 398], 1)])
def test_a_detection_is_not_related_to_its_own_part_or_its_box_under_another_label(box, label):
    annotated = named([[100, 100, 200, 400], box], [0, label], [(0, 0, 1, 0.9)])
    detected = replace(annotated, graph=replace(annotated.graph, object_scores=np.array([0.9, 0.8])))
    assert (len(annotated.confident(10, 0.1).triplets()), len(detected.confident(10, 0.1).triplets())) == (1, 0)


def label_boxes(figure):
    figure.canvas.draw()
    return [text.get_bbox_patch().get_window_extent() for text in figure.axes[0].texts]


@pytest.mark.parametrize("seed", range(6))
def test_labels_stay_inside_the_picture_and_never_overlap(seed):
    torch.manual_seed(seed)
    rng, count = np.random.default_rng(seed), 2 * seed
    rows = np.column_stack([rng.integers(0, [max(count, 1), 3, max(count, 1)], (count, 3)), np.ones(count)])
    # All in one corner, as a crowd would be.
    graph = named(random_boxes(count).numpy() * 2, rng.integers(0, 3, count), rows)
    for figure in (SceneGraphVisualizer(PICTURE).draw_graph(graph).fig, draw_node_link(graph)):
        labels = label_boxes(figure)
        assert len(labels) >= 2 * count
        assert not any(first.overlaps(second) for first, second in itertools.combinations(labels, 2))
        assert all(figure.bbox.padded(1).count_contains(label.corners()) == 4 for label in labels)


def test_the_visualizer_takes_instances_and_metadata_as_detectron2s_does():
    relations = Relations(2, torch.tensor([[0, 1]]), torch.tensor([0]), torch.tensor([0.9]))
    instances = Instances(
        (600, 900),
        pred_boxes=Boxes(rider().graph.boxes[:2]),
        pred_classes=torch.tensor([0, 1]),
        scores=torch.ones(2),
        pred_relations=relations,
    )
    metadata = Metadata(thing_classes=["man", "horse"], predicate_classes=["rides"])
    drawn = SceneGraphVisualizer(PICTURE, metadata, scale=0.5).draw_instance_predictions(instances)
    assert drawn.get_image().shape == (300, 450, 3)
    assert [text.get_text() for text in drawn.ax.texts] == ["man", "horse", "rides"]


def test_networkx_export_keeps_objects_and_edges():
    exported = rider().confident(10, 0.05).to_networkx()
    assert exported.nodes[1] == {"label": "horse", "box": [200, 250, 600, 550], "score": 1}
    assert list(exported.edges(data="predicate")) == [(0, 1, "rides"), (0, 2, "wears")]


def test_markup_in_names_is_drawn_and_exported_as_text():
    files = render_pictures(
        rider(objects=(HOSTILE, "馬", 'a" -> b; "'), predicates=("$x^$", "b", "c")).confident(10, 0.05),
        PICTURE,
    )
    labels = re.findall(r'\[label="((?:[^"\\]|\\.)*)"\];\n', files[".dot"].decode())
    assert [re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&") for label in labels] == [
        HOSTILE,
        "馬",
        'a" -> b; "',
        "$x^$",
        "c",
    ]


def test_no_label_covers_a_small_object():
    boxes = [[100, 100, 700, 500], *([380 + 30 * n, 290, 396 + 30 * n, 306] for n in range(3))]
    graph = named(boxes, [1, 2, 2, 2], [(n, 0, 0, 0.9) for n in (1, 2, 3)])
    small = [Bbox([[x0, 600 - y1], [x1, 600 - y0]]) for x0, y0, x1, y1 in boxes[1:]]
    labels = label_boxes(SceneGraphVisualizer(PICTURE).draw_graph(graph).fig)
    assert not any(label.overlaps(box) for label in labels for box in small)


def test_colours_do_not_repeat():
    assert len({object_colour(index) for index in range(100)}) == 100
