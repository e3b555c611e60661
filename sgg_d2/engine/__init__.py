"""Training, evaluating and predicting: where data, models, metrics and pictures meet."""

from .configuration import load_config
from .training import Trainer

__all__ = ["Trainer", "load_config"]
