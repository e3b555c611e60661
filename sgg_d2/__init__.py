"""Scene graph generation for detectron2. Importing it registers the models and the data sets."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .deferred import deferred
from .errors import InputError

# Our own command imports what each of its actions needs, and some need no PyTorch.
_IS_OUR_COMMAND = Path(sys.argv[0]).stem == "sgg-d2" or sys.orig_argv[1:3] == ["-m", "sgg_d2"]
if TYPE_CHECKING or not _IS_OUR_COMMAND:
    from . import modeling
    from .config import add_sgg_config
    from .data import registry as _registry  # noqa: F401
    from .engine import Predictor, VideoPredictor
    from .structures import NamedGraph, Relations, SceneGraph, Vocabulary

__getattr__ = deferred(
    __name__,
    {"add_sgg_config": ".config", "Predictor": ".engine", "VideoPredictor": ".engine"}
    | dict.fromkeys(("NamedGraph", "Relations", "SceneGraph", "Vocabulary"), ".structures"),
)

__all__ = [
    "InputError",
    "NamedGraph",
    "Predictor",
    "Relations",
    "SceneGraph",
    "VideoPredictor",
    "Vocabulary",
    "add_sgg_config",
    "modeling",
]
