"""Predicate schemata made from the predicates' names, so that a name never seen in training has one too."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .classifiers import NameEmbeddings

# Text encoders put opposites, such as "left of" and "right of", a small step apart. A ridge must not smooth it away.
_RIDGE = 0.02
# Few predicates hold of any pair.
_FIRST_LOGIT = -5.0


class PredicateSchemata(NameEmbeddings):
    """A classifier whose row for a predicate is a linear map of its name's embedding.

    The map is a ridge regression through one learnt row for each trained name, so a rare name learns as fast as a
    common one, and another name gets a blend of the rows of those that it resembles.

    Attributes:
        settled: the part of the map that was learnt on other names, before fine-tuning.
    """

    settled: Tensor

    def __init__(self, *, encoder: str, text_dim: int, num_predicates: int, width: int) -> None:
        super().__init__(encoder=encoder, text_dim=text_dim, count=num_predicates)
        self.rows = nn.Parameter(torch.zeros(num_predicates, width + 1))
        self.register_buffer("settled", torch.zeros(text_dim, width + 1))
        self._solved: tuple[Tensor, Tensor] | None = None
        self.register_load_state_dict_post_hook(lambda module, _: module._forget())

    def forward(self, states: Tensor) -> Tensor:
        """(E, P) logits for (E, width) `states`. Outside training, the extra names follow."""
        names = self.embeddings if self.training else self.all_embeddings
        with torch.autocast(states.device.type, enabled=False):
            schemata = names @ self.settled + self._blends()[0][: len(names)] @ self.rows
            return F.linear(states.float(), schemata[:, :-1], schemata[:, -1] + _FIRST_LOGIT)

    def novelty(self) -> Tensor:
        """For each extra name, the share of its embedding that no blend of the trained names explains."""
        return self._blends()[1][len(self.embeddings) :]

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> None:
        super().name_classes(trained, extra)
        self._forget()

    @torch.no_grad()
    def settle(self) -> None:
        """Move what the rows have learnt into `settled`, where it outlasts a change of vocabulary."""
        self.settled += self._regression() @ self.rows
        self.rows.zero_()

    def _forget(self) -> None:
        self._solved = None

    def _regression(self) -> Tensor:
        """(text_dim, P) from an embedding to its share of each row."""
        names = self.embeddings.double()
        return torch.linalg.solve(
            names @ names.T + _RIDGE * torch.eye(len(names), device=names.device), names
        ).T.float()

    def _blends(self) -> tuple[Tensor, Tensor]:
        if self._solved is None or self._solved[0].device != self.rows.device:
            with torch.autocast(self.rows.device.type, enabled=False):
                blends = (names := self.all_embeddings) @ self._regression()
                self._solved = blends, 1 - (blends @ self.embeddings * names).sum(dim=1)
        return self._solved
