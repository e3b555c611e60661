"""A head for small data: label the objects first, then read each predicate off labels, layout and looks."""

import torch
from torch import Tensor, nn

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead


@RELATION_HEAD_REGISTRY.register()
class PairMLPHead(RelationHead):
    """An MLP on each pair. Its first layer is a sum of parts, so the objects' parts run on N rows.

    The options are described at their keys in MODEL.SCENE_GRAPH.PAIR_MLP.
    """

    config_node = "PAIR_MLP"
    reads_labels = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 256,
        label_dim: int = 64,
        dropout: float = 0.3,
        label_dropout: float = 0.1,
        appearance_dropout: float = 0.5,
        union_features: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes = spec.num_classes
        self.label_dropout = label_dropout
        self.appearance_dropout = appearance_dropout
        self.reads_unions = union_features
        self.object_classifier = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        # The last row stands for background and for unknown labels.
        self.label_embedding = nn.Embedding(spec.num_classes + 1, label_dim)
        self.from_labels = nn.Linear(label_dim, 2 * width)
        self.from_objects = nn.Linear(spec.feature_dim, 2 * width, bias=False)
        self.from_union = nn.Linear(spec.feature_dim, width, bias=False) if union_features else None
        for layer in filter(None, (self.from_objects, self.from_union)):
            nn.init.zeros_(layer.weight)  # Looks overfit soonest, so they start with no say.
        self.from_geometry = nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, width), nn.GELU(), nn.Linear(width, width))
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
        object_logits = self.object_classifier(graph.object_features)
        # A triplet counts only if its labels are right, so predicates are learnt on the true labels.
        guessed = object_logits[:, :-1].argmax(dim=1) if graph.has_pixels else self.num_classes
        labels = torch.where(graph.labels >= 0, graph.labels, guessed)
        if graph.true_labels is not None:
            labels = graph.true_labels.masked_fill(~self._survives(labels, self.label_dropout), self.num_classes)

        # Whole images lose their looks in training, so labels and layout learn to work alone too.
        seen = self._survives(graph.image_index, self.appearance_dropout)[graph.image_index, None] * graph.has_pixels
        ends = self.from_labels(self.label_embedding(labels)) + self.from_objects(graph.object_features) * seen
        as_subject, as_object = ends.chunk(2, dim=1)
        subjects, objects = graph.pairs.T
        geometry = self.from_geometry(pair_geometry(graph.boxes, graph.image_sizes, graph.pairs))
        hidden = as_subject[subjects] + as_object[objects] + geometry * graph.has_boxes
        if self.from_union is not None:
            hidden = hidden + self.from_union(graph.union_features)[graph.union_index] * seen[subjects]
        # With no pixels there is nothing to learn of objects.
        return HeadOutput([object_logits * graph.has_pixels], [self.predicate_classifier(hidden)])

    def _survives(self, like: Tensor, dropout: float) -> Tensor:
        return torch.rand_like(like, dtype=torch.float32) >= dropout * self.training
