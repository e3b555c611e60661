"""Scene graph generation for detectron2. Importing it registers the models and the data sets."""

from . import modeling
from .config import add_sgg_config
from .data import register_builtin_datasets
from .errors import InputError
from .structures import Relations, SceneGraph, Vocabulary

__all__ = ["InputError", "Relations", "SceneGraph", "Vocabulary", "add_sgg_config", "modeling"]

register_builtin_datasets()
