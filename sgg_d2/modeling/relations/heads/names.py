"""A head that reads the names of objects and of predicates, so that one model serves any vocabulary."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .appearance import PairAppearance
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .classifiers import NameSchemata
from .independent import IndependentPredicates
from .predicate_schemata import PredicateSchemata

_RULED_OUT = -1e4
_PRODUCT_DIM = 64
# The share of pairs whose layout training hides, which teaches the prior of two names alone.
_GEOMETRY_DROPOUT = 0.03


@RELATION_HEAD_REGISTRY.register()
class NamesHead(IndependentPredicates):
    """One network maps a pair's two names, its layout and, if there is an image, its appearance to a state.

    A predicate's logit is that state's product with a schema made from the predicate's name. The head learns from
    several data sets at once, with or without images, each for the classes that it annotates.

    Args:
        text_encoder, text_dim: a Hugging Face text model, by name or folder, and the width of its states.
        name_noise: blurs the objects' names in training, which teaches what the names near them mean.
        label_dropout: the share of names that training hides in photographs, so that the network looks.
        feature_dropout: of the appearance.
        pixel_weight: a prediction mixes the states with and without the appearance; this is the share with it.
        affinity_bonus: an untrained predicate has no evidence of its own, and would always lose to a common one. As
            far as it is unlike the trained ones, its logit gains this times its name's likeness to the object's.
    """

    config_node = "NAMES"
    reads_labels = reads_predicate_names = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        text_dim: int = 384,
        width: int = 320,
        dropout: float = 0.15,
        name_noise: float = 0.3,
        label_dropout: float = 0.2,
        feature_dropout: float = 0.4,
        pixel_weight: float = 0.6,
        affinity_bonus: float = 20.0,
    ) -> None:
        super().__init__()
        self.label_dropout, self.pixel_weight = label_dropout, pixel_weight
        self.affinity_bonus = affinity_bonus
        self.objects = NameSchemata(
            encoder=text_encoder, text_dim=text_dim, num_classes=spec.num_classes, width=width, noise=name_noise
        )
        self.predicates = PredicateSchemata(
            encoder=text_encoder, text_dim=text_dim, num_predicates=spec.num_predicates, width=width
        )
        self.to_name = nn.Linear(spec.feature_dim, text_dim)
        # The first layer is a sum of parts, so the objects' parts run on N rows and not on E.
        self.from_names = nn.Sequential(nn.GELU(), nn.Linear(width, 2 * (width + _PRODUCT_DIM)))
        self.from_product = nn.Linear(_PRODUCT_DIM, width)
        self.from_geometry = nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width))
            for _ in range(2)
        )
        self.to_state = nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Dropout(dropout))
        self.to_unrelated = nn.Linear(width, 1)
        self.reads_feature_maps = self.predicates_read_pixels = bool(spec.feature_shapes) and pixel_weight > 0
        if spec.feature_shapes:
            self.appearance = PairAppearance(spec.feature_shapes)
            self.from_objects, self.from_contacts = (
                nn.Sequential(
                    nn.Dropout(feature_dropout), nn.Linear(self.appearance.channels, ends * width, bias=False)
                )
                for ends in (2, 1)
            )
            for layer in (self.from_objects, self.from_contacts):
                layer.requires_grad_(self.reads_feature_maps)

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> bool:
        self.objects.name_classes(trained, extra)
        return True

    def name_predicates(self, trained: Sequence[str], extra: Sequence[str]) -> None:
        self.predicates.name_classes(trained, extra)

    def forward(self, graph: GraphBatch) -> HeadOutput:
        object_logits = self._object_logits(graph)
        labels = self._labels(graph, object_logits)
        first = self._from_names_and_layout(graph, labels)
        if not graph.feature_maps:
            states = self._states(first)
        elif self.training:
            states = self._states(first + self._from_appearance(graph))
        else:
            states = self._states(first).lerp(self._states(first + self._from_appearance(graph)), self.pixel_weight)
        logits = self.predicates(states)
        if graph.annotated_predicates is not None:
            logits = logits.masked_fill(~graph.annotated_predicates, _RULED_OUT)
        if not self.training and len(self.predicates.extra_embeddings):
            logits = logits + F.pad(self._bonus(labels)[graph.pairs[:, 1]], (len(self.predicates.embeddings), 0))
        logits = torch.cat([logits, self.to_unrelated(states).float()], dim=1)
        return HeadOutput([object_logits], [logits], predicate_features=states)

    def _object_logits(self, graph: GraphBatch) -> Tensor:
        logits = F.linear(self.to_name(graph.object_features), self.objects.embeddings).float() * graph.has_pixels
        if graph.annotated_classes is not None:
            logits = logits.masked_fill(~graph.annotated_classes, _RULED_OUT)
        # Only nodes that are raw proposals can be background.
        return F.pad(logits, (0, 1))

    def _labels(self, graph: GraphBatch, object_logits: Tensor) -> Tensor:
        """(N,) known or guessed labels, or -1. A triplet counts only with the right ones, so training uses those."""
        if graph.true_labels is not None:
            rate = self.label_dropout if graph.feature_maps else self.label_dropout / 8
            is_hidden = torch.rand_like(graph.true_labels, dtype=torch.float32) < rate
            return graph.true_labels.masked_fill(is_hidden | (graph.true_labels == len(self.objects.embeddings)), -1)
        return torch.where(graph.labels >= 0, graph.labels, object_logits[:, :-1].argmax(1) if graph.has_pixels else -1)

    def _from_names_and_layout(self, graph: GraphBatch, labels: Tensor) -> Tensor:
        names = torch.where(labels[:, None] >= 0, self.objects.lookup(labels.clamp(min=0)), self.objects.background)
        as_subject, as_object = self.from_names(names).chunk(2, dim=1)
        subjects, objects = as_subject[graph.pairs[:, 0]], as_object[graph.pairs[:, 1]]
        geometry = pair_geometry(graph.boxes, graph.image_sizes, graph.pairs) * graph.has_boxes
        if self.training:
            geometry = geometry * (torch.rand_like(geometry[:, :1]) >= _GEOMETRY_DROPOUT)
        product = self.from_product(subjects[:, :_PRODUCT_DIM] * objects[:, :_PRODUCT_DIM])
        return (subjects + objects)[:, _PRODUCT_DIM:] + product + self.from_geometry(geometry)

    def _from_appearance(self, graph: GraphBatch) -> Tensor:
        objects, contacts = self.appearance(graph)
        as_subject, as_object = self.from_objects(objects).chunk(2, dim=1)
        return as_subject[graph.pairs[:, 0]] + as_object[graph.pairs[:, 1]] + self.from_contacts(contacts)

    def _states(self, states: Tensor) -> Tensor:
        for layer in self.layers:
            states = states + layer(states)
        return self.to_state(states)

    def _bonus(self, labels: Tensor) -> Tensor:
        """(N, extra predicates) for the pairs that have each node as their object."""
        affinity = (self.objects.all_embeddings[labels] @ self.predicates.extra_embeddings.T) * (labels[:, None] >= 0)
        return self.predicates.novelty() * self.affinity_bonus * affinity.float()
