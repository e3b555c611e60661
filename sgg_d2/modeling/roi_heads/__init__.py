"""ROI heads with a relation branch: a class for each source of nodes."""

from .base import RelationROIHeads
from .detections import CascadeSceneGraphROIHeads, SceneGraphROIHeads
from .given import GivenBoxROIHeads
from .proposals import ProposalROIHeads

__all__ = [
    "CascadeSceneGraphROIHeads",
    "GivenBoxROIHeads",
    "ProposalROIHeads",
    "RelationROIHeads",
    "SceneGraphROIHeads",
]
