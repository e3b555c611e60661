"""The Transformer head of Scene-Graph-Benchmark (Tang, 2020): Neural Motifs with self-attention for its LSTMs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....errors import InputError
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .two_stage import TwoStageHead, from_both_ends


@RELATION_HEAD_REGISTRY.register()
class TransformerHead(TwoStageHead):
    """An image's objects attend to each other: once for labels, and again, with labels, for edges.

    Args:
        object_layers, edge_layers: encoder layers in the object context and in the edge context.
    """

    config_node = "TRANSFORMER"
    needs_frequency_bias = True
    # A trace of PyTorch's attention keeps the number of objects that it was made with.
    is_traceable = False

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 512,
        label_dim: int = 200,
        object_layers: int = 4,
        edge_layers: int = 2,
        attention_heads: int = 8,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(spec, label_dim=label_dim)
        if width % attention_heads:
            raise InputError(f"TRANSFORMER.WIDTH {width} must be a multiple of ATTENTION_HEADS {attention_heads}")
        self.to_object_context = nn.Linear(self.input_dim, width)
        self.object_context = _Context(width, object_layers, attention_heads, dropout)
        self.object_classifier = nn.Linear(width, spec.num_classes + 1)
        self.to_edge_context = nn.Linear(spec.feature_dim + width + label_dim, width)
        self.edge_context = _Context(width, edge_layers, attention_heads, dropout)
        self.to_ends = nn.Linear(width, 2 * width)
        self.union_gate = nn.Linear(2 * width, spec.feature_dim)
        self.predicate_classifier = nn.Linear(spec.feature_dim, spec.num_predicates + 1)
        self.context_classifier = nn.Linear(2 * width, spec.num_predicates + 1)

    def forward(self, graph: GraphBatch) -> HeadOutput:
        guess, losses = self.guess(graph)
        objects = self.object_context(self.to_object_context(self.object_inputs(graph, guess)), graph.image_index)
        object_logits = self.object_classifier(objects)

        inputs = torch.cat([graph.object_features, objects, self.embedded_labels(graph, object_logits)], dim=1)
        ends = self.to_ends(self.edge_context(self.to_edge_context(inputs), graph.image_index))
        edges = from_both_ends(self.union_gate, ends, graph.pairs) * self.unions(graph)
        logits = self.predicate_classifier(edges) + from_both_ends(self.context_classifier, ends, graph.pairs)
        return HeadOutput([object_logits], [logits], losses=losses, object_features=objects, predicate_features=edges)


class _Context(nn.ModuleList):
    """A Transformer encoder over all of a batch's objects, each attending only to those of its own image."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__(nn.TransformerEncoderLayer(width, heads, 4 * width, dropout) for _ in range(layers))

    def forward(self, objects: Tensor, image_index: Tensor) -> Tensor:
        # Attention refuses an empty sequence, so there is always one more row, in an image of its own.
        objects, image_index = F.pad(objects, (0, 0, 0, 1)), F.pad(image_index, (0, 1), value=-1)
        for layer in self:
            objects = layer(objects, src_mask=image_index[:, None] != image_index)
        return objects[:-1]
