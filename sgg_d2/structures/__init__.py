"""The values that the other packages exchange."""

from .graph import SceneGraph
from .named_graph import NamedGraph, Triplet
from .relations import Relations, graph_from_instances
from .vocabulary import Vocabulary

__all__ = ["NamedGraph", "Relations", "SceneGraph", "Triplet", "Vocabulary", "graph_from_instances"]
