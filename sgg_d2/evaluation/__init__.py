"""Triplet recall and its companions: pure functions, streaming accumulators, and a `DatasetEvaluator`."""

from .evaluator import SceneGraphEvaluator
from .scorer import Scorer
from .table import format_results

__all__ = ["SceneGraphEvaluator", "Scorer", "format_results"]
