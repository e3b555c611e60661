"""Keeping only the pairs worth relating."""

import pytest
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from helpers import GRAPH, backward, random_input, tiny_model

from sgg_d2 import Relations

ALWAYS = {"PAIR_PROPOSAL.ABOVE_OBJECTS": 0, "PAIR_PROPOSAL.PAIRS": 30}


def trained(graph):
    model = tiny_model(graph)
    model.relation_branch.proposer.steps += 1000
    return model


def pairs_of(model, item, task="predcls"):
    return set(map(tuple, model.eval()([item])[0][task].pred_relations.pairs.tolist()))


def stacks(count):
    """A graph in which each box of class 0 stands on the box after it, and nothing else is related."""
    corners = (torch.rand(count, 1, 2) * 900 + torch.tensor([[0, 0], [0, 30]])).flatten(0, 1)
    pairs = torch.arange(2 * count).view(-1, 2)
    truth = Instances(
        (1000, 1000),
        gt_boxes=Boxes(torch.cat([corners, corners + 32], dim=1)),
        gt_classes=torch.arange(2 * count) % 2,
        gt_relations=Relations(2 * count, pairs, torch.zeros(count, dtype=torch.int64)),
    )
    return {"instances": truth}


def test_it_learns_to_keep_the_related_pairs_of_a_crowded_image():
    model = tiny_model(ALWAYS | {"HEAD": "PairMLPHead", "DETECTOR": "none"}, **{"MODEL.BACKBONE.NAME": ""})
    crowded = stacks(40)
    assert len(pairs_of(model, crowded)) == 80 * 79
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    with EventStorage():
        for _ in range(120):
            optimizer.zero_grad()
            model.train()([stacks(5), stacks(5)])["loss_pairs_graphs"].backward()
            optimizer.step()
    kept = pairs_of(model, crowded)
    assert len(kept) == 4 * 80
    assert {(row, row + 1) for row in range(0, 80, 2)} <= kept


@pytest.mark.parametrize(
    ("count", "above", "expected"), [(5, 0, 20), (7, 0, 30), (12, 0, 48), (12, 12, 132), (13, 12, 52)]
)
def test_only_the_kept_pairs_are_pooled_and_related(count, above, expected):
    model, seen = trained(ALWAYS | {"PAIR_PROPOSAL.ABOVE_OBJECTS": above}), []
    model.relation_branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    assert len(pairs_of(model, random_input(count))) == len(seen[0].pairs) == expected
    assert len(seen[0].union_features) <= expected


def test_the_true_labels_do_not_choose_the_pairs_of_sgcls():
    model, item = trained(ALWAYS), random_input(10)
    model.relation_branch.proposer.from_label.data.normal_()
    before = [pairs_of(model, item, task) for task in ("predcls", "sgcls")]
    item["instances"].gt_classes = (item["instances"].gt_classes + 1) % 4
    assert pairs_of(model, item, "predcls") != before[0]
    assert pairs_of(model, item, "sgcls") == before[1]


def test_a_batch_keeps_the_pairs_that_its_images_would_alone():
    model, items = trained(ALWAYS).eval(), [random_input(count) for count in (10, 3, 0)]
    for item, output in zip(items, model(items), strict=True):
        assert set(map(tuple, output["sgcls"].pred_relations.pairs.tolist())) == pairs_of(model, item, "sgcls")


def test_training_graphs_are_as_dense_as_those_at_test_time():
    model, seen = trained(ALWAYS | {"PAIRS_PER_IMAGE": 16, "CONTEXT_PAIRS_PER_IMAGE": 4096}), []
    model.relation_branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    backward(model, [item := random_input(20)])
    assert len(seen[0].pairs.unique(dim=0)) == len(pairs_of(model, item)) == 80


def test_weights_with_no_scorer_keep_every_pair():
    older = tiny_model(**{f"{GRAPH}.PAIR_PROPOSAL.ENABLED": False}).state_dict()
    model = tiny_model(ALWAYS)
    model.load_state_dict(older)
    assert len(pairs_of(model, random_input(20))) == 380
