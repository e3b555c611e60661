"""Training, evaluating and predicting: where data, models, metrics and pictures meet."""

from typing import TYPE_CHECKING

from ..deferred import deferred

if TYPE_CHECKING:
    from .configuration import load_config
    from .prediction.predictor import Predictor
    from .prediction.video_predictor import VideoPredictor
    from .training.trainer import Trainer

__getattr__ = deferred(
    __name__,
    {
        "load_config": ".configuration",
        "Predictor": ".prediction.predictor",
        "Trainer": ".training.trainer",
        "VideoPredictor": ".prediction.video_predictor",
    },
)

__all__ = ["Predictor", "Trainer", "VideoPredictor", "load_config"]
