"""Neural Motifs (Zellers, Yatskar, Thomson and Choi, CVPR 2018)."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_sequence

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead


@RELATION_HEAD_REGISTRY.register()
class MotifsHead(RelationHead):
    """LSTMs read each image's objects from left to right: once for labels, and again, with labels, for edges.

    Args:
        object_layers, edge_layers: bidirectional LSTM layers in the object context and in the edge context.
    """

    config_node = "MOTIFS"
    reads_unions = True
    reads_labels = True
    needs_frequency_bias = True
    is_traceable = False
    leading_rows: ClassVar = {"label_embedding.weight": 1}

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 512,
        label_dim: int = 200,
        object_layers: int = 2,
        edge_layers: int = 4,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        inputs = spec.feature_dim + label_dim + 4
        # Stands in for the detector's class scores, which the paper embeds.
        self.first_guess = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        self.guess_embedding = nn.Linear(spec.num_classes + 1, label_dim, bias=False)
        self.object_context = nn.LSTM(inputs, width, object_layers, bidirectional=True)
        # Row 0 starts an image's sequence; class c is row c + 1.
        self.label_embedding = nn.Embedding(spec.num_classes + 2, label_dim)
        self.decoder = nn.LSTMCell(2 * width + label_dim, width)
        self.object_classifier = nn.Linear(width, spec.num_classes + 1)
        self.edge_context = nn.LSTM(2 * width + label_dim, width, edge_layers, bidirectional=True)
        self.to_ends = nn.Linear(2 * width, 2 * spec.feature_dim)
        nn.init.ones_(self.to_ends.bias)  # The three-way product then starts as the union's features.
        self.geometry_encoder = nn.Linear(PAIR_GEOMETRY_DIM, spec.feature_dim)
        self.predicate_classifier = nn.Linear(spec.feature_dim, spec.num_predicates + 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, graph: GraphBatch) -> HeadOutput:
        order = _ObjectOrder(graph)
        guess = self.first_guess(graph.object_features)
        positions = graph.boxes / graph.image_sizes.flip(1).repeat(1, 2)
        inputs = torch.cat([graph.object_features, self.guess_embedding(guess.softmax(dim=1)), positions], dim=1)
        context = self.dropout(order.run(self.object_context, inputs))
        object_logits, labels = self._decode(context, guess, graph, order)

        context = order.run(self.edge_context, torch.cat([context, self.label_embedding(labels + 1)], dim=1))
        as_subject, as_object = self.to_ends(self.dropout(context)).chunk(2, dim=1)
        geometry = self.geometry_encoder(pair_geometry(graph.boxes, graph.image_sizes, graph.pairs))
        unions = graph.union_features[graph.union_index] + geometry * graph.has_boxes
        edges = as_subject[graph.pairs[:, 0]] * as_object[graph.pairs[:, 1]] * unions
        return HeadOutput(
            [object_logits], [self.predicate_classifier(edges)], object_features=context, predicate_features=edges
        )

    def _decode(
        self, context: Tensor, guess: Tensor, graph: GraphBatch, order: "_ObjectOrder"
    ) -> tuple[Tensor, Tensor]:
        """Label the objects one after another, each knowing the label before it, which in training is the true one."""
        known = graph.labels if graph.true_labels is None else graph.true_labels
        steps = order.rows.split(order.batch_sizes.tolist() or [0])
        previous = known.new_full((len(steps[0]),), -1)
        state, logits, labels = None, [], []
        for rows in steps:
            inputs = torch.cat([context[rows], self.label_embedding(previous[: len(rows)] + 1)], dim=1)
            state = self.decoder(inputs, state and (state[0][: len(rows)], state[1][: len(rows)]))
            logits.append(guess[rows] + self.object_classifier(self.dropout(state[0])))
            previous = torch.where(known[rows] >= 0, known[rows], logits[-1][:, :-1].argmax(dim=1))
            labels.append(previous)
        return torch.cat(logits)[order.inverse], torch.cat(labels)[order.inverse]


class _ObjectOrder:
    """Each image's objects from left to right, interleaved as in a `PackedSequence`."""

    def __init__(self, graph: GraphBatch) -> None:
        by_x = (graph.boxes[:, 0] + graph.boxes[:, 2]).argsort(stable=True)
        self.rows = by_x[graph.image_index[by_x].argsort(stable=True)]
        self.batch_sizes = torch.zeros(0, dtype=torch.int64, device="cpu")
        if lengths := graph.image_index.unique_consecutive(return_counts=True)[1].tolist():
            padded = pad_sequence(list(self.rows.split(lengths)))
            # Packing needs its lengths on the CPU, whatever the default device.
            packed = pack_padded_sequence(padded, torch.tensor(lengths, device="cpu"), enforce_sorted=False)
            self.rows, self.batch_sizes = packed.data, packed.batch_sizes
        self.inverse = self.rows.argsort()

    # A CPU with no bf16 has no LSTM in it.
    @torch.autocast("cpu", enabled=False)
    def run(self, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
        if not len(inputs):
            # An LSTM refuses an empty sequence, and its weights still need a gradient.
            return lstm(inputs.sum(dim=0, keepdim=True).float())[0][:0]
        return lstm(PackedSequence(inputs[self.rows].float(), self.batch_sizes))[0].data[self.inverse]
