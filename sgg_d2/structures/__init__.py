"""The values that the other packages exchange."""

from typing import TYPE_CHECKING

from ..deferred import deferred
from .graph import SceneGraph
from .label_counts import LabelCounts
from .named_graph import NamedGraph, Triplet
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    from .relations import Relations, StepResults, graph_from_instances

__getattr__ = deferred(
    __name__, {"Relations": ".relations", "StepResults": ".relations", "graph_from_instances": ".relations"}
)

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
