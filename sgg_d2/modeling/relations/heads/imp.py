"""Iterative Message Passing (Xu, Zhu, Choy and Fei-Fei, CVPR 2017). Equation numbers are the paper's."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....errors import InputError
from ...trained_switch import TrainedSwitch
from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead
from .centring import Centring
from .message_ops import Incidence, incidence_of, weighted_ends


@RELATION_HEAD_REGISTRY.register()
class IMPHead(RelationHead):
    """A GRU on the nodes and one on the edges, each fed by messages pooled from the other's states.

    Args:
        iterations: rounds of message passing. 0 is the paper's baseline: no GRU, classifiers on the pooled features.
        pooling: "learnt", "average" or "max".
        normalize: centre the pooled features, standardise what enters and leaves the GRUs, and give a node the mean
            of its gated edges, not their sum. Trained weights keep the value that they were trained with.
        geometry, labels: add box geometry to the edges' inputs, and known labels to the nodes'.
    """

    config_node = "IMP"
    reads_unions = True
    leading_rows: ClassVar = {"label_embedding.weight": 1}

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 512,
        iterations: int = 2,
        pooling: str = "learnt",
        normalize: bool = True,
        geometry: bool = False,
        labels: bool = False,
    ) -> None:
        super().__init__()
        if pooling not in ("learnt", "average", "max"):
            raise InputError(f"IMP.POOLING must be 'learnt', 'average' or 'max', not {pooling!r}")
        self.iterations = iterations
        self.pooling = pooling
        self.normalize = TrainedSwitch("IMP.NORMALIZE", normalize)
        self.reads_labels = labels
        if iterations:
            self.object_centring, self.union_centring = Centring(spec.feature_dim), Centring(spec.feature_dim)
            self.object_projection = nn.Linear(spec.feature_dim, width)
            self.union_projection = nn.Linear(spec.feature_dim, width)
            self.node_gru = nn.GRUCell(width, width)
            self.edge_gru = nn.GRUCell(width, width)
            if pooling == "learnt":
                self.w1, self.w2, self.v1, self.v2 = (nn.Linear(2 * width, 1) for _ in range(4))
        else:
            width = spec.feature_dim
        # Row 0 stands for an unknown label and stays zero.
        self.label_embedding = nn.Embedding(spec.num_classes + 1, width, padding_idx=0) if labels else None
        self.geometry_encoder = (
            nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, width), nn.ReLU(), nn.Linear(width, width)) if geometry else None
        )
        self.object_classifier = nn.Linear(width, spec.num_classes + 1)
        self.predicate_classifier = nn.Linear(width, spec.num_predicates + 1)
        self.box_regressor = nn.Linear(width, 4 * spec.num_classes) if spec.regress_boxes else None
        if self.box_regressor is not None:
            nn.init.normal_(self.box_regressor.weight, std=0.001)
            nn.init.zeros_(self.box_regressor.bias)

    def forward(self, graph: GraphBatch) -> HeadOutput:
        nodes, edges = graph.object_features, graph.union_features
        if self.iterations and self.normalize and graph.has_pixels:
            nodes, edges = self.object_centring(nodes), self.union_centring(edges)
        # Edges that share a union box share a row, until geometry or a message tells them apart.
        rows: Tensor | slice = graph.union_index
        if self.iterations:
            nodes, edges = self.object_projection(nodes), self.union_projection(edges).relu()
        if self.label_embedding is not None:
            nodes = nodes + self.label_embedding(graph.labels + 1)
        if self.geometry_encoder is not None:
            geometry = self.geometry_encoder(pair_geometry(graph.boxes, graph.image_sizes, graph.pairs))
            edges, rows = edges[rows] + geometry * graph.has_boxes, slice(None)
        if self.iterations:
            nodes = _first_state(self.node_gru, self._standardized(nodes))
            edges = _first_state(self.edge_gru, self._standardized(edges))
        incidence = incidence_of(graph.pairs, nodes)
        for _ in range(self.iterations):
            nodes, edges = self._iterate(nodes, edges, rows, incidence)
            rows = slice(None)
        if self.iterations:
            nodes, edges = self._standardized(nodes), self._standardized(edges)
        return HeadOutput(
            [self.object_classifier(nodes)],
            [self.predicate_classifier(edges)[rows]],
            None if self.box_regressor is None else self.box_regressor(nodes),
            object_features=nodes,
            predicate_features=None if self.training else edges[rows],
        )

    def _standardized(self, vectors: Tensor) -> Tensor:
        """Unscaled, inputs grow until the GRUs saturate, and their outputs are too small for the classifiers."""
        return F.layer_norm(vectors, [int(vectors.shape[1])]) if self.normalize else vectors

    def _iterate(
        self, nodes: Tensor, edges: Tensor, rows: Tensor | slice, incidence: Incidence
    ) -> tuple[Tensor, Tensor]:
        """One round, in which both messages read the previous states. Pair e's state is `edges[rows][e]`."""
        gru, pairs = self.edge_gru, incidence.pairs
        from_state = F.linear(edges, gru.weight_hh, gru.bias_hh)[rows]
        edges = edges[rows]
        if self.pooling == "max":
            node_messages = torch.zeros_like(nodes)
            for ends in pairs.T:
                node_messages = node_messages.scatter_reduce(0, ends[:, None].expand_as(edges), edges, "amax")
            from_message = F.linear(nodes[pairs].amax(dim=1), gru.weight_ih, gru.bias_ih)
        else:
            to_edge, to_node = self._message_weights(nodes, edges, incidence)
            node_messages = incidence.sum(edges, to_node).sum(dim=1)
            # Equation 4 is linear in the nodes, so the GRU's input projection runs on N rows, not E.
            projected = F.linear(nodes, gru.weight_ih)
            from_message = weighted_ends(projected, pairs, to_edge) + gru.bias_ih.to(projected.dtype)
        node_input = F.linear(node_messages, self.node_gru.weight_ih, self.node_gru.bias_ih)
        node_state = F.linear(nodes, self.node_gru.weight_hh, self.node_gru.bias_hh)
        return _gru_update(node_input, node_state, nodes), _gru_update(from_message, from_state, edges)

    def _message_weights(self, nodes: Tensor, edges: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        """(E, 2) the weight of each end in its edge's message, and (E, 2) of the edge in each end's."""
        pairs = incidence.pairs
        if self.pooling == "average":
            degree = incidence.degree().sum(dim=1).float()[pairs]
            # The authors' mean takes in one zero vector beside a node's edges.
            return torch.full_like(degree, 0.5), 1 / (degree + 1)
        gates = (self.w1, self.w2, self.v1, self.v2)
        on_node, on_edge = torch.cat([gate.weight for gate in gates]).chunk(2, dim=1)
        node_terms = F.linear(nodes, on_node, torch.cat([gate.bias for gate in gates]))
        weights = torch.sigmoid(node_terms.gather(0, pairs.repeat(1, 2)) + F.linear(edges, on_edge))
        to_edge, to_node = weights.chunk(2, dim=1)
        if self.normalize:
            # Training samples a few edges a node, and testing has a hundred: a sum would change its scale.
            to_node = to_node / incidence.degree().gather(0, pairs)
        return to_edge, to_node

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.normalize.follow(state_dict, f"{prefix}normalize", has_weights=f"{prefix}node_gru.weight_hh" in state_dict)
        for key, value in self.state_dict(prefix=prefix).items() if not self.normalize else ():
            if "_centring." in key:
                state_dict.setdefault(key, value)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _first_state(gru: nn.GRUCell, inputs: Tensor) -> Tensor:
    """`gru(inputs, 0)`, without multiplying by the zero state."""
    from_input = F.linear(inputs, gru.weight_ih, gru.bias_ih)
    return _gru_update(from_input, gru.bias_hh.to(from_input.dtype), from_input.new_zeros(()))


def _gru_update(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    """`nn.GRUCell`'s step, given its two projections."""
    input_reset, input_update, input_new = from_input.chunk(3, dim=-1)
    state_reset, state_update, state_new = from_state.chunk(3, dim=-1)
    reset = (input_reset + state_reset).sigmoid_()
    update = (input_update + state_update).sigmoid_()
    new = torch.addcmul(input_new, reset, state_new).tanh_()
    return torch.lerp(new, state.to(new.dtype), update.to(new.dtype))
