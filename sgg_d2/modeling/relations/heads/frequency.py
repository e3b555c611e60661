"""The baseline that looks predicates up by the classes of their two ends."""

from torch import nn

from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead


@RELATION_HEAD_REGISTRY.register()
class FrequencyHead(RelationHead):
    """Classifies each object alone, and leaves the predicates wholly to the frequency bias."""

    needs_frequency_bias = True
    predicates_read_pixels = False

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        self.object_classifier = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        self.num_predicates = spec.num_predicates

    def forward(self, graph: GraphBatch) -> HeadOutput:
        object_logits = self.object_classifier(graph.object_features)
        return HeadOutput([object_logits], [object_logits.new_zeros(len(graph.pairs), self.num_predicates + 1)])
