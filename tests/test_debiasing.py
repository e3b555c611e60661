"""Debiasing with any head, and the protocol's variants."""

import itertools
import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import (
    GRAPH,
    assert_refused,
    backward,
    coco_content,
    random_boxes,
    random_input,
    read_lines,
    tiny_config,
    tiny_model,
    write_json,
    write_lines,
)

from sgg_d2 import InputError, Relations
from sgg_d2.data import load_dataset
from sgg_d2.engine import Trainer
from sgg_d2.modeling import RELATION_HEAD_REGISTRY, HeadOutput, PairSampler
from sgg_d2.modeling.relations.debiasing import reweighted
from sgg_d2.structures import LabelCounts

HEADS = [name for name, _ in RELATION_HEAD_REGISTRY if name != "NamesHead"]


def probabilities(model, item):
    relations = model.eval()([item])[0]["predcls"].pred_relations
    return relations.probabilities[(relations.pairs @ torch.tensor([100, 1])).argsort()]


@pytest.mark.parametrize("head", [name for name in HEADS if name != "FrequencyHead"])
def test_the_total_direct_effect_changes_any_heads_predicates_with_no_retraining(head):
    item, plain = random_input(4), tiny_model({"HEAD": head})
    backward(plain, [item])
    debiased = tiny_model({"HEAD": head, "TOTAL_DIRECT_EFFECT": 1.0})
    debiased.load_state_dict(plain.state_dict())
    before, after = probabilities(plain, item), probabilities(debiased, item)
    assert after.isfinite().all()
    assert not torch.allclose(before, after, atol=1e-4)


def test_the_total_direct_effect_keeps_only_what_the_objects_themselves_add():
    branch = tiny_model({"FREQUENCY_BIAS": True, "TOTAL_DIRECT_EFFECT": 1.0}).relation_branch.eval()
    branch.counter.count_all(LabelCounts(torch.tensor([[0, 2, 1]]).numpy(), torch.tensor([50.0]).numpy()))
    branch.counterfactual.mean.fill_(0.25)

    def forward(graph):
        context = graph.union_features[graph.union_index, :4] + torch.tensor([9.0, 0, 0, 0])
        return HeadOutput([graph.object_features[:, :5]], [context + graph.object_features[graph.pairs[:, 0], :4]])

    branch.head.forward, features = (
        forward,
        {"stage2": torch.randn(1, branch.regions.object_embedder.fc1.in_features // 16, 8, 12)},
    )
    nodes = Instances((64, 96), pred_boxes=Boxes(random_boxes(2)), pred_classes=torch.tensor([0, 1]))
    with torch.no_grad():
        branch(features, [nodes])
        own = branch.regions.objects(features, [nodes.pred_boxes.tensor])[nodes.pred_relations.pairs[:, 0], :4]
    torch.testing.assert_close(nodes.pred_relations.probabilities, (own - 0.25).softmax(dim=1)[:, :3])


def test_the_frequency_head_has_no_direct_effect():
    with pytest.raises(InputError, match="TOTAL_DIRECT_EFFECT"):
        tiny_model({"HEAD": "FrequencyHead", "TOTAL_DIRECT_EFFECT": 1.0})


def test_full_reweighting_gives_each_predicate_the_same_total_and_leaves_background_alone():
    counts = torch.tensor([90.0, 9.0, 1.0])
    weights = reweighted(torch.eye(4), counts, 1.0).diagonal()
    torch.testing.assert_close(weights, torch.tensor([100 / 270, 100 / 27, 100 / 3, 1]))


@pytest.mark.parametrize("head", HEADS)
def test_reweighting_reaches_any_heads_loss(head):
    item, losses = random_input(5, relations=8), []
    for power in (0.0, 1.0):
        model = tiny_model({"HEAD": head, "REWEIGHTING": power})
        model.relation_branch.counter.count_all(
            LabelCounts(torch.tensor([[0, 0, 1], [0, 1, 1]]).numpy(), torch.tensor([90.0, 2]).numpy())
        )
        losses.append(backward(model, [item])["loss_predicate"].item())
    assert losses[0] != pytest.approx(losses[1], rel=1e-4)


def test_resampling_repeats_the_images_of_a_rare_predicate(tmp_path):
    content = coco_content()
    for number in range(3, 17):
        content["images"].append(content["images"][1] | {"id": number, "file_name": f"{number}.png"})
        content["annotations"] += [
            row | {"image_id": number, "id": 100 * number + row["id"]} for row in content["annotations"][3:5]
        ]
        ends = {"subject_id": 100 * number + 21, "object_id": 100 * number + 22}
        content["rel_annotations"].append({"image_id": number, "predicate_id": 3} | ends)
    data = {"DATASETS.TRAIN": (path := write_json(tmp_path / "data.json", content)), "MODEL.BACKBONE.NAME": ""}
    sampler = {"DATALOADER.SAMPLER_TRAIN": "PredicateRepeatSampler", "DATALOADER.REPEAT_THRESHOLD": 0.5625}
    cfg = tiny_config({"DETECTOR": "none"}, **data, **sampler)
    names = load_dataset(path).vocabulary
    cfg.MODEL.SCENE_GRAPH.OBJECT_CLASSES, cfg.MODEL.SCENE_GRAPH.PREDICATE_CLASSES = (
        list(names.objects),
        list(names.predicates),
    )
    # One image in 16 has "ride", so it comes √(0.5625 × 16) = 3 times in each epoch of 18.
    met = Counter(item["image_id"] for batch in itertools.islice(Trainer.build_train_loader(cfg), 45) for item in batch)
    assert (met.pop(1), set(met.values())) == (15, {5})


def test_resampling_with_no_threshold_is_refused(cli, train_command):
    assert_refused(
        cli(*train_command("m", **{"DATALOADER.SAMPLER_TRAIN": "PredicateRepeatSampler"})), "REPEAT_THRESHOLD"
    )


def test_training_can_require_overlap_and_keep_one_predicate_a_pair():
    boxes = torch.tensor([[0.0, 0, 10, 10], [5, 5, 15, 15], [50, 50, 60, 60]])
    relations = Relations(3, torch.tensor([[0, 1], [0, 1], [0, 2]]), torch.tensor([0, 1, 2]))
    sampler, drawn = PairSampler(require_overlap=True, one_predicate_per_pair=True), set()
    for _ in range(30):
        pairs, targets = sampler(relations, torch.ones(3, dtype=torch.bool), 3, boxes=boxes)
        rows = dict(zip(map(tuple, pairs.tolist()), map(tuple, targets.tolist()), strict=True))
        drawn.add(rows.pop((0, 1)))
        assert rows == {(1, 0): (0, 0, 0, 1)}
    assert drawn == {(1, 0, 0, 0), (0, 1, 0, 0)}


def test_the_scoring_variants_give_the_figures_worked_by_hand(cli, tmp_path):
    content = coco_content()
    content["rel_annotations"] += [content["rel_annotations"][0]] * 2
    content["rel_categories"].append({"id": 4, "name": "unused"})
    objects = [{"box": [30, 10, 50, 50], "label": "person"}, {"box": [10, 30, 80, 75], "label": "horse"}]
    record = {"image_id": 1, "objects": objects, "relations": [{"subject": 0, "predicate": "ride", "object": 1}]}
    files = (
        "--gt",
        write_json(tmp_path / "truth.json", content),
        "--pred",
        write_lines(tmp_path / "p.jsonl", [record]),
    )
    plain, variant = (
        json.loads(cli("evaluate", *files, "--json", *flags).out)
        for flags in ((), ("--filter-repeats", "--mean-over-vocabulary"))
    )
    assert (plain["R@50"], plain["mR@50"]) == pytest.approx((100 * 3 / 4 / 2, 100 / 3))
    assert (variant["R@50"], variant["mR@50"]) == pytest.approx((100 * 1 / 2 / 2, 100 / 4))
    assert [key for key in plain | variant if "protocol" in key] == [
        "protocol/filter_repeats",
        "protocol/mean_over_vocabulary",
    ]


def test_a_runs_variants_are_recorded_with_its_results(cli, train_command):
    keys = (
        "TEST.FILTER_REPEATS",
        f"{GRAPH}.REQUIRE_OVERLAP",
        f"{GRAPH}.REQUIRE_OVERLAP_TRAIN",
        f"{GRAPH}.ONE_PREDICATE_PER_PAIR",
    )
    assert cli(*train_command("m", **dict.fromkeys(keys, True))).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert results == read_lines("m/evaluations.jsonl")[0]["results"]
    assert {key for key in results["sgdet"] if "protocol" in key} == {
        f"protocol/{key.split('.')[-1].lower()}" for key in keys
    }
