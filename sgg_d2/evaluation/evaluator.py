"""The scorer as a detectron2 `DatasetEvaluator`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data import GraphDataset, load_dataset, load_triples
from ..data.builder import as_id
from ..data.triples import Triples
from ..errors import InputError
from ..structures import SceneGraph, Vocabulary, graph_from_instances
from ..structures.view import View
from .protocol import Protocol
from .scorer import Scorer


class SceneGraphEvaluator(DatasetEvaluator):
    """Scores every task in a model's outputs, and returns `{task: {metric: percent}}`.

    The truth is matched by "image_id", so nothing that a mapper drops shrinks a denominator.

    Args:
        truths: a data set's name or file, whose classes are matched to the model's by name; or its graphs.
        vocabulary: that of the graphs, which must begin with the model's.
        seen_triples: for zero-shot recall, the training data's name or file; or its (T, 3) class triples.
        protocol: `Protocol.from_config(cfg)`; by default, no variant.
        view: `get_view(cfg)`, for the precision and recall of the triplets that are shown.
        num_predicates, baseline: as for `Scorer`.
    """

    def __init__(
        self,
        truths: str | Sequence[SceneGraph],
        vocabulary: Vocabulary | None = None,
        seen_triples: str | np.ndarray | None = None,
        *,
        protocol: Protocol | None = None,
        view: View | None = None,
        num_predicates: int = 0,
        baseline: Callable[[SceneGraph], SceneGraph] | None = None,
    ) -> None:
        if isinstance(truths, str):
            self._dataset = load_dataset(truths)
            self._dataset.require_relations()
        elif vocabulary is None:
            raise InputError("SceneGraphEvaluator needs the vocabulary of its graphs, or a data set's name")
        else:
            self._dataset = GraphDataset(source="the truth", vocabulary=vocabulary, graphs=list(truths))
        self._seen = load_triples(seen_triples) if isinstance(seen_triples, str) else seen_triples
        self._positions = {str(truth.image_id): position for position, truth in enumerate(self._dataset.graphs)}
        self._model_vocabulary = vocabulary or self._dataset.vocabulary
        num_predicates = num_predicates or len(self._dataset.vocabulary.predicates)
        self._options: dict[str, Any] = {
            "protocol": protocol,
            "view": view or View(),
            "num_predicates": num_predicates,
            "baseline": baseline,
        }
        self.scorers: dict[str, Scorer] = {}

    def reset(self) -> None:
        self.scorers = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            if (image := self._positions.get(str(as_id(item["image_id"])))) is None:
                raise InputError(f"image {item['image_id']} is not in {self._dataset.source}")
            for key, instances in output.items():
                if not isinstance(instances, Instances):
                    continue
                if not instances.has("pred_relations"):
                    raise InputError("the model makes no relations: its ROI heads must be SceneGraphROIHeads")
                self._model_vocabulary = instances.pred_relations.vocabulary or self._model_vocabulary
                self._scorer("sgdet" if key == "instances" else key).add(image, graph_from_instances(instances))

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
            dataset = self._dataset.with_vocabulary(self._model_vocabulary | self._dataset.vocabulary)
            seen = self._seen.known_rows(dataset.vocabulary) if isinstance(self._seen, Triples) else self._seen
            self.scorers[task] = Scorer(dataset.graphs, dataset.vocabulary, seen, **self._options)
        return self.scorers[task]
