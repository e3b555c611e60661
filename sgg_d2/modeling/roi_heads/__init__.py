"""ROI heads with a relation branch: a class for each source of nodes."""

from .base import RelationROIHeads
from .detections import CascadeSceneGraphROIHeads, SceneGraphROIHeads
from .given import GivenBoxROIHeads
from .legacy import LegacySceneGraphROIHeads
from .proposals import ProposalROIHeads

__all__ = [
    "CascadeSceneGraphROIHeads",
    "GivenBoxROIHeads",
    "LegacySceneGraphROIHeads",
    "ProposalROIHeads",
    "RelationROIHeads",
    "SceneGraphROIHeads",
]
