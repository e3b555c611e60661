"""A whole model that computes as `baseline.py` does, with the weights of one of ours."""

import copy
from typing import Any

import baseline
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from sgg_d2.modeling import GraphBatch, HeadOutput, RelationHead
from sgg_d2.modeling.backbone import FeatureCache
from sgg_d2.modeling.relations.heads import IMPHead


class _PlainBackbone(nn.Module):
    """timm's model as it comes."""

    size_divisibility = 0

    def __init__(self, ours: Any, name: str) -> None:
        import timm

        super().__init__()
        self.model = timm.create_model(name, features_only=True, out_indices=[4]).to(ours.scale.device)
        self.model.load_state_dict(ours.model.state_dict())
        self.model.requires_grad_(False)
        self.scale, self.shift = ours.scale, ours.shift

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"stage4": self.model(images.flip(1) * self.scale + self.shift)[0]}


def _channels_first(head: Any) -> Any:
    """Our fc6 and fc7 as stock layers, with fc6's columns in `ROIPooler`'s order so that it pays for no copy."""
    if head is None:
        return None
    fc6, fc7 = copy.deepcopy(head.fc6), copy.deepcopy(head.fc7)
    fc6.weight.data = fc6.weight.data.unflatten(1, (49, -1)).transpose(1, 2).flatten(1).contiguous()
    fc7.weight.data = fc7.weight.data.contiguous()
    return nn.Sequential(nn.Flatten(), fc6, head.fc6_relu, head.fc6_dropout, fc7, head.fc7_relu, head.fc7_dropout)


class _PlainRegions(nn.Module):
    """Stock `ROIPooler` on every box and on every ordered pair's union."""

    def __init__(self, ours: Any, pooler: ROIPooler) -> None:
        super().__init__()
        self.pooler, self.object_embedder = pooler, _channels_first(ours.object_embedder)
        self.union_embedder = _channels_first(ours.union_embedder)

    def objects(self, features: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
        return self.object_embedder(self.pooler([features["stage4"]], [Boxes(image) for image in boxes]))

    def unions(self, features: dict[str, Tensor], boxes: list[Tensor], pairs: list[Tensor]) -> tuple[Tensor, Tensor]:
        unions = [Boxes(baseline.union_boxes(*image)) for image in zip(boxes, pairs, strict=True)]
        embedded = self.union_embedder(self.pooler([features["stage4"]], unions))
        return embedded, torch.arange(len(embedded), device=embedded.device)


class _PlainHead(RelationHead):
    def __init__(self, ours: RelationHead) -> None:
        super().__init__()
        self.weights, self.reads_unions, self.reads_labels = ours, ours.reads_unions, ours.reads_labels

    def forward(self, graph: GraphBatch) -> HeadOutput:
        if isinstance(self.weights, IMPHead):
            objects, predicates, deltas = baseline.imp(
                self.weights, graph.object_features, graph.union_features, graph.pairs
            )
            return HeadOutput([objects], [predicates], deltas)
        passes = baseline.schemata(self.weights, graph.object_features, graph.boxes, graph.pairs)
        return HeadOutput([objects for objects, _ in passes], [predicates for _, predicates in passes])


def plain_copy(model: Any, backbone_name: str) -> Any:
    """`model`, a VGG one, in fp32 with no cache and every fast part replaced."""
    plain = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    pooler = ROIPooler(7, (1 / 16,), 2, "ROIAlignV2")
    stage = plain.roi_heads.relation_branch
    plain.backbone, plain.feature_cache, plain.precision = (
        _PlainBackbone(model.backbone, backbone_name),
        FeatureCache(max_bytes=0),
        "fp32",
    )
    stage.proposer = None
    stage.regions, stage.head = _PlainRegions(stage.regions, pooler), _PlainHead(stage.head)
    if hasattr(plain.roi_heads, "box_head"):
        plain.roi_heads.box_pooler, plain.roi_heads.box_head = pooler, _channels_first(plain.roi_heads.box_head)
    return plain.train(model.training)
