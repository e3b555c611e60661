"""Triplet recall and its companions: pure functions, streaming accumulators, and a `DatasetEvaluator`."""

from typing import TYPE_CHECKING

from ..deferred import deferred
from .scorer import Scorer
from .table import format_results

if TYPE_CHECKING:
    from .evaluator import SceneGraphEvaluator

__getattr__ = deferred(__name__, {"SceneGraphEvaluator": ".evaluator"})

__all__ = ["SceneGraphEvaluator", "Scorer", "format_results"]
