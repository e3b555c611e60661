"""Counts over the training data. They are buffers, so a checkpoint carries them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..errors import InputError

_MAX_TABLE_ENTRIES = 250_000_000


class FrequencyBias(nn.Module):
    """log P(predicate | subject class, object class), background included: the FREQ of Zellers et al."""

    counts: Tensor

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        if num_classes**2 * (num_predicates + 1) > _MAX_TABLE_ENTRIES:
            raise InputError(
                f"a frequency table for {num_classes} classes and {num_predicates} predicates would pass "
                f"the limit of {_MAX_TABLE_ENTRIES:,} entries; use a smaller vocabulary"
            )
        self.register_buffer("counts", torch.zeros(num_classes, num_classes, num_predicates + 1))

    def fit(self, triples: Tensor, counts: Tensor, image_classes: Iterable[Tensor]) -> None:
        """Count (T, 3) subject, predicate, object `triples`, and each image's ordered pairs as background."""
        table = torch.zeros_like(self.counts, device="cpu")
        table.index_put_((triples[:, 0], triples[:, 2], triples[:, 1]), counts, accumulate=True)
        for classes in image_classes:
            present, number = classes.unique(return_counts=True)
            table[present[:, None], present, -1] += number.outer(number) - number.diag()
        self.counts += table.to(self.counts.device)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        counts = self.counts[subjects, objects]
        counts[:, -1] += 1
        return torch.log(counts / counts.sum(dim=1, keepdim=True) + 1e-3)


class LogitAdjustment(nn.Module):
    """Shifts probability from common predicates to rare ones (Menon et al., 2021), with no retraining."""

    counts: Tensor

    def __init__(self, num_predicates: int, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.register_buffer("counts", torch.zeros(num_predicates))

    def fit(self, triples: Tensor, counts: Tensor) -> None:
        self.counts += torch.bincount(triples[:, 1], counts, minlength=len(self.counts)).to(self.counts.device)

    def forward(self, probabilities: Tensor) -> Tensor:
        """Adjust (E, P) probabilities. Each row keeps its sum: how likely the pair is to be related."""
        if not self.strength:
            return probabilities
        # A predicate that training never saw has learnt nothing to amplify.
        counts = torch.where(self.counts > 0, self.counts, self.counts.max()) + 1
        adjusted = nn.functional.normalize(probabilities * counts**-self.strength, p=1, dim=1, eps=1e-30)
        return adjusted * probabilities.sum(dim=1, keepdim=True)
