"""Knowledge with no images and no boxes: counts of (subject, predicate, object) classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..structures import Vocabulary
from ..structures.vocabulary import match_names
from .dataset import GraphDataset, report_unmatched


@dataclass(frozen=True, kw_only=True)
class Triples:
    """(T, 3) `rows` of subject class, predicate and object class, with (T,) positive `counts`."""

    source: str
    vocabulary: Vocabulary
    rows: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_graphs(cls, dataset: GraphDataset) -> "Triples":
        rows, counts = np.unique(dataset.triples(), axis=0, return_counts=True)
        return cls(source=dataset.source, vocabulary=dataset.vocabulary, rows=rows, counts=counts)

    def known_rows(self, vocabulary: Vocabulary) -> np.ndarray:
        """The rows that `vocabulary` can express, in its numbering."""
        rows = self._renumbered(vocabulary)
        return rows[(rows >= 0).all(axis=1)]

    def _renumbered(self, vocabulary: Vocabulary) -> np.ndarray:
        objects = match_names(self.vocabulary.objects, vocabulary.objects)
        predicates = match_names(self.vocabulary.predicates, vocabulary.predicates)
        return np.column_stack([objects[self.rows[:, 0]], predicates[self.rows[:, 1]], objects[self.rows[:, 2]]])

    def with_aliases(self, aliases: Sequence[Sequence[str]], known: Vocabulary) -> "Triples":
        """Rename the classes that `known` has under an alias."""
        return replace(self, vocabulary=self.vocabulary.by_alias(known, aliases))

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Triples":
        """Renumber the classes by name. What `vocabulary` lacks is left out, counted and logged."""
        rows = self._renumbered(vocabulary)
        known = (rows >= 0).all(axis=1)
        if not known.all():
            report_unmatched(self.source, self.vocabulary - vocabulary, len(rows), int(known.sum()))
        return replace(self, vocabulary=vocabulary, rows=rows[known], counts=self.counts[known])
