"""The frequency baseline on any model's boxes and labels."""

import numpy as np
import torch

from ...modeling.relations.pairs import all_pairs
from ...modeling.relations.statistics import FrequencyBias
from ...structures import LabelCounts, SceneGraph, Vocabulary


class FrequencyBaseline:
    """Gives each pair of a graph's objects the commonest predicate of its two classes, as `FrequencyHead` does."""

    def __init__(self, counts: LabelCounts, vocabulary: Vocabulary) -> None:
        # One more class, which stands for all that the training data lack.
        self._unknown = len(vocabulary.objects)
        self._table = FrequencyBias(self._unknown + 1, len(vocabulary.predicates))
        self._table.add(counts)

    def __call__(self, graph: SceneGraph) -> SceneGraph:
        pairs = all_pairs(len(graph.boxes), torch.device("cpu")).numpy()
        keys, rows = np.unique(
            graph.classes.clip(max=self._unknown)[pairs] @ [self._unknown + 1, 1], return_inverse=True
        )
        scores, predicates = (
            self._table(*map(torch.from_numpy, np.divmod(keys, self._unknown + 1))).softmax(dim=1)[:, :-1].max(dim=1)
        )
        return graph.with_relations(pairs, predicates.numpy()[rows], scores.numpy()[rows])
