"""A head for small data: label the objects first, then read each predicate off two labels and their layout."""

import torch
from torch import Tensor, nn

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead
from .message_ops import Incidence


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
        incidence = Incidence(pairs, len(labels))
        messages = self.to_message(self.from_neighbour(labels)[pairs[:, 1]] + self.from_geometry(geometry))
        weights = incidence.softmax(self.attention(messages)[:, None].expand(-1, 2, 1))[..., 0]
        # Only outgoing edges: an incoming one holds the object's own label.
        return self.classifier(incidence.sum(messages, weights)[:, 0])


@RELATION_HEAD_REGISTRY.register()
class PairMLPHead(RelationHead):
    """Two steps: objects by their context alone, then by their appearance as well. Both have the same predicates.

    Args:
        label_dropout: the share of labels that training hides, so that the head copes with unknown ones.
        context_weight: at test time, how much an object's neighbours count beside its appearance in choosing its label.
        union_dim: give predicates this many features of the union box. On a few hundred photographs they only overfit.
    """

    config_node = "PAIR_MLP"
    reads_labels = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 256,
        dropout: float = 0.2,
        label_dropout: float = 0.05,
        context_weight: float = 0.7,
        union_dim: int = 0,
    ) -> None:
        super().__init__()
        self.unknown = spec.num_classes
        self.label_dropout = label_dropout
        self.context_weight = context_weight
        self.reads_unions = union_dim > 0
        self.object_classifier = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        self.context = _LabelContext(spec.num_classes, width // 2)
        # The MLP's first layer is a sum of parts, so the labels' parts run on N rows and not on E.
        self.from_labels = nn.Sequential(
            nn.Embedding(spec.num_classes + 1, width // 4), nn.Linear(width // 4, 2 * width)
        )
        self.from_geometry = nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, width), nn.GELU(), nn.Linear(width, width))
        if union_dim:
            self.from_union = nn.Sequential(
                nn.Linear(spec.feature_dim, union_dim), nn.Tanh(), nn.Dropout(0.5), nn.Linear(union_dim, width)
            )
        self.predicate_classifier = nn.Sequential(
            nn.LayerNorm(width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(width, spec.num_predicates + 1),
        )

    def forward(self, graph: GraphBatch) -> HeadOutput:
        geometry = pair_geometry(graph.boxes, graph.image_sizes, graph.pairs) * graph.has_boxes
        by_appearance = self.object_classifier(graph.object_features) * graph.has_pixels
        by_context = self.context(self._labels(graph, by_appearance), geometry, graph.pairs)
        # The two learn apart. Trained together, appearance would fit the few photographs and leave context no say.
        object_logits = by_appearance if self.training else by_appearance + self.context_weight * by_context

        as_subject, as_object = self.from_labels(self._labels(graph, object_logits)).chunk(2, dim=1)
        hidden = as_subject[graph.pairs[:, 0]] + as_object[graph.pairs[:, 1]] + self.from_geometry(geometry)
        if self.reads_unions:
            hidden = hidden + self.from_union(graph.union_features)[graph.union_index] * graph.has_pixels
        hidden = self.predicate_classifier[:-1](hidden)
        predicate_logits = self.predicate_classifier[-1](hidden)
        return HeadOutput([by_context, object_logits], [predicate_logits, predicate_logits], predicate_features=hidden)

    def _labels(self, graph: GraphBatch, logits: Tensor) -> Tensor:
        """Known or guessed labels. A triplet counts only if its labels are right, so training uses the true ones."""
        if graph.true_labels is not None:
            hidden = torch.rand_like(graph.true_labels, dtype=torch.float32) < self.label_dropout
            return graph.true_labels.masked_fill(hidden, self.unknown)
        guessed = logits[:, :-1].argmax(dim=1) if graph.has_pixels else self.unknown
        return torch.where(graph.labels >= 0, graph.labels, guessed)
