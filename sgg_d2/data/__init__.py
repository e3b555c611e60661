"""From annotation files to checked graphs, and from graphs to a model's inputs."""

from typing import TYPE_CHECKING

from ..deferred import deferred
from .catalog import load_dataset, load_triples
from .dataset import GraphDataset
from .images import read_image

if TYPE_CHECKING:
    from .mapper import SceneGraphMapper
    from .registry import register_builtin_datasets

__getattr__ = deferred(__name__, {"SceneGraphMapper": ".mapper", "register_builtin_datasets": ".registry"})

__all__ = [
    "GraphDataset",
    "SceneGraphMapper",
    "load_dataset",
    "load_triples",
    "read_image",
    "register_builtin_datasets",
]
