"""The values that the other packages exchange."""

from .graph import SceneGraph
from .relations import Relations, graph_from_instances
from .vocabulary import Vocabulary

__all__ = ["Relations", "SceneGraph", "Vocabulary", "graph_from_instances"]
