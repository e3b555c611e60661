"""Binary trees over each image's objects, and LSTMs that run up and down them a level at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Forest:
    """One tree for each image. N stands for no node.

    Attributes:
        parents: (N, 1).
        children: (N, 2) left and right.
        levels: the nodes at each depth, the roots first.
    """

    parents: Tensor
    children: Tensor
    levels: list[Tensor]

    @classmethod
    def spanning(cls, scores: Tensor, image_index: Tensor) -> "Forest":
        """Maximum spanning trees of (N, N) `scores`, with a node's first child on its left and next sibling right."""
        count, table, images = len(scores), scores.float().numpy(force=True), image_index.numpy(force=True)
        parents, children, depths = np.full(count, count), np.full((count, 2), count), np.zeros(count, int)
        for image in np.unique(images):
            rows = np.flatnonzero(images == image)
            youngest: dict[int, int] = {}
            for parent, node in rows[_prim(table[np.ix_(rows, rows)])].tolist():
                above = youngest.get(parent, parent)
                children[above, int(parent in youngest)], parents[node] = node, above
                depths[node], youngest[parent] = depths[above] + 1, node
        levels = [np.flatnonzero(depths == depth) for depth in range(depths.max(initial=0) + 1)]
        tensors = [torch.from_numpy(values).to(scores.device) for values in (parents[:, None], children, *levels)]
        return cls(tensors[0], tensors[1], tensors[2:])


def _prim(scores: np.ndarray) -> np.ndarray:
    """(n - 1, 2) parent and node, in the order in which they join. The root has the best mean score."""
    node = scores.mean(axis=1).argmax()
    is_open, best, parents = np.ones(len(scores), bool), np.full(len(scores), -np.inf), np.full(len(scores), node)
    links = np.zeros((len(scores) - 1, 2), int)
    for link in links:
        is_open[node] = False
        is_better = scores[node] > best
        best[is_better], parents[is_better] = scores[node, is_better], node
        node = np.flatnonzero(is_open)[best[is_open].argmax()]
        link[:] = parents[node], node
    return links


class TreeLSTM(nn.Module):
    """An LSTM with a highway connection, in which a node hears its parent or, `upwards`, its two children."""

    def __init__(self, inputs: int, width: int, *, upwards: bool) -> None:
        super().__init__()
        self.width, self.upwards = width, upwards
        # Input, output, candidate, highway, and one to forget each neighbour.
        gates = (5 + upwards) * width
        self.from_input = nn.Linear(inputs, gates + width)
        self.from_neighbours = nn.Linear((1 + upwards) * width, gates)
        nn.init.ones_(self.from_neighbours.bias[4 * width :])

    def forward(self, inputs: Tensor, forest: Forest, passed_on: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """(N, width) for (N, inputs). `passed_on` maps the parents' states to a term of their children's inputs."""
        neighbours = forest.children if self.upwards else forest.parents
        projected = self.from_input(inputs).float()
        states = cells = projected.new_zeros(len(inputs) + 1, self.width)
        for depth, rows in list(enumerate(forest.levels))[:: -1 if self.upwards else 1]:
            heard, own = states[neighbours[rows]].flatten(1), projected[rows]
            if passed_on:
                # The roots' term is in the bias. Zero times the rest still gives its weights a gradient.
                own = own + passed_on(heard) * (depth > 0)
            gates = (own[:, self.width :] + self.from_neighbours(heard)).unflatten(1, (-1, self.width))
            admit, emit, _, highway = gates[:, :4].sigmoid().unbind(dim=1)
            cell = admit * gates[:, 2].tanh() + (gates[:, 4:].sigmoid() * cells[neighbours[rows]]).sum(dim=1)
            state = torch.lerp(own[:, : self.width], emit * cell.tanh(), highway)
            states, cells = states.index_copy(0, rows, state), cells.index_copy(0, rows, cell)
        return states[:-1]


class BiTreeLSTM(nn.Module):
    """Half of each output comes up from the leaves, and half down from the root."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.up = TreeLSTM(inputs, width // 2, upwards=True)
        self.down = TreeLSTM(inputs, width - width // 2, upwards=False)
        self.dropout = dropout

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        states = torch.cat([self.up(inputs, forest), self.down(inputs, forest)], dim=1)
        return F.dropout(states, self.dropout, self.training)
