"""A head for small data: label the objects first, then read each predicate off two labels and their layout."""

from torch import nn

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .labelling import LabellingHead


@RELATION_HEAD_REGISTRY.register()
class PairMLPHead(LabellingHead):
    """One MLP for the predicates, which are the same at both steps of the labelling.

    Args:
        label_dropout: the share of labels that training hides, so that the head copes with unknown ones.
        context_weight: at test time, how much an object's neighbours count beside its appearance in choosing its label.
        union_dim: give predicates this many features of the union box. On a few hundred photographs they only overfit.
    """

    config_node = "PAIR_MLP"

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
        super().__init__(spec, width=width // 2, label_dropout=label_dropout, context_weight=context_weight)
        self.reads_unions = self.predicates_read_pixels = union_dim > 0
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
        object_logits, labels = self.label_objects(graph, geometry)
        as_subject, as_object = self.from_labels(labels).chunk(2, dim=1)
        hidden = as_subject[graph.pairs[:, 0]] + as_object[graph.pairs[:, 1]] + self.from_geometry(geometry)
        if self.reads_unions:
            hidden = hidden + self.from_union(graph.union_features)[graph.union_index] * graph.has_pixels
        hidden = self.predicate_classifier[:-1](hidden)
        predicate_logits = self.predicate_classifier[-1](hidden)
        return HeadOutput(object_logits, [predicate_logits, predicate_logits], predicate_features=hidden)
