"""Overlap between boxes given as x0, y0, x1, y1."""

import numpy as np


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(A, B) IoU with a pixel added to every side's length, as the field's evaluators have it."""
    first, second = first.astype(np.float64)[:, None], second.astype(np.float64)[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]) + 1
    overlap = sides.clip(min=0).prod(axis=2)
    areas = [(boxes[..., 2:] - boxes[..., :2] + 1).prod(axis=2) for boxes in (first, second)]
    return overlap / (areas[0] + areas[1] - overlap)
