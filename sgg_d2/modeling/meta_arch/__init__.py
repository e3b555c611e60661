"""Whole models."""

from .byol import BYOL
from .rcnn import SceneGraphRCNN

__all__ = ["BYOL", "SceneGraphRCNN"]
