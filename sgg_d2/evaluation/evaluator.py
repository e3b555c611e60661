"""The scorer as a detectron2 `DatasetEvaluator`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..structures import SceneGraph, Vocabulary, graph_from_instances
from .scorer import Scorer


class SceneGraphEvaluator(DatasetEvaluator):
    """Scores every task in a model's outputs, and returns `{task: {metric: percent}}`.

    The truth comes from `truths`, matched by "image_id", so nothing that a mapper drops shrinks a denominator.
    The arguments are those of `Scorer`.
    """

    def __init__(
        self, truths: Sequence[SceneGraph], vocabulary: Vocabulary, seen_triples: np.ndarray | None = None
    ) -> None:
        self._arguments = (truths, vocabulary, seen_triples)
        self._positions = {truth.image_id: position for position, truth in enumerate(truths)}
        self.scorers: dict[str, Scorer] = {}

    def reset(self) -> None:
        self.scorers = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            for key, instances in output.items():
                scorer = self._scorer("sgdet" if key == "instances" else key)
                scorer.add(self._positions[item["image_id"]], graph_from_instances(instances))

    def evaluate(self) -> dict[str, dict[str, float]]:
        ranks = comm.gather({task: (scorer.summaries, scorer.examples) for task, scorer in self.scorers.items()})
        if not comm.is_main_process():
            return {}
        for tasks in ranks[1:]:
            for task, (summaries, examples) in tasks.items():
                self._scorer(task).summaries |= summaries
                self._scorer(task).examples += examples
        return {task: scorer.metrics() for task, scorer in self.scorers.items()}

    def _scorer(self, task: str) -> Scorer:
        if task not in self.scorers:
            self.scorers[task] = Scorer(*self._arguments)
        return self.scorers[task]
