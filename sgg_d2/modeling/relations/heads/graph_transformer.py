"""Schemata's Graph Transformer: attention from edges to their two ends, and from nodes to their edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .message_ops import Incidence, weighted_ends

SLOPE = 0.2
# Rows whose hidden layer, four times their width, is held at once at test time.
_CHUNK = 1024


class Update(nn.Module):
    """y = LN(z + message), then LN(y + F(y)): how every vector in Schemata takes in a message."""

    def __init__(self, width: int, *, bias: bool = True) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width, bias=bias)
        self.contract = nn.Linear(4 * width, width, bias=bias)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, states: Tensor, messages: Tensor) -> Tensor:
        summed = states + messages
        if self.training or len(summed) <= _CHUNK or summed.device.type != "cpu" or torch.jit.is_tracing():
            return self._refine(summed)
        return torch.cat([self._refine(rows) for rows in summed.tensor_split(len(summed) // _CHUNK + 1)])

    def _refine(self, summed: Tensor) -> Tensor:
        normed = self.norm1(summed)
        hidden = F.leaky_relu_(self.expand(normed), SLOPE)
        return self.norm2(normed + F.leaky_relu_(self.contract(hidden), SLOPE))


class GraphTransformerLayer(nn.Module):
    """One layer. W1 to W4 never run on the E edges: every use of them is linear, so they move to the N nodes."""

    def __init__(self, width: int, attention_heads: int) -> None:
        super().__init__()
        self.w1, self.w2, self.w3, self.w4 = (nn.Linear(width, width) for _ in range(4))
        self.edge_attention = nn.Linear(2 * width, 1)
        self.node_attention = nn.Linear(2 * width, attention_heads)
        self.node_update = Update(width)
        self.edge_update = Update(width)

    def forward(self, nodes: Tensor, edges: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        return (
            self.node_update(nodes, self._node_messages(nodes, edges, incidence)),
            self.edge_update(edges, self._edge_messages(nodes, edges, incidence)),
        )

    def _edge_messages(self, nodes: Tensor, edges: Tensor, incidence: Incidence) -> Tensor:
        # Rows 2i and 2i + 1 are node i as a subject and as an object, the numbering of `incidence.groups`.
        values = torch.stack([self.w1(nodes), self.w2(nodes)], dim=1).flatten(0, 1)
        ends = incidence.groups.view(-1, 2)
        on_edge, on_value = self.edge_attention.weight.chunk(2, dim=1)
        logits = F.linear(edges, on_edge, self.edge_attention.bias) + F.linear(values, on_value)[ends, 0]
        return weighted_ends(values, ends, F.leaky_relu(logits, SLOPE).float().softmax(dim=1))

    def _node_messages(self, nodes: Tensor, edges: Tensor, incidence: Incidence) -> Tensor:
        on_node, on_value = self.node_attention.weight.chunk(2, dim=1)
        folded_weight = torch.cat([on_value @ self.w3.weight, on_value @ self.w4.weight])
        folded_bias = torch.cat([on_value @ self.w3.bias, on_value @ self.w4.bias])
        logits = F.linear(edges, folded_weight, folded_bias).view(-1, 2, self.node_attention.out_features)
        logits = logits + F.linear(nodes, on_node, self.node_attention.bias)[incidence.pairs]
        weights = incidence.softmax(F.leaky_relu(logits, SLOPE)).mean(dim=2)
        outgoing, incoming = incidence.sum(edges, weights).unbind(dim=1)
        # A group's weights add up to one, so its bias passes through whole, unless the group is empty.
        has_outgoing, has_incoming = (incidence.degree() > 0).chunk(2, dim=1)
        return self.w3(outgoing) * has_outgoing + self.w4(incoming) * has_incoming
