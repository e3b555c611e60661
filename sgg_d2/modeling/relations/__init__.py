"""Nodes in, relations out. Nothing here knows of a detector, a task, a file or a trainer."""

from .branch import RelationBranch
from .pairs import PairSampler
from .regions import RegionFeatures

__all__ = ["PairSampler", "RegionFeatures", "RelationBranch"]
