"""The whole model, for every head and every source of nodes."""

import copy

import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances, pairwise_iou
from helpers import DEVICES, backward, random_input, tiny_config, tiny_model

from sgg_d2 import InputError, Relations
from sgg_d2.engine import load_config
from sgg_d2.modeling import RELATION_HEAD_REGISTRY
from sgg_d2.modeling.box_heads import TimmFCHead
from sgg_d2.modeling.relations.pairs import PairSampler
from sgg_d2.structures import LabelCounts, graph_from_instances

HEADS = [name for name, _ in RELATION_HEAD_REGISTRY]
SETUPS = [{"HEAD": head} for head in HEADS] + [
    {"NODES": "proposals", "IMP.LABELS": True, "FREQUENCY_BIAS": True},
    {"NODES": "detections", "RELABEL_DETECTIONS": True},
    {"NODES": "proposals", "HEAD": "SchemataHead"},
]
every_setup = pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: "-".join(map(str, setup.values())))


def contents(instances):
    relations = instances.pred_relations
    return (
        instances.pred_boxes.tensor,
        instances.pred_classes,
        instances.scores,
        relations.pairs,
        relations.probabilities,
    )


@every_setup
def test_predictions_never_read_what_the_task_withholds(setup):
    model, item = tiny_model(setup).eval(), random_input(5)
    other_predicates, other_labels, other_boxes = (copy.deepcopy(item) for _ in range(3))
    other_predicates["instances"].gt_relations = random_input(5, 9)["instances"].gt_relations
    other_labels["instances"].gt_classes = (item["instances"].gt_classes + 1) % 4
    other_boxes["instances"] = random_input(2)["instances"]
    original = model([item])[0]
    for changed, tasks in (
        (other_predicates, ["predcls", "sgcls", "instances"]),
        (other_labels, ["sgcls", "instances"]),
        (other_boxes, ["instances"]),
    ):
        output = model([changed])[0]
        for task in tasks:
            torch.testing.assert_close(contents(output[task]), contents(original[task]), atol=0, rtol=0)
    assert len(original["instances"].pred_relations.pairs) > 0


@every_setup
@pytest.mark.parametrize("sizes", [[(4, 3), (1, 0)], [(4, 0)], [(1, 0)], [(0, 0)]], ids=str)
def test_any_batch_gives_finite_losses_and_a_gradient_for_every_parameter(setup, sizes):
    model = tiny_model(setup)
    losses = backward(model, [random_input(*size) for size in sizes])
    assert all(loss.isfinite() for loss in losses.values())
    lacking = [
        name
        for name, p in model.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())
    ]
    assert lacking == []


def test_a_batch_in_which_no_proposal_matches_trains_on_background_alone():
    model = tiny_model(
        {"NODES": "proposals"},
        **{"MODEL.ROI_HEADS.PROPOSAL_APPEND_GT": False, "MODEL.ROI_HEADS.IOU_THRESHOLDS": [0.999]},
    )
    seen = []
    model.roi_heads.relation_branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    losses = backward(model, [random_input(4)])
    assert losses["loss_node_box"] == 0
    assert (seen[0].true_predicates[:, -1] == 1).all()
    assert all(parameter.grad is not None for parameter in model.parameters())


@every_setup
@pytest.mark.parametrize("count", [0, 1])
def test_too_few_boxes_give_an_empty_graph_of_the_right_types(setup, count):
    output = tiny_model(setup).eval()([random_input(count)])[0]
    for task in ("predcls", "sgcls"):
        relations = output[task].pred_relations
        assert len(output[task]) == count
        assert (relations.pairs.shape, relations.pairs.dtype) == ((0, 2), torch.int64)
        assert (relations.probabilities.shape, relations.scores.dtype) == ((0, 3), torch.float32)


def test_no_detection_gives_an_empty_graph():
    output = tiny_model(**{"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.999}).eval()([random_input(3)])[0]["instances"]
    assert (len(output), output.pred_relations.pairs.shape) == (0, (0, 2))


@every_setup
def test_each_image_in_a_batch_gets_the_result_it_gets_alone(setup):
    model = tiny_model(setup).eval()
    items = [random_input(4), random_input(3, size=(80, 48)), random_input(2)]
    for item, together in zip(items, model(items), strict=True):
        alone = model([item])[0]
        for task in ("predcls", "sgcls"):
            boxes, classes, scores, _, probabilities = contents(together[task])
            torch.testing.assert_close((boxes, classes, scores), contents(alone[task])[:3])
            torch.testing.assert_close(probabilities.sort(dim=0)[0], contents(alone[task])[4].sort(dim=0)[0])


def test_tasks_that_share_boxes_each_scale_them_once_and_keep_degenerate_ones():
    item = random_input(3)
    item["instances"].gt_boxes.tensor[1] = torch.tensor([5, 5, 5, 200])
    expected = item["instances"].gt_boxes.tensor * 2
    output = tiny_model().eval()([item])[0]
    torch.testing.assert_close([output[task].pred_boxes.tensor for task in ("predcls", "sgcls")], [expected] * 2)
    assert torch.equal(output["predcls"].pred_classes, item["instances"].gt_classes)


def test_given_boxes_keep_the_labels_and_scores_that_come_with_them():
    model, item = tiny_model().eval(), random_input(3)
    given = Instances(
        (64, 96),
        pred_boxes=item.pop("instances").gt_boxes,
        pred_classes=torch.tensor([2, -1, 9]),
        scores=torch.tensor([0.5, 1, 0.25]),
    )
    result = model.inference([item], [given])[0]["instances"]
    assert result.pred_classes[[0, 2]].tolist() == [2, 9]
    assert result.scores[[0, 2]].tolist() == [0.5, 0.25]
    assert 0 <= result.pred_classes[1] < 4
    assert len(result.pred_relations.pairs) == 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", HEADS)
def test_mixed_precision_with_80_objects_and_large_logits_stays_finite(head, device):
    model = tiny_model({"HEAD": head, "CONTEXT_PAIRS_PER_IMAGE": 6400}, **{"MODEL.DEVICE": device})
    with torch.no_grad():
        for name, parameter in model.roi_heads.relation_branch.named_parameters():
            parameter *= 300 if "attention" in name or "classifier" in name else 1
    with torch.autocast(device):
        losses = backward(model, [random_input(80, 40)])
        output = model.eval()([random_input(80)])[0]
    assert all(loss.isfinite() for loss in losses.values())
    assert all(result.pred_relations.probabilities.isfinite().all() for result in output.values())


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_changes_probabilities_little_and_given_boxes_not_at_all(device):
    item = random_input(2)
    full, half = (
        tiny_model(**{"TEST.PRECISION": name, "MODEL.DEVICE": device}).eval()([item])[0]["predcls"]
        for name in ("fp32", "bf16")
    )
    assert torch.equal(full.pred_boxes.tensor, half.pred_boxes.tensor)
    assert 0 < (full.pred_relations.scores - half.pred_relations.scores).abs().max() < 0.01


def test_300_boxes_train_within_the_pair_budget_and_501_are_refused():
    model, edges = tiny_model({"PAIRS_PER_IMAGE": 64, "CONTEXT_PAIRS_PER_IMAGE": 100}), []
    model.roi_heads.relation_branch.head.register_forward_pre_hook(lambda _, arguments: edges.append(arguments[0]))
    backward(model, [random_input(300, 500)])
    targets = edges[0].true_predicates
    assert (len(targets), targets.sum().round(), targets[:, :-1].sum().round()) == (100, 64, 16)
    assert len(model.eval()([random_input(300)])[0]["predcls"].pred_relations.pairs) == 300 * 299
    with pytest.raises(InputError, match="501 objects; the limit is 500"):
        model([random_input(501)])


def test_the_papers_sampling_leaves_room_for_background_among_many_copies_of_a_relation():
    recipe = load_config("imp_vgg16").MODEL.SCENE_GRAPH
    model, seen = tiny_model({key: recipe[key] for key in ("NODES", "PAIRS_PER_IMAGE", "POSITIVE_FRACTION")}), []
    branch, truth = model.roi_heads.relation_branch.train(), random_input(2)["instances"]
    branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0].true_predicates))
    nodes = truth[torch.arange(2).repeat(20)]
    nodes.proposal_boxes = nodes.gt_boxes
    branch.losses({}, [nodes])
    assert (len(seen[0]), seen[0][:, -1].sum()) == (128, 96)


def test_a_pair_with_several_predicates_teaches_each_of_them():
    relations = Relations(3, torch.tensor([[0, 1], [0, 1], [0, 1], [2, 2]]), torch.tensor([0, 0, 1, 1]))
    sampler = PairSampler(pairs_per_image=16, positive_fraction=0.5, context_pairs_per_image=0, self_relations=False)
    pairs, targets = sampler(relations, torch.ones(3, dtype=torch.bool), 2)
    by_pair = dict(zip(map(tuple, pairs.tolist()), targets.tolist(), strict=True))
    assert by_pair.pop((0, 1)) == pytest.approx([2 / 3, 1 / 3, 0])
    assert by_pair == {pair: [0, 0, 1] for pair in [(0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]}


def test_the_frequency_head_gives_the_counted_probabilities():
    model = tiny_model({"HEAD": "FrequencyHead"}).eval()
    branch = model.roi_heads.relation_branch
    branch.counter.count_all(LabelCounts(np.array([[0, 2, 1], [0, 1, 1]]), np.array([3.0, 1.0]), [np.array([0, 0, 1])]))
    # Background is one more than the two ordered pairs of those classes.
    assert branch.prior(torch.tensor([[0, 1]]))[0].tolist() == pytest.approx([0, 1 / 7, 3 / 7, 3 / 7], abs=2e-3)


@pytest.mark.parametrize("head", HEADS)
def test_logit_adjustment_divides_by_frequency_and_keeps_how_related_a_pair_is(head):
    item, found = random_input(2), []
    for strength in (0.0, 1.0):
        model = tiny_model({"HEAD": head, "LOGIT_ADJUSTMENT": strength}).eval()
        model.roi_heads.relation_branch.logit_adjustment.counts += torch.tensor([99, 9, 1])
        relations = model([item])[0]["predcls"].pred_relations
        found.append(relations.probabilities[relations.pairs[:, 0] == 0][0])
    expected = found[0] / torch.tensor([100, 10, 2])
    torch.testing.assert_close(found[1], expected / expected.sum() * found[0].sum())


def test_each_pass_is_reported_on_request():
    model = tiny_model({"HEAD": "SchemataHead", "SCHEMATA.TEST_PASSES": 8}, **{"TEST.EACH_STEP": True}).eval()
    output = model([random_input(3)])[0]
    assert {f"{task}/step{step}" for task in ("predcls", "sgcls", "sgdet") for step in range(1, 9)} < set(output)
    torch.testing.assert_close(contents(output["sgcls/step8"]), contents(output["sgcls"]))
    assert not torch.equal(output["sgcls/step1"].scores, output["sgcls"].scores)


def test_a_frozen_detector_stays_asleep_and_unchanged():
    model = tiny_model({"FREEZE_DETECTOR": True, "NODES": "detections"})
    before = copy.deepcopy(model.state_dict())
    model.load_state_dict(before)
    model.eval().train()
    assert set(backward(model, [random_input(3)])) == {"loss_object", "loss_predicate", "loss_pairs"}
    changed = [key for key, value in model.state_dict().items() if not torch.equal(value, before[key])]
    assert [key for key in changed if "relation_branch" not in key] == []
    assert all("relation_branch" in name for name, parameter in model.named_parameters() if parameter.requires_grad)


def test_a_stock_detectors_weights_fill_the_box_head_and_both_embedders():
    stock = build_model(
        tiny_config(**{"MODEL.META_ARCHITECTURE": "GeneralizedRCNN", "MODEL.ROI_HEADS.NAME": "StandardROIHeads"})
    )
    model = tiny_model()
    assert model.load_state_dict(stock.state_dict(), strict=False).unexpected_keys == []
    regions = model.roi_heads.relation_branch.regions
    for part in (model.roi_heads.box_head, regions.object_embedder, regions.union_embedder):
        torch.testing.assert_close(part.state_dict(), stock.roi_heads.box_head.state_dict())
    with pytest.raises(InputError, match="not a trained model"):
        model.eval()([random_input(2)])


def test_detectron2s_own_pyramid_backbone_works():
    levels = ["p2", "p3", "p4", "p5"]
    settings = {
        "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
        "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
        "MODEL.FPN.OUT_CHANNELS": 16,
        "MODEL.RPN.IN_FEATURES": levels,
        "MODEL.ROI_HEADS.IN_FEATURES": levels,
    }
    model = tiny_model(**settings)
    assert backward(model, [random_input(3), random_input(2)])["loss_predicate"].isfinite()
    assert len(model.eval()([random_input(12)])[0]["sgcls"].pred_relations.pairs) == 132


def test_negative_pairs_among_proposals_join_real_objects_and_background_gets_context():
    graph = {key: load_config("imp_vgg16").MODEL.SCENE_GRAPH[key] for key in ("NODES", "CONTEXT_PAIRS_PER_IMAGE")}
    model, seen = tiny_model(graph), []
    model.relation_branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    backward(model, [random_input(5)])
    is_real, has_loss = (seen[0].true_labels < 4)[seen[0].pairs].all(dim=1), seen[0].true_predicates.sum(dim=1) > 0
    assert torch.equal(is_real, has_loss)
    assert seen[0].true_predicates[:, -1].sum() > 0 < (~is_real).sum()


@pytest.mark.parametrize("head", HEADS)
def test_final_features_come_in_ranked_order(head):
    model, outputs = tiny_model({"HEAD": head, "OUTPUT_FEATURES": True}).eval(), []
    model.relation_branch.head.register_forward_hook(
        lambda _, arguments, output: outputs.append((arguments[0], output))
    )
    result = model([{"image": random_input(0)["image"]}])[0]["instances"]
    (graph, output), relations = outputs[0], result.pred_relations
    objects, pairs = output.final_features(graph)
    rows = [graph.pairs.tolist().index(pair) for pair in relations.pairs.tolist()]
    assert rows != sorted(rows)
    torch.testing.assert_close((result.pred_features, relations.features), (objects, pairs[rows]))
    assert graph_from_instances(result[1:]).relation_features.shape == (20, pairs.shape[1])
    if head == "IMPHead":
        logits = model.relation_branch.head.predicate_classifier(relations.features)
        torch.testing.assert_close(logits.softmax(dim=1)[:, :-1], relations.probabilities)


def test_the_roi_heads_forward_runs_at_test_time():
    model, calls = tiny_model().eval(), []
    model.roi_heads.register_forward_hook(lambda _, arguments, output: calls.append(output[0][0].has("pred_relations")))
    model([random_input(2)])
    assert calls == [True]


@pytest.mark.parametrize("heads", ["SceneGraphROIHeads", "CascadeSceneGraphROIHeads"])
def test_the_two_stage_recipe_keeps_two_classes_on_nearly_one_place_and_one_label_a_box(heads):
    recipe = load_config("schemata_vgg16").MODEL
    graph = {key: recipe.SCENE_GRAPH[key] for key in ("NODE_NMS_THRESH", "ONE_LABEL_PER_BOX")}
    model = tiny_model(graph, **{"MODEL.ROI_HEADS.NAME": heads, "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.3}).eval()
    # A person, and a shirt that fills most of that box. Each proposal also scores the other classes a little.
    logits = torch.tensor([[4.0, 1, 1, -9, 0], [0, 4, -1, 1, 0]])
    for layer in model.roi_heads.box_predictor.modules():
        if hasattr(layer, "cls_score"):
            layer.cls_score.register_forward_hook(lambda *_: logits)
    boxes = Boxes(torch.tensor([[10.0, 10, 50, 60], [10, 18, 50, 58]]))
    features = model.backbone(model.preprocess_image([random_input(0)]).tensor)
    (found,), _ = model.roi_heads(None, features, [Instances((64, 96), proposal_boxes=boxes)])
    assert (len(found), sorted(found.pred_classes[found.is_node].tolist())) == (4, [0, 1])


@pytest.mark.parametrize("nodes", ["given", "proposals"])
def test_sgdet_can_be_held_to_overlapping_pairs(nodes):
    graph, item = {"NODES": nodes, "NODES_PER_IMAGE": 12, "REQUIRE_OVERLAP": True}, random_input(4)
    model, seen = tiny_model(graph).eval(), []
    model.relation_branch.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    assert len(model([item])[0]["predcls"].pred_relations.pairs) == 12
    overlaps = pairwise_iou(Boxes(seen[-1].boxes), Boxes(seen[-1].boxes)).fill_diagonal_(0).nonzero()
    assert seen[-1].pairs.tolist() == overlaps.tolist()
    assert 0 < len(overlaps) < 12 * 11


def test_vggs_layers_give_the_same_in_both_modes_and_train_after_inference():
    head = TimmFCHead(ShapeSpec(channels=512, height=7, width=7), name="vgg11", pretrained=False)
    pooled = torch.randn(2, 512, 7, 7)
    with torch.inference_mode():
        expected = head.fc7(head.fc6(pooled.permute(0, 2, 3, 1).flatten(1)).relu()).relu()
        torch.testing.assert_close(head.eval()(pooled), expected, atol=1e-4, rtol=1e-4)
    head.train()(pooled).sum().backward()
    assert all(weights.is_contiguous() and weights.grad.is_contiguous() for weights in head.parameters())
