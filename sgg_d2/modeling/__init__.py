"""The models. Importing this package registers them with detectron2."""

from .backbone import TimmBackbone
from .box_heads import DropoutFCHead, TimmFCHead
from .meta_arch import BYOL, SceneGraphRCNN
from .relations import PairSampler, RegionFeatures, RelationBranch
from .relations.heads import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead, check_head
from .roi_heads import CascadeSceneGraphROIHeads, SceneGraphROIHeads

__all__ = [
    "BYOL",
    "RELATION_HEAD_REGISTRY",
    "CascadeSceneGraphROIHeads",
    "DropoutFCHead",
    "GraphBatch",
    "HeadOutput",
    "HeadSpec",
    "PairSampler",
    "RegionFeatures",
    "RelationBranch",
    "RelationHead",
    "SceneGraphRCNN",
    "SceneGraphROIHeads",
    "TimmBackbone",
    "TimmFCHead",
    "check_head",
]
