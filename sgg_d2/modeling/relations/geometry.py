"""Where two boxes stand relative to each other, as numbers that don't depend on the image's scale."""

import torch
from torch import Tensor

PAIR_GEOMETRY_DIM = 26


def box_offsets(boxes: Tensor, pairs: Tensor) -> Tensor:
    """(E, 8) the subject's centre and log size in the object's frame, then the reverse, as in Schemata."""
    size = (boxes[:, 2:] - boxes[:, :2] + 1)[pairs]
    centre = ((boxes[:, 2:] + boxes[:, :2]) / 2)[pairs]
    shift = (centre - centre.flip(1)) / size.flip(1)
    return torch.cat([shift, torch.log(size / size.flip(1))], dim=2).flatten(1)


def pair_geometry(boxes: Tensor, image_sizes: Tensor, pairs: Tensor) -> Tensor:
    """(E, 26) offsets, overlaps, and each box's place in the pair's union and in the image.

    Args:
        boxes: (N, 4).
        image_sizes: (N, 2) the height and width of each box's image.
    """
    ends = boxes[pairs]
    low, high = ends[..., :2], ends[..., 2:] + 1
    overlap = (high.amin(dim=1) - low.amax(dim=1)).clamp(min=0).prod(dim=1, keepdim=True)
    covered = overlap / (high - low).prod(dim=2)
    origin = low.amin(dim=1, keepdim=True)
    in_union = (ends - origin.repeat(1, 1, 2)) / (high.amax(dim=1, keepdim=True) - origin).repeat(1, 1, 2)
    in_image = (boxes / image_sizes.flip(1).repeat(1, 2))[pairs]
    shares = torch.cat([covered, in_union.flatten(1), in_image.flatten(1)], dim=1)
    return torch.cat([box_offsets(boxes, pairs).asinh(), 4 * shares - 2], dim=1)


def contact_boxes(boxes: Tensor, pairs: Tensor, *, margin: float) -> Tensor:
    """(E, 4) where each pair's two boxes overlap, or else the gap between them, with a `margin` around it."""
    ends = boxes[pairs]
    low, high = ends[..., :2].amax(dim=1), ends[..., 2:].amin(dim=1)
    return torch.cat([low.minimum(high) - margin, low.maximum(high) + margin], dim=1)
