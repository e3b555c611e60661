"""Scene graph generation for detectron2. Importing it registers the models and the data sets."""

from . import modeling
from .config import add_sgg_config
from .data import register_builtin_datasets
from .engine import Predictor
from .errors import InputError
from .structures import NamedGraph, Relations, SceneGraph, Vocabulary

__all__ = [
    "InputError",
    "NamedGraph",
    "Predictor",
    "Relations",
    "SceneGraph",
    "Vocabulary",
    "add_sgg_config",
    "modeling",
]

register_builtin_datasets()
