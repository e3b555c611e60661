"""Object schemata made from the classes' names, so that a name never seen in training has one too."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....errors import InputError
from ...hub import embed_names


class NameEmbeddings(nn.Module):
    """Text embeddings of `count` trained names, and of extra ones.

    Those of the trained names are saved with the weights, so the encoder is loaded only for new names.
    """

    embeddings: Tensor
    extra_embeddings: Tensor

    def __init__(self, *, encoder: str, text_dim: int, count: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("embeddings", torch.zeros(count, text_dim))
        self.register_buffer("extra_embeddings", torch.zeros(0, text_dim), persistent=False)

    @property
    def all_embeddings(self) -> Tensor:
        return torch.cat([self.embeddings, self.extra_embeddings])

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> None:
        if blank := (~self.embeddings.any(dim=1)).nonzero()[:, 0].tolist():
            self.embeddings[blank] = self._embed([trained[row] for row in blank])
        self.extra_embeddings = self._embed(extra) if extra else self.embeddings[:0]

    def _embed(self, names: Sequence[str]) -> Tensor:
        embeddings = embed_names(self.encoder, names)
        if embeddings.shape[1] != self.embeddings.shape[1]:
            raise InputError(f"{self.encoder} needs the head's TEXT_DIM to be {embeddings.shape[1]}")
        return embeddings.to(self.embeddings)


class NameSchemata(NameEmbeddings):
    """Stands in for the linear layer whose rows are the object schemata, background last."""

    def __init__(self, *, encoder: str, text_dim: int, num_classes: int, width: int, noise: float) -> None:
        super().__init__(encoder=encoder, text_dim=text_dim, count=num_classes)
        self.noise = noise
        self.out_features = num_classes + 1
        self.projection = nn.Linear(text_dim, width)
        self.background = nn.Parameter(torch.zeros(1, width))

    @property
    def weight(self) -> Tensor:
        return torch.cat([self.projection(self.embeddings), self.background])

    def forward(self, states: Tensor) -> Tensor:
        return F.linear(states, self.weight)

    def lookup(self, labels: Tensor) -> Tensor:
        """The schema of each label, extra classes included."""
        embeddings = self.all_embeddings[labels]
        if self.training:
            # Blurring each name teaches the head what the names near it mean.
            embeddings = F.normalize(embeddings + self.noise * F.normalize(torch.randn_like(embeddings)))
        return self.projection(embeddings) * embeddings.shape[1] ** 0.5
