"""Training, evaluating and predicting: where data, models, metrics and pictures meet."""

from .configuration import load_config
from .predictor import Predictor
from .training import Trainer

__all__ = ["Predictor", "Trainer", "load_config"]
