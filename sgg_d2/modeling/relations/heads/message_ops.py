"""Moving values between the nodes and the edges of a graph, with no incidence matrix."""

import torch
from torch import Tensor
from torch.nn import functional as F


def weighted_ends(nodes: Tensor, pairs: Tensor, weights: Tensor) -> Tensor:
    """(E, D) for each pair, the sum of its two ends' (N, D) vectors by the (E, 2) weights."""
    if torch.jit.is_tracing():
        return nodes[pairs[:, 0]] * weights[:, :1] + nodes[pairs[:, 1]] * weights[:, 1:]
    summed = F.embedding_bag(pairs, nodes.float(), per_sample_weights=weights.float(), mode="sum")
    return summed.to(nodes.dtype)


class Incidence:
    """The edges that leave and enter each of N nodes. Group 2i is node i's outgoing edges, 2i + 1 its incoming."""

    def __init__(self, pairs: Tensor, num_nodes: int) -> None:
        self.pairs = pairs
        self.num_groups = 2 * num_nodes
        self.groups = (2 * pairs + torch.arange(2, device=pairs.device)).flatten()
        ordered_groups, self._order = self.groups.sort(stable=True)
        self._edges = self._order // 2
        self._starts = torch.searchsorted(ordered_groups, torch.arange(self.num_groups + 1, device=pairs.device))

    def degree(self) -> Tensor:
        """(N, 2) the number of outgoing and of incoming edges."""
        return self._starts.diff().view(-1, 2)

    def sum(self, edges: Tensor, weights: Tensor) -> Tensor:
        """(N, 2, D) the sum of (E, D) `edges` over each group, by the (E, 2) weight at each end."""
        summed = F.embedding_bag(
            self._edges,
            edges.float(),
            self._starts,
            per_sample_weights=weights.flatten()[self._order].float(),
            mode="sum",
            include_last_offset=True,
        )
        return summed.view(-1, 2, edges.shape[1]).to(edges.dtype)

    def softmax(self, logits: Tensor) -> Tensor:
        """Normalise (E, 2, K) logits within each group, in fp32 whatever the autocast."""
        flat = logits.flatten(0, 1).float()
        totals = flat.new_zeros(self.num_groups, flat.shape[1])
        index = self.groups[:, None].expand_as(flat)
        peaks = totals.scatter_reduce(0, index, flat.detach(), "amax", include_self=False)
        weights = (flat - peaks[self.groups]).exp()
        return (weights / totals.index_add(0, self.groups, weights)[self.groups]).view(logits.shape)


class DenseIncidence(Incidence):
    """The same with a (2, N, E) mask, since ONNX has no quick sums by group."""

    def __init__(self, pairs: Tensor, num_nodes: int) -> None:
        self.pairs, self.groups = pairs, (2 * pairs + torch.arange(2)).flatten()
        self._mask = (pairs.T[:, None] == torch.arange(num_nodes)[:, None]).float()

    def degree(self) -> Tensor:
        return self._mask.sum(dim=2).T

    def sum(self, edges: Tensor, weights: Tensor) -> Tensor:
        return torch.stack([(self._mask[end] * weights[:, end]) @ edges for end in range(2)], dim=1)

    def softmax(self, logits: Tensor) -> Tensor:
        normalised = []
        for end in range(2):
            own, nodes = logits[:, end], self.pairs[:, end]
            peaks = F.pad(own + (self._mask[end, ..., None] - 1) * 1e9, (0, 0, 0, 1), value=-1e9).amax(dim=1)
            weights = (own - peaks[nodes]).exp()
            normalised.append(weights / (self._mask[end] @ weights)[nodes])
        return torch.stack(normalised, dim=1)


def incidence_of(pairs: Tensor, nodes: Tensor) -> Incidence:
    """For (E, 2) `pairs` among the N rows of `nodes`."""
    return (DenseIncidence if torch.jit.is_tracing() else Incidence)(pairs, nodes.shape[0])
