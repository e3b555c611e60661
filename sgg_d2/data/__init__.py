"""From annotation files to checked graphs, and from graphs to a model's inputs."""

from .catalog import load_dataset, load_triples, register_builtin_datasets
from .dataset import GraphDataset
from .images import read_image
from .mapper import SceneGraphMapper

__all__ = [
    "GraphDataset",
    "SceneGraphMapper",
    "load_dataset",
    "load_triples",
    "read_image",
    "register_builtin_datasets",
]
