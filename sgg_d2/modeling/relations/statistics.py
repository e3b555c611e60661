"""Counts over the training annotations. A checkpoint carries them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ...structures import LabelCounts, Relations, SceneGraph


class FrequencyBias(nn.Module):
    """log P(predicate | subject class, object class), background included: the FREQ of Zellers et al.

    The (C, C, P + 1) table is sparse, so it grows with the triples seen and not with the vocabulary.
    """

    cells: Tensor
    counts: Tensor

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        self.shape = (num_classes, num_classes, num_predicates + 1)
        self.register_buffer("cells", torch.zeros(0, dtype=torch.int64), persistent=False)
        self.register_buffer("counts", torch.zeros(0), persistent=False)

    def clear(self) -> None:
        self.cells, self.counts = self.cells[:0], self.counts[:0]

    def add(self, labels: LabelCounts) -> None:
        """Count the triples, and every ordered pair of boxes as background."""
        subjects, predicates, objects = torch.from_numpy(labels.triples).T
        self._add_cells(subjects, objects, predicates, torch.from_numpy(labels.counts))
        class_pairs, counts = map(torch.from_numpy, labels.class_pairs())
        self._add_cells(class_pairs[:, 0], class_pairs[:, 1], self.shape[2] - 1, counts)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """(E, P + 1) for (E,) subject and object classes."""
        counts = (self._counts_by_table if torch.jit.is_tracing() else self._counts_by_search)(subjects, objects)
        counts = torch.cat([counts[:, :-1], counts[:, -1:] + 1], dim=1)
        return torch.log(counts / counts.sum(dim=1, keepdim=True) + 1e-3)

    def _counts_by_search(self, subjects: Tensor, objects: Tensor) -> Tensor:
        wanted = self._cell(subjects[:, None], objects[:, None], torch.arange(self.shape[2], device=subjects.device))
        position = torch.searchsorted(self.cells, wanted)
        # One more entry, for the cells past the last one.
        is_stored = nn.functional.pad(self.cells, (0, 1), value=-1)[position] == wanted
        return nn.functional.pad(self.counts, (0, 1))[position] * is_stored

    def _counts_by_table(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """ONNX can't search, so an exported file has a row for each class pair that was seen, and one of zeros."""
        class_pairs, predicates = np.divmod(self.cells.numpy(), self.shape[2])
        seen, rows = np.unique(class_pairs, return_inverse=True)
        table, row_of = (
            np.zeros((len(seen) + 1, self.shape[2]), "f4"),
            np.full(self.shape[0] * self.shape[1], len(seen)),
        )
        table[rows, predicates], row_of[seen] = self.counts.numpy(), np.arange(len(seen))
        return torch.from_numpy(table)[torch.from_numpy(row_of)[subjects * self.shape[1] + objects]]

    def _cell(self, subjects: Tensor, objects: Tensor, predicates: Tensor | int) -> Tensor:
        return (subjects * self.shape[1] + objects) * self.shape[2] + predicates

    def _add_cells(self, subjects: Tensor, objects: Tensor, predicates: Tensor | int, counts: Tensor) -> None:
        cells = torch.cat([self.cells, self._cell(subjects, objects, predicates).to(self.cells)])
        counts = torch.cat([self.counts, counts.to(self.counts)])
        self.cells, rows = cells.unique(return_inverse=True)
        self.counts = counts.new_zeros(len(self.cells)).index_add_(0, rows, counts)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        indices = torch.stack(torch.unravel_index(self.cells, self.shape))
        destination[f"{prefix}counts"] = torch.sparse_coo_tensor(indices, self.counts, self.shape, is_coalesced=True)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, _: Any, strict: bool, missing_keys: list[str], *others: Any
    ) -> None:
        if (table := state_dict.get(f"{prefix}counts")) is None or table.shape != self.shape:
            missing_keys.append(f"{prefix}counts")
            return
        table = table.to_sparse().coalesce()
        subjects, objects, predicates = table.indices()
        self.clear()
        self._add_cells(subjects, objects, predicates, table.values())


class LogitAdjustment(nn.Module):
    """Shifts probability from common predicates to rare ones (Menon et al., 2021), with no retraining."""

    counts: Tensor

    def __init__(self, num_predicates: int, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.register_buffer("counts", torch.zeros(num_predicates))

    def clear(self) -> None:
        self.counts.zero_()

    def add(self, labels: LabelCounts) -> None:
        predicates = torch.from_numpy(labels.triples[:, 1]).to(self.counts.device)
        self.counts.index_add_(0, predicates, torch.from_numpy(labels.counts).to(self.counts))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Adjust (E, P) probabilities. Each row keeps its sum: how likely the pair is to be related."""
        if not self.strength:
            return probabilities
        # A predicate that training never saw has learnt nothing to amplify.
        counts = torch.where(self.counts > 0, self.counts, self.counts.max()) + 1
        # One that is asked for by a new name counts as a middling one.
        counts = torch.cat([counts, counts.median().expand(probabilities.shape[1] - len(counts))])
        adjusted = nn.functional.normalize(probabilities * counts**-self.strength, p=1, dim=1, eps=1e-30)
        adjusted = adjusted * probabilities.sum(dim=1, keepdim=True)
        # Predicates that don't exclude each other can sum to more than one.
        return adjusted / adjusted.amax(dim=1, keepdim=True).clamp(min=1)


class LabelCounter:
    """Fills the tables with one run's labels, under any trainer.

    A trainer that has read its data gives them to `count_all`. Otherwise each image is counted when training
    first meets it.
    """

    def __init__(self, predicates: LogitAdjustment, triples: FrequencyBias | None) -> None:
        self._predicates, self._tables = predicates, [table for table in (predicates, triples) if table]
        self._seen: set[tuple[str, int | str]] = set()
        self._is_complete = False
        # What this process has met while loaded counts still stand, and the triplets that it must meet to replace them.
        self._waiting: list[SceneGraph] | None = []
        self._owed: float | None = None

    def count_all(self, labels: LabelCounts) -> None:
        self._replace(labels)
        self._is_complete = True

    def count_batch(self, classes: Sequence[Tensor], relations: Sequence[Relations]) -> None:
        """Count the images of a training batch, from their true `classes` and `relations`. Every rank calls it."""
        # With no gradients, it is a validation loss or the like, whose labels must not leak.
        if self._is_complete or not torch.is_grad_enabled():
            return
        if self._owed is None:
            # A new run's weights bring another run's counts. A resumed run's are its own, of the same images.
            self._owed = float(self._predicates.counts.sum()) if get_event_storage().iter else 0
        batch = [image.annotation(labels) for labels, image in zip(classes, relations, strict=True)]
        new = []
        for graph in (graph for rank in comm.all_gather(batch) for graph in rank):
            if not graph.file_name or (graph.file_name, graph.image_id) not in self._seen:
                self._seen.add((graph.file_name, graph.image_id))
                new.append(graph)
        if self._waiting is None:
            for table in self._tables if new else ():
                table.add(LabelCounts.of(new))
            return
        self._waiting += new
        self._owed -= sum(len(graph.pairs) for graph in new)
        if self._owed <= 0:
            self._replace(LabelCounts.of(self._waiting))

    def _replace(self, labels: LabelCounts) -> None:
        for table in self._tables:
            table.clear()
            table.add(labels)
        self._waiting = None
