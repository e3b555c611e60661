"""Telling boxes that overrun an image's edge from boxes that are not in its pixels at all."""

from collections.abc import Sequence

import numpy as np

from ..structures import SceneGraph
from ..structures.boxes import box_iou

# A box overruns its image if it passes an edge by this share of the side.
_FAR = 0.1
# From this many boxes on, a habit can be told from an accident.
_ENOUGH = 5
_SAME_OBJECT_IOU = 0.5


def frame_problem(
    boxes: np.ndarray, width: float | np.ndarray, height: float | np.ndarray, *, may_be_corners: bool = False
) -> str | None:
    """What is wrong with (N, 4) corners for an image of this size, or for (N,) sizes, with its likely cause.

    Args:
        may_be_corners: the file gave each box as a corner and a size, where a second corner is an easy mistake.
    """
    if not len(boxes):
        return None
    limits = np.broadcast_to(np.stack([width, height], axis=-1), (len(boxes), 2)).astype(np.float64)
    low, high = boxes[:, :2], boxes[:, 2:]
    inside = (np.minimum(high, limits) - np.maximum(low, 0) + 1).clip(min=0).prod(axis=1)
    outside = inside < 0.5 * (high - low + 1).prod(axis=1)
    overruns = ((high > (1 + _FAR) * limits) | (low < -_FAR * limits)).any(axis=1)
    # Read as a corner and a size, corners give a box whose "size" is its far corner.
    like_corners = (high - low <= limits + 1).all() and (high - low > low).all()
    is_habit = len(boxes) >= _ENOUGH and (overruns.mean() >= 0.5 or (like_corners and overruns.mean() >= 0.1))
    is_lost = outside.mean() > 0.5 and (inside < 0.25 * (high - low + 1).prod(axis=1)).any()
    if not (is_habit or is_lost or (like_corners and may_be_corners and overruns.sum() >= 2)):
        return None
    worst = (high / limits).max(axis=1).argmax()
    if like_corners:
        cause = 'are they corners, where "bbox" is x, y, width and height?'
    elif high.max() <= 1000:
        cause = "are they for a resized image, or in 0..1000?"
    else:
        cause = "are they for a resized or rotated image?"
    return (
        f"{(outside | overruns).sum()} of {len(boxes)} boxes lie far outside the image, as "
        f"{boxes[worst].round(1).tolist()} does in {limits[worst, 0]:g}×{limits[worst, 1]:g}; {cause}"
    )


def frame_problem_in(graphs: Sequence[SceneGraph], *, may_be_corners: bool = False) -> str | None:
    """`frame_problem` for all the boxes of the graphs whose sizes are known."""
    if not (graphs := [graph for graph in graphs if graph.width and graph.height]):
        return None
    sizes = np.repeat([(graph.width, graph.height) for graph in graphs], [len(graph.boxes) for graph in graphs], axis=0)
    boxes = np.concatenate([graph.boxes for graph in graphs])
    return frame_problem(boxes, *sizes.T, may_be_corners=may_be_corners) or _common_stretch(graphs)


def _common_stretch(graphs: Sequence[SceneGraph]) -> str | None:
    """In most photographs some box reaches an edge, so a slightly larger frame shows as one ratio in many of them."""
    sample = [graph for graph in graphs[:: len(graphs) // 500 + 1] if len(graph.boxes)]
    ratios = np.array([(graph.boxes[:, 2:] / (graph.width, graph.height)).max() for graph in sample])
    if len(ratios) < _ENOUGH or (ratio := np.quantile(ratios, 0.75)) < 1 + _FAR:
        return None
    # Boxes that simply aren't clipped pass the edge by any amount.
    if (np.abs(ratios / ratio - 1) < 0.02).mean() < 0.25:
        return None
    return f"in many images the boxes reach {ratio:.2f} times the image's size; are they for a resized image?"


def scale_problem(truths: Sequence[SceneGraph], predictions: Sequence[SceneGraph]) -> str | None:
    """Whether predictions miss the true boxes as they stand, and find them once each image's are rescaled."""
    found = rescaled = total = 0
    scales = []
    for truth, prediction in zip(truths, predictions, strict=True):
        if len(truth.boxes) and len(prediction.boxes) and (extent := prediction.boxes[:, 2:].max(axis=0)).all():
            scales.append(np.tile(truth.boxes[:, 2:].max(axis=0) / extent, 2))
            found += _count_found(truth, prediction, np.ones(4))
            rescaled += _count_found(truth, prediction, scales[-1])
            total += len(truth.boxes)
    if rescaled < max(2 * len(scales), total / 2) or 3 * found >= rescaled:
        return None
    return (
        f"its boxes find {found} of {total} true ones, and {rescaled} when scaled by about {np.median(scales):.2g}; "
        "are they for a resized image? They must be in the original, upright pixels"
    )


def _count_found(truth: SceneGraph, prediction: SceneGraph, scale: np.ndarray) -> int:
    return int((box_iou(truth.boxes, prediction.boxes * scale) >= _SAME_OBJECT_IOU).any(axis=1).sum())
