"""An MLP from a pair's labels, layout and perhaps appearance to its predicates."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry import PAIR_GEOMETRY_DIM

# Few predicates hold of any pair.
_FIRST_LOGIT = -4.0


class PairInputs(NamedTuple):
    """(N,) `labels`, (E, 2) `pairs` and their `geometry`; and the (N, D) objects' and (E, D) contacts' appearance."""

    labels: Tensor
    pairs: Tensor
    geometry: Tensor
    objects: Tensor
    contacts: Tensor

    def of_pairs(self, rows: Tensor) -> "PairInputs":
        return self._replace(pairs=self.pairs[rows], geometry=self.geometry[rows], contacts=self.contacts[rows])


class PairExpert(nn.Module):
    """With a `feature_dim` of 0, it is blind.

    Args:
        label_dropout: hiding labels makes a sighted expert look, so that it errs unlike a blind one.
    """

    def __init__(
        self,
        num_classes: int,
        num_predicates: int,
        feature_dim: int,
        *,
        width: int,
        dropout: float,
        label_dropout: float = 0.0,
        feature_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self._unknown = num_classes
        self._dropout, self._label_dropout, self._feature_dropout = dropout, label_dropout, feature_dropout
        # The first layer is a sum of parts, so the objects' parts run on N rows and not on E.
        self.from_labels = nn.Sequential(nn.Embedding(num_classes + 1, width // 4), nn.Linear(width // 4, 2 * width))
        self.from_geometry = nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, width), nn.GELU(), nn.Linear(width, width))
        self.from_objects = nn.Linear(feature_dim, 2 * width) if feature_dim else None
        self.from_contacts = nn.Linear(feature_dim, width) if feature_dim else None
        self.norm = nn.LayerNorm(width)
        self.hidden = nn.Linear(width, width)
        self.classifier = nn.Linear(width, num_predicates + 1)
        nn.init.constant_(self.classifier.bias[:-1], _FIRST_LOGIT)

    def forward(self, inputs: PairInputs, *, noisy: bool) -> tuple[Tensor, Tensor]:
        """(E, P + 1) logits in fp32, and the (E, width) states that they were read from. `noisy` turns dropout on."""
        labels = inputs.labels
        if noisy:
            labels = labels.masked_fill(
                torch.rand_like(labels, dtype=torch.float32) < self._label_dropout, self._unknown
            )
        nodes, states = self.from_labels(labels), self.from_geometry(inputs.geometry)
        if self.from_objects and self.from_contacts:
            nodes = nodes + self.from_objects(F.dropout(inputs.objects, self._feature_dropout, noisy))
            states = states + self.from_contacts(F.dropout(inputs.contacts, self._feature_dropout, noisy))
        as_subject, as_object = nodes.chunk(2, dim=1)
        states = states + as_subject[inputs.pairs[:, 0]] + as_object[inputs.pairs[:, 1]]
        for layer in (self.norm, self.hidden):
            states = F.dropout(F.gelu(layer(states)), self._dropout, noisy)
        return self.classifier(states).float(), states
