import baseline
import pytest
import torch
from detectron2.structures import Boxes
from helpers import random_boxes, random_input, tiny_model
from torchvision.ops import roi_align

from sgg_d2.modeling.pooler import FastROIAlign
from sgg_d2.modeling.relations.regions import distinct_unions


@pytest.mark.parametrize("sampling_ratio", [1, 2, 4])
@pytest.mark.parametrize(("size", "stride"), [(7, 16), (2, 14)])
def test_fast_pooling_equals_torchvision_in_outputs_and_gradients(size, stride, sampling_ratio):
    features = torch.randn(3, 5, 6, 9, requires_grad=True)
    odd = torch.tensor([[-40, -30, 60, 50], [100, 70, 400, 300], [20, 20, 20, 50], [500, 500, 600, 600.0]])
    boxes = [random_boxes(9, (90, 140)), torch.zeros(0, 4), odd]
    ours = FastROIAlign(size, 1 / stride, sampling_ratio)([features], [Boxes(image) for image in boxes])
    theirs = roi_align(features, boxes, size, 1 / stride, sampling_ratio, aligned=True)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    direction = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(out, features, direction) for out in (ours, theirs)))


@pytest.mark.parametrize("count", [0, 1, 2, 30])
def test_distinct_unions_give_every_pair_its_union_and_hold_none_twice(count):
    boxes, pairs = (random_boxes(count) / 8).round(), baseline.ordered_pairs(count)
    unions, index = distinct_unions(boxes, pairs)
    assert torch.equal(unions[index], baseline.union_boxes(boxes, pairs))
    assert len(set(map(tuple, unions.tolist()))) == len(unions)


@pytest.mark.parametrize("count", [3, 60])
def test_the_whole_model_equals_stock_pooling_of_every_pair(count):
    model, item = tiny_model({"IMP.GEOMETRY": False}).eval(), random_input(count)
    branch, boxes, pairs = (
        model.roi_heads.relation_branch,
        item["instances"].gt_boxes.tensor,
        baseline.ordered_pairs(count),
    )
    with torch.no_grad():
        features = model.backbone(model.preprocess_image([item]).tensor)["stage2"]
        objects = baseline.pool(branch.regions.object_embedder, features, boxes, size=4, stride=8)
        unions = baseline.pool(
            branch.regions.union_embedder, features, baseline.union_boxes(boxes, pairs), size=4, stride=8
        )
        object_logits, predicate_logits, _ = baseline.imp(branch.head, objects, unions, pairs)
    result = model([item])[0]["sgcls"]
    relations = result.pred_relations
    order = (relations.pairs[:, 0] * count + relations.pairs[:, 1]).argsort()
    torch.testing.assert_close(relations.probabilities[order], predicate_logits.softmax(dim=1)[:, :-1])
    torch.testing.assert_close(result.scores, object_logits.softmax(dim=1)[:, :-1].amax(dim=1))
    ranking = relations.scores * result.scores[relations.pairs].prod(dim=1)
    assert (ranking.diff() <= 0).all()
