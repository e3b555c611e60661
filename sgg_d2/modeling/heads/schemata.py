"""Classification by Attention (Sharifzadeh, Baharlou and Tresp, AAAI 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ..geometry import box_offsets
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead
from .graph_transformer import SLOPE, GraphTransformerLayer, Update
from .message_ops import Incidence


@RELATION_HEAD_REGISTRY.register()
class SchemataHead(RelationHead):
    """Classifies by attending to one learnt schema a class, then adds those schemata back and looks again.

    The options are described at their keys in MODEL.SCENE_GRAPH.SCHEMATA.
    """

    config_node = "SCHEMATA"
    steps_trained: Tensor

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 512,
        layers: int = 4,
        attention_heads: int = 5,
        train_passes: int = 4,
        test_passes: int = 4,
        inject_objects: bool = True,
        inject_predicates: bool = True,
        scheduled_sampling: float = 0.1,
        ramp_iters: int = 10000,
        union_features: bool = False,
        object_dropout: float = 0.8,
        label_dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if min(train_passes, test_passes) < 1 or (train_passes == 1) != (test_passes == 1):
            raise InputError("SCHEMATA.TRAIN_PASSES and TEST_PASSES must both be 1 (IC alone) or both be more")
        self.train_passes, self.test_passes = train_passes, test_passes
        self.inject_objects, self.inject_predicates = inject_objects, inject_predicates
        self.scheduled_sampling, self.ramp_iters = scheduled_sampling, ramp_iters
        self.label_dropout = label_dropout
        self.reads_unions = union_features
        self.reads_labels = inject_objects and train_passes > 1
        self.register_buffer("steps_trained", torch.zeros((), dtype=torch.int64))

        self.object_encoder = _encoder(spec.feature_dim, width, object_dropout)
        self.union_encoder = _encoder(spec.feature_dim, width, object_dropout) if union_features else None
        self.offset_encoder = _encoder(8, 20, 0.1)
        self.offset_scale = nn.Parameter(torch.ones(()))
        self.geometry_encoder = _encoder(20, width, 0.1)
        self.layers = nn.ModuleList(GraphTransformerLayer(width, attention_heads) for _ in range(layers))
        self.object_schemata = nn.Linear(width, spec.num_classes + 1, bias=False)
        self.predicate_schemata = nn.Linear(width, spec.num_predicates + 1, bias=False)
        if train_passes > 1:
            self.object_assimilation = Update(width, bias=False)
            self.predicate_assimilation = Update(width, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight, gain=nn.init.calculate_gain("leaky_relu", SLOPE))

    def forward(self, graph: GraphBatch) -> HeadOutput:
        # What is missing is multiplied by zero, not skipped, so that every parameter has a gradient.
        objects = self.object_encoder(graph.object_features) * graph.has_pixels
        offsets = self.offset_encoder(box_offsets(graph.boxes, graph.pairs)) * self.offset_scale
        predicates = self.geometry_encoder(offsets) * graph.has_boxes
        if self.union_encoder is not None:
            predicates = predicates + self.union_encoder(graph.union_features)[graph.union_index] * graph.has_pixels
        if self.training and graph.has_pixels:
            self.steps_trained += 1
        return self.assimilate(objects, predicates, graph)

    def assimilate(self, objects: Tensor, predicates: Tensor, graph: GraphBatch) -> HeadOutput:
        """Run every pass on the encoded (N, width) `objects` and (E, width) `predicates`."""
        incidence = Incidence(graph.pairs, len(objects))
        labels = graph.labels
        if self.training and not graph.has_pixels:
            labels = labels.masked_fill(torch.rand_like(labels, dtype=torch.float32) < self.label_dropout, -1)
        object_messages, predicate_messages = torch.zeros_like(objects), torch.zeros_like(predicates)
        true_objects = None
        if graph.true_labels is not None:
            true_objects = F.one_hot(graph.true_labels, self.object_schemata.out_features)

        output = HeadOutput([], [])
        # With no pixels the first pass has nothing to classify, so the labels stand in for its result.
        first_pass = 0 if graph.has_pixels or not self.reads_labels else 1
        for index in range(first_pass, self.train_passes if self.training else self.test_passes):
            nodes, edges = objects, predicates
            if output.object_logits and self.inject_objects:
                object_messages = self._message(self.object_schemata, output.object_logits[-1], true_objects)
            if output.predicate_logits and self.inject_predicates:
                predicate_messages = self._message(
                    self.predicate_schemata, output.predicate_logits[-1], graph.true_predicates
                )
            if index and self.inject_objects:
                known = self.object_schemata.weight.detach()[labels]
                object_messages = torch.where(labels[:, None] >= 0, known, object_messages)
            if index:
                nodes = self.object_assimilation(objects, object_messages)
                edges = self.predicate_assimilation(predicates, predicate_messages)
            for layer in self.layers:
                nodes, edges = layer(nodes, edges, incidence)
            output.object_logits.append(self.object_schemata(nodes))
            output.predicate_logits.append(self.predicate_schemata(edges))
        return output

    @torch.no_grad()
    def _message(self, schemata: nn.Linear, logits: Tensor, truth: Tensor | None) -> Tensor:
        """The schemata weighted by attention. No gradient flows through it, as in the authors' release."""
        attention = logits.float().softmax(dim=1)
        if self.training and truth is not None:
            rate = self.scheduled_sampling * (self.steps_trained / max(self.ramp_iters, 1)).clamp(max=1)
            attention = correct_false_negatives(attention, truth, rate)
        return attention @ schemata.weight


def correct_false_negatives(attention: Tensor, truth: Tensor, rate: Tensor | float) -> Tensor:
    """Scheduled sampling: give a random `rate` of the rows that miss their true class the truth instead."""
    has_class = truth[:, :-1].sum(dim=1, keepdim=True) > 0
    missed = has_class & (truth.gather(1, attention.argmax(dim=1, keepdim=True)) == 0)
    return torch.where(missed & (torch.rand_like(attention[:, :1]) < rate), truth.to(attention.dtype), attention)


def _encoder(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(SLOPE), nn.Dropout(dropout))
