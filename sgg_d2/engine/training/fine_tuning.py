"""Carrying a model's weights over to another vocabulary, class by class."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_roi_heads
from torch import Tensor

from ...config import get_vocabulary, set_vocabulary
from ...errors import InputError
from ...modeling import SceneGraphRCNN
from ...modeling.detr import TunedDetr
from ...structures import Vocabulary
from ...structures.vocabulary import match_names

logger = logging.getLogger(__name__)


def named_by_dataset(cfg: CfgNode) -> Vocabulary:
    """The classes of a detectron2 detector, by MODEL.SCENE_GRAPH.WEIGHTS_CLASSES."""
    name = cfg.MODEL.SCENE_GRAPH.WEIGHTS_CLASSES
    if not cfg.MODEL.WEIGHTS:
        raise InputError("SCENE_GRAPH.WEIGHTS_CLASSES names the classes of a detector: set MODEL.WEIGHTS to it")
    if not (names := name in MetadataCatalog and MetadataCatalog.get(name).get("thing_classes")):
        raise InputError(f"SCENE_GRAPH.WEIGHTS_CLASSES: no data set {name!r} with thing_classes is registered")
    return Vocabulary(tuple(names))


def rows_by_name(
    weights: dict[str, Tensor], trained: Vocabulary, model: SceneGraphRCNN, cfg: CfgNode
) -> dict[str, Tensor]:
    """`weights` for the `trained` classes, laid out for the model's. A new class keeps the model's own rows."""
    vocabulary = get_vocabulary(cfg)
    if not trained.predicates:
        _require_classifier_for(trained, weights, cfg)
    aliased = vocabulary.by_alias(trained, cfg.MODEL.SCENE_GRAPH.ALIASES)
    sources = {kind: match_names(getattr(aliased, kind), getattr(trained, kind)) for kind in ("objects", "predicates")}
    logger.info(
        " and ".join(f"{(rows >= 0).sum()} of {len(rows)} {kind}" for kind, rows in sources.items())
        + " keep their weights"
    )
    fresh, leading = model.state_dict(), model.relation_branch.head.leading_rows
    weights = {key.replace(".relation_stage.", ".relation_branch."): value for key, value in weights.items()}
    # Counts are taken anew, and would otherwise be made dense. So is the choice of classes that a DETR is taught.
    anew = (".counts", ".is_taught", ".known_classes")
    weights = {key: value for key, value in weights.items() if not key.endswith(anew)}
    for key, axes in _class_axes(model, cfg).items():
        if (old := weights.get(key)) is None or old.dim() != fresh[key].dim():
            continue
        first = leading.get(key.partition(".relation_branch.head.")[2], 0)
        rows = [torch.arange(size) for size in fresh[key].shape]
        expected = list(fresh[key].shape)
        for axis, kind, width in axes:
            count = len(getattr(trained, kind))
            rows[axis] = _source_rows(sources[kind], count, width, first, len(rows[axis]))
            expected[axis] += width * (count - len(sources[kind]))
        if list(old.shape) == expected:
            grid = torch.meshgrid(*rows, indexing="ij")
            weights[key] = torch.where(torch.stack(grid).amin(dim=0) >= 0, old[grid], fresh[key].cpu())
    return weights


def _require_classifier_for(trained: Vocabulary, weights: dict[str, Tensor], cfg: CfgNode) -> None:
    if {len(value) - 1 for key, value in weights.items() if key.endswith(".cls_score.bias")} != {len(trained.objects)}:
        raise InputError(
            f"{cfg.MODEL.WEIGHTS} is not a detector of the {len(trained.objects)} classes of "
            f"{cfg.MODEL.SCENE_GRAPH.WEIGHTS_CLASSES}: set SCENE_GRAPH.WEIGHTS_CLASSES to its own data set, or to ''"
        )


def _source_rows(sources: np.ndarray, trained_count: int, width: int, first: int, size: int) -> Tensor:
    """For each of `size` rows, its row in the trained tensor, or -1: `first` rows, `width` a class, then background."""
    classes = np.where(sources[:, None] >= 0, first + width * sources[:, None] + np.arange(width), -1).ravel()
    rest = first + width * trained_count + np.arange(size - first - len(classes))
    return torch.from_numpy(np.concatenate([np.arange(first), classes, rest]))


def _class_axes(model: SceneGraphRCNN, cfg: CfgNode) -> dict[str, list[tuple[int, str, int]]]:
    """The axes of each tensor that grow with one more class, each with the kind of class and its number of rows."""
    shapes = {key: value.shape for key, value in model.roi_heads.state_dict(prefix="roi_heads.").items()}
    axes: dict[str, list[tuple[int, str, int]]] = {}
    if isinstance(model.proposal_generator, TunedDetr):
        axes |= {f"proposal_generator.{name}": [(0, "objects", 1)] for name in model.proposal_generator.class_tensors()}
    for kind in ("objects", "predicates"):
        for key, grown in _shapes_with_one_more(kind, model, cfg):
            for axis, (size, larger) in enumerate(zip(shapes.get(key, ()), grown, strict=False)):
                if larger > size:
                    axes.setdefault(key, []).append((axis, kind, larger - size))
    return axes


def _shapes_with_one_more(kind: str, model: SceneGraphRCNN, cfg: CfgNode) -> Iterator[tuple[str, torch.Size]]:
    cfg, vocabulary = cfg.clone(), get_vocabulary(cfg)
    cfg.MODEL.TIMM.PRETRAINED = False
    set_vocabulary(cfg, replace(vocabulary, **{kind: (*getattr(vocabulary, kind), "")}))
    with torch.random.fork_rng(devices=[]):
        heads = build_roi_heads(cfg, model.backbone.output_shape() if model.backbone else {})
    return ((key, value.shape) for key, value in heads.state_dict(prefix="roi_heads.").items())
