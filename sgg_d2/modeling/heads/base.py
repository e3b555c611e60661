"""What a relation head is given and what it returns.

Symbols: N objects and E pairs in the whole batch, U distinct union boxes, D feature channels,
C object classes, P predicates. Background is the last class of both kinds.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ...errors import InputError

RELATION_HEAD_REGISTRY = Registry("RELATION_HEAD")


@dataclass(frozen=True, kw_only=True)
class HeadSpec:
    """The sizes that a head is built for. `regress_boxes` is set when the nodes are raw proposals."""

    num_classes: int
    num_predicates: int
    feature_dim: int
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
        true_labels: (N,) in training only, for teacher forcing.
        true_predicates: (E, P + 1) distributions, in training only; zeros for a pair with no loss.
    """

    object_features: Tensor
    pairs: Tensor
    boxes: Tensor
    image_index: Tensor
    image_sizes: Tensor
    labels: Tensor
    union_features: Tensor
    union_index: Tensor
    has_pixels: bool = True
    has_boxes: bool = True
    true_labels: Tensor | None = None
    true_predicates: Tensor | None = None


@dataclass(frozen=True)
class HeadOutput:
    """Logits for each refinement step. Every step is trained, and the last one is the prediction.

    Attributes:
        object_logits: (N, C + 1) a step.
        predicate_logits: (E, P + 1) a step.
        box_deltas: (N, 4C), from a head that refines proposals.
    """

    object_logits: list[Tensor]
    predicate_logits: list[Tensor]
    box_deltas: Tensor | None = None


class RelationHead(nn.Module):
    """Maps a `GraphBatch` to a `HeadOutput`. Its constructor takes a `HeadSpec` and its own options."""

    #: The node of MODEL.SCENE_GRAPH whose keys, in lower case, are the constructor's options.
    config_node: ClassVar[str] = "HEAD_OPTIONS"
    #: Union boxes are pooled only for a head that reads them.
    reads_unions: bool = False
    #: A head that reads known labels is shown some in training, and can learn without images.
    reads_labels: bool = False
    #: The frequency bias is added to this head's logits whatever the config says.
    needs_frequency_bias: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {key.lower(): value for key, value in cfg.MODEL.SCENE_GRAPH[cls.config_node].items()}

    def name_classes(self, trained: Sequence[str], extra: Sequence[str]) -> bool:
        """Called before training and testing. Return True to be given `extra` classes, as labels from C up."""
        return False

    def forward(self, graph: GraphBatch) -> HeadOutput:
        raise NotImplementedError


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
