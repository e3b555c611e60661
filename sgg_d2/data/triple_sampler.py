"""Triples as a model's inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances

from ..structures import Relations
from .triples import Triples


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
