"""The values that the other packages exchange."""

from .graph import SceneGraph
from .label_counts import LabelCounts
from .named_graph import NamedGraph, Triplet
from .relations import Relations, StepResults, graph_from_instances
from .vocabulary import Vocabulary

__all__ = [
    "LabelCounts",
    "NamedGraph",
    "Relations",
    "SceneGraph",
    "StepResults",
    "Triplet",
    "Vocabulary",
    "graph_from_instances",
]
