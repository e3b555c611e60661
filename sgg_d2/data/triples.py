"""Knowledge with no images and no boxes: counts of (subject, predicate, object) classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances

from ..structures import Relations, Vocabulary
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


class TripleSampler:
    """Endless model inputs of `batch_size` class pairs, each with all of its predicates as a soft target.

    A pair is drawn by the square root of its count: common pairs matter more, but rare ones are still seen.
    """

    def __init__(self, sources: Sequence[Triples], batch_size: int) -> None:
        rows = np.concatenate([source.rows for source in sources])
        counts = np.concatenate([source.counts for source in sources]).astype(np.float64)
        self._pairs, pair_of_row = np.unique(rows[:, ::2], axis=0, return_inverse=True)
        order = np.lexsort((rows[:, 1], pair_of_row))
        self._predicates, self._counts = rows[order, 1], counts[order]
        self._starts = np.searchsorted(pair_of_row[order], np.arange(len(self._pairs) + 1))
        self._cumulative_weight = np.sqrt(np.add.reduceat(self._counts, self._starts[:-1])).cumsum()
        self.batch_size = batch_size

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        while True:
            drawn = np.searchsorted(
                self._cumulative_weight, np.random.rand(self.batch_size) * self._cumulative_weight[-1]
            )
            rows = [np.arange(self._starts[pair], self._starts[pair + 1]) for pair in drawn]
            subjects = 2 * torch.repeat_interleave(torch.tensor([len(part) for part in rows]))
            chosen = np.concatenate(rows)
            relations = Relations(
                2 * self.batch_size,
                torch.stack([subjects, subjects + 1], dim=1),
                torch.from_numpy(self._predicates[chosen]),
                torch.from_numpy(self._counts[chosen]).float(),
            )
            classes = torch.from_numpy(self._pairs[drawn].ravel())
            yield [{"triples": Instances((1, 1), gt_classes=classes, gt_relations=relations)}]
