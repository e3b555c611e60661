"""What a relation head is given and what it returns.

Symbols: N objects and E pairs in the whole batch, U distinct union boxes, D feature channels,
C object classes, P predicates. Background is the last class of both kinds.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ....errors import InputError

RELATION_HEAD_REGISTRY = Registry("RELATION_HEAD")


@dataclass(frozen=True, kw_only=True)
class HeadSpec:
    """The sizes that a head is built for.

    Attributes:
        feature_shapes: the channels and stride of each of the backbone's maps.
        regress_boxes: set when the nodes are raw proposals.
    """

    num_classes: int
    num_predicates: int
    feature_dim: int
    feature_shapes: dict[str, ShapeSpec] = field(default_factory=dict)
    regress_boxes: bool = False


@dataclass(frozen=True, kw_only=True)
class GraphBatch:
    """Several images' graphs as one graph with no edge between images.

    Attributes:
        object_features: (N, D). Zeros unless `has_pixels`.
        pairs: (E, 2) subject and object, as rows of the whole batch.
        boxes: (N, 4) x0, y0, x1, y1 in input pixels. Placeholders unless `has_boxes`.
        image_index: (N,) ascending.
        image_sizes: (N, 2) the height and width of each object's image.
        labels: (N,) the classes that the task gives away; -1 where it doesn't.
        union_features: (U, D), for a head that `reads_unions`. Project these before indexing them.
        union_index: (E,) each pair's row in `union_features`.
        feature_maps: the backbone's (B, C, H, W) maps, for a head that `reads_feature_maps`. Empty unless `has_pixels`.
        true_labels: (N,) in training only, for teacher forcing.
        true_predicates: (E, P + 1) distributions, in training only; zeros for a pair with no loss.
            A relation that is only implied by its reverse sums to INVERSE_WEIGHT. REWEIGHTING scales them too.
        folds: (N,) in training only, the part of the photographs that each object's is in, from 0 to 4.
        annotated_classes, annotated_predicates: (N, C) and (E, P) masks of the names that each row's data set has,
            in training on data sets with different vocabularies, for a head that `reads_predicate_names`.
    """

    object_features: Tensor
    pairs: Tensor
    boxes: Tensor
    image_index: Tensor
    image_sizes: Tensor
    labels: Tensor
    union_features: Tensor
    union_index: Tensor
    feature_maps: dict[str, Tensor] = field(default_factory=dict)
    has_pixels: bool = True
    has_boxes: bool = True
    true_labels: Tensor | None = None
    true_predicates: Tensor | None = None
    folds: Tensor | None = None
    annotated_classes: Tensor | None = None
    annotated_predicates: Tensor | None = None


@dataclass(frozen=True)
class HeadOutput:
    """Logits for each refinement step. Every step is trained, and the last one is the prediction.

    Attributes:
        object_logits: (N, C + 1) a step.
        predicate_logits: (E, P + 1) a step.
        box_deltas: (N, 4C), from a head that refines proposals.
        losses: the head's own, logged under their names. "loss_predicate" and "loss_object" replace the usual ones.
        object_features, predicate_features: (N, any) and (E, any), what the last step's classifiers read.
    """

    object_logits: list[Tensor]
    predicate_logits: list[Tensor]
    box_deltas: Tensor | None = None
    losses: dict[str, Tensor] = field(default_factory=dict)
    object_features: Tensor | None = None
    predicate_features: Tensor | None = None

    def final_features(self, graph: GraphBatch) -> tuple[Tensor, Tensor]:
        """A vector for each object and pair. For a head that names none: the pooled objects, and a pair's two ends."""
        objects = graph.object_features if self.object_features is None else self.object_features
        pairs = objects[graph.pairs].flatten(1) if self.predicate_features is None else self.predicate_features
        return objects.float(), pairs.float()


class RelationHead(nn.Module):
    """Maps a `GraphBatch` to a `HeadOutput`. Its constructor takes a `HeadSpec` and its own options."""

    #: The node of MODEL.SCENE_GRAPH whose keys, in lower case, are the constructor's options. `add_sgg_config`
    #: makes a node of any other name from the constructor's defaults.
    config_node: ClassVar[str] = "HEAD_OPTIONS"
    #: Union boxes are pooled only for a head that reads them.
    reads_unions: bool = False
    #: The backbone's maps are passed only to a head that reads them.
    reads_feature_maps: bool = False
    #: A head that reads known labels is shown some in training, and can learn without images.
    reads_labels: bool = False
    #: Such a head can be asked for predicates that it never trained on: see `name_predicates`.
    reads_predicate_names: bool = False
    #: False if the predicates need only labels and boxes. When all labels are given, the backbone then doesn't run.
    predicates_read_pixels: bool = True
    #: False if `forward` loops or branches on the data in Python, which an exported file couldn't follow.
    is_traceable: bool = True
    #: The frequency bias is added to this head's logits whatever the config says.
    needs_frequency_bias: bool = False
    #: For fine-tuning: the tensors whose rows for the classes don't start at 0, with the number of rows before them.
    leading_rows: ClassVar[dict[str, int]] = {}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {key.lower(): value for key, value in cfg.MODEL.SCENE_GRAPH[cls.config_node].items()}

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> bool:
        """Called before training and testing. Return True to be given `extra` classes, as labels from C up."""
        return False

    def name_predicates(self, trained: Sequence[str], extra: Sequence[str]) -> None:
        """Called before training and testing. At test time, logits for the `extra` ones follow the trained ones'."""

    def forward(self, graph: GraphBatch) -> HeadOutput:
        raise NotImplementedError

    def predicate_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """One step's loss, for a head to replace or reweight: by default, the mean cross-entropy.

        Args:
            logits: (E, P + 1) in fp32, with the frequency bias.
            targets: (E, P + 1) a distribution for each pair; zeros for a pair with no loss.
        """
        return -(targets * torch.log_softmax(logits, dim=1)).sum() / targets.sum().clamp(min=1)

    def predicate_probabilities(self, logits: Tensor) -> Tensor:
        """(E, P + 1) for such `logits`, for a head with its own loss to replace: by default, their softmax."""
        return logits.softmax(dim=1)


def build_relation_head(cfg: CfgNode, spec: HeadSpec) -> RelationHead:
    name = cfg.MODEL.SCENE_GRAPH.HEAD
    if name not in RELATION_HEAD_REGISTRY:
        known = ", ".join(sorted(name for name, _ in RELATION_HEAD_REGISTRY))
        raise InputError(f"no relation head named {name!r} is registered; there are {known}")
    head_class = RELATION_HEAD_REGISTRY.get(name)
    options = head_class.from_config(cfg)
    try:
        inspect.signature(head_class).bind(spec, **options)
    except TypeError as error:
        raise InputError(f"MODEL.SCENE_GRAPH.{head_class.config_node} doesn't fit {name}: {error}") from None
    return head_class(spec, **options)


def reads_predicate_names(cfg: CfgNode) -> bool:
    name = cfg.MODEL.SCENE_GRAPH.HEAD
    return name in RELATION_HEAD_REGISTRY and RELATION_HEAD_REGISTRY.get(name).reads_predicate_names
