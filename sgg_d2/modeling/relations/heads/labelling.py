"""What the heads for small data share: they label the objects first, and then relate the labels."""

import torch
from torch import Tensor, nn

from ..geometry import PAIR_GEOMETRY_DIM
from .base import GraphBatch, HeadSpec, RelationHead
from .message_ops import incidence_of


class _LabelContext(nn.Module):
    """Guesses each object's class from the others' labels and where they stand. It needs no pixels to learn."""

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.from_neighbour = nn.Embedding(num_classes + 1, width)
        self.from_geometry = nn.Linear(PAIR_GEOMETRY_DIM, width)
        self.to_message = nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.attention = nn.Linear(width, 1)
        self.classifier = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.2), nn.Linear(width, num_classes + 1))

    def forward(self, labels: Tensor, geometry: Tensor, pairs: Tensor) -> Tensor:
        incidence = incidence_of(pairs, labels)
        messages = self.to_message(self.from_neighbour(labels)[pairs[:, 1]] + self.from_geometry(geometry))
        weights = incidence.softmax(self.attention(messages)[:, None].expand(-1, 2, 1))[..., 0]
        # Only outgoing edges: an incoming one holds the object's own label.
        return self.classifier(incidence.sum(messages, weights)[:, 0])


class LabellingHead(RelationHead):
    """Labels objects in two steps: by their context alone, then by their appearance as well."""

    reads_labels = True

    def __init__(self, spec: HeadSpec, *, width: int, label_dropout: float, context_weight: float) -> None:
        super().__init__()
        self.unknown = spec.num_classes
        self.label_dropout = label_dropout
        self.context_weight = context_weight
        self.object_classifier = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        self.context = _LabelContext(spec.num_classes, width)

    def label_objects(self, graph: GraphBatch, geometry: Tensor) -> tuple[list[Tensor], Tensor]:
        """Both steps' (N, C + 1) logits, and the (N,) labels to relate. `geometry` is each pair's.

        At test time, an object whose label is given has logits of zero.
        """
        if not self.training and len(graph.labels) and (graph.labels >= 0).all():
            return [geometry.new_zeros(graph.labels.shape[0], self.unknown + 1)] * 2, graph.labels
        by_appearance = self.object_classifier(graph.object_features) * graph.has_pixels
        by_context = self.context(self._labels(graph, by_appearance), geometry, graph.pairs)
        # The two learn apart. Trained together, appearance would fit the few photographs and leave context no say.
        if self.training:
            return [by_context, by_appearance], self._labels(graph, by_appearance)
        logits, is_open = by_appearance + self.context_weight * by_context, graph.labels[:, None] < 0
        return [by_context * is_open, logits * is_open], self._labels(graph, logits)

    def _labels(self, graph: GraphBatch, logits: Tensor) -> Tensor:
        """Known or guessed labels. A triplet counts only if its labels are right, so training uses the true ones."""
        if graph.true_labels is not None:
            hidden = torch.rand_like(graph.true_labels, dtype=torch.float32) < self.label_dropout
            return graph.true_labels.masked_fill(hidden, self.unknown)
        guessed = logits[:, :-1].argmax(dim=1) if graph.has_pixels else self.unknown
        return torch.where(graph.labels >= 0, graph.labels, guessed)
