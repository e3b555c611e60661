"""Training, evaluating and predicting: where data, models, metrics and pictures meet."""

from .configuration import load_config
from .prediction.predictor import Predictor
from .training.trainer import Trainer

__all__ = ["Predictor", "Trainer", "load_config"]
