"""Classification by Attention (Sharifzadeh, Baharlou and Tresp, AAAI 2021)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from ....errors import InputError
from ..geometry import PAIR_GEOMETRY_DIM, box_offsets, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, RelationHead
from .classifiers import NameSchemata
from .graph_transformer import SLOPE, GraphTransformerLayer, Update
from .message_ops import incidence_of


@RELATION_HEAD_REGISTRY.register()
class SchemataHead(RelationHead):
    """Classifies by attending to one learnt schema a class, then adds those schemata back and looks again.

    Args:
        train_passes, test_passes: through the Graph Transformer. The first is IC; each later one is an assimilation.
        inject_objects, inject_predicates: which schemata an assimilation adds to the features.
        scheduled_sampling: the greatest share of false negatives replaced by their true class.
        ramp_iters: the steps after which that share is reached.
        union_features: add union-box features to the edges' geometry.
        label_dropout: the share of labels hidden in graphs with no image, for the head to infer from their neighbours.
        full_geometry: give the edges overlaps and positions too, not only the paper's eight offsets.
        text_encoder: make the object schemata from this Hugging Face model's `text_dim`-wide embeddings of the class
            names. The head then reads names that it never trained on.
        text_noise: in training, noise of this length blurs each name.
    """

    config_node = "SCHEMATA"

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
        full_geometry: bool = False,
        text_encoder: str = "",
        text_dim: int = 384,
        text_noise: float = 0.5,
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

        self.object_encoder = _encoder(spec.feature_dim, width, object_dropout)
        self.union_encoder = _encoder(spec.feature_dim, width, object_dropout) if union_features else None
        self.full_geometry = full_geometry
        geometry_dim, hidden_dim = (PAIR_GEOMETRY_DIM, width) if full_geometry else (8, 20)
        self.offset_encoder = _encoder(geometry_dim, hidden_dim, 0.1)
        self.offset_scale = nn.Parameter(torch.ones(()))
        self.geometry_encoder = _encoder(hidden_dim, width, 0.1)
        self.layers = nn.ModuleList(GraphTransformerLayer(width, attention_heads) for _ in range(layers))
        self.object_schemata: nn.Linear | NameSchemata = (
            NameSchemata(
                encoder=text_encoder, text_dim=text_dim, num_classes=spec.num_classes, width=width, noise=text_noise
            )
            if text_encoder
            else nn.Linear(width, spec.num_classes + 1, bias=False)
        )
        self.predicate_schemata = nn.Linear(width, spec.num_predicates + 1, bias=False)
        if train_passes > 1:
            self.object_assimilation = Update(width, bias=False)
            self.predicate_assimilation = Update(width, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight, gain=nn.init.calculate_gain("leaky_relu", SLOPE))

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> bool:
        if isinstance(self.object_schemata, NameSchemata):
            self.object_schemata.name_classes(trained, extra)
            return True
        return False

    def forward(self, graph: GraphBatch) -> HeadOutput:
        # What is missing is multiplied by zero, not skipped, so that every parameter has a gradient.
        objects = self.object_encoder(graph.object_features) * graph.has_pixels
        geometry = (
            pair_geometry(graph.boxes, graph.image_sizes, graph.pairs)
            if self.full_geometry
            else box_offsets(graph.boxes, graph.pairs)
        )
        predicates = self.geometry_encoder(self.offset_encoder(geometry) * self.offset_scale) * graph.has_boxes
        if self.union_encoder is not None:
            predicates = predicates + self.union_encoder(graph.union_features)[graph.union_index] * graph.has_pixels
        return self.assimilate(objects, predicates, graph)

    def assimilate(self, objects: Tensor, predicates: Tensor, graph: GraphBatch) -> HeadOutput:
        """Run every pass on the encoded (N, width) `objects` and (E, width) `predicates`."""
        incidence = incidence_of(graph.pairs, objects)
        labels = graph.labels
        if self.training and not graph.has_pixels:
            labels = labels.masked_fill(torch.rand_like(labels, dtype=torch.float32) < self.label_dropout, -1)
        object_messages, predicate_messages = torch.zeros_like(objects), torch.zeros_like(predicates)
        schemata = self.object_schemata
        known = schemata.lookup(labels) if isinstance(schemata, NameSchemata) else schemata.weight.detach()[labels]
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
                object_messages = torch.where(labels[:, None] >= 0, known, object_messages)
            if index:
                nodes = self.object_assimilation(objects, object_messages)
                edges = self.predicate_assimilation(predicates, predicate_messages)
            for layer in self.layers:
                nodes, edges = layer(nodes, edges, incidence)
            output.object_logits.append(self.object_schemata(nodes))
            output.predicate_logits.append(self.predicate_schemata(edges))
        return replace(output, object_features=nodes, predicate_features=edges)

    @torch.no_grad()
    def _message(self, schemata: nn.Linear | NameSchemata, logits: Tensor, truth: Tensor | None) -> Tensor:
        """The schemata weighted by attention. No gradient flows through it, as in the authors' release."""
        attention = logits.float().softmax(dim=1)
        if self.training and truth is not None:
            rate = self.scheduled_sampling * min((get_event_storage().iter + 1) / max(self.ramp_iters, 1), 1)
            attention = correct_false_negatives(attention, truth, rate)
        return attention @ schemata.weight


def correct_false_negatives(attention: Tensor, truth: Tensor, rate: float) -> Tensor:
    """Scheduled sampling: give a random `rate` of the rows that miss their true class the truth instead."""
    has_class = truth[:, :-1].sum(dim=1, keepdim=True) > 0
    missed = has_class & (truth.gather(1, attention.argmax(dim=1, keepdim=True)) == 0)
    truth = F.normalize(truth.to(attention.dtype), p=1)  # Its weights are the loss's.
    return torch.where(missed & (torch.rand_like(attention[:, :1]) < rate), truth, attention)


def _encoder(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(SLOPE), nn.Dropout(dropout))
