"""The models. Importing this package registers them with detectron2."""

from .backbone import TimmBackbone
from .box_heads import DropoutFCHead, TimmFCHead
from .byol import BYOL
from .heads import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead, check_head
from .meta_arch import SceneGraphRCNN
from .roi_heads import SceneGraphROIHeads

__all__ = [
    "BYOL",
    "RELATION_HEAD_REGISTRY",
    "DropoutFCHead",
    "GraphBatch",
    "HeadOutput",
    "HeadSpec",
    "RelationHead",
    "SceneGraphRCNN",
    "SceneGraphROIHeads",
    "TimmBackbone",
    "TimmFCHead",
    "check_head",
]
