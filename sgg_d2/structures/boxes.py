"""Overlap between boxes given as x0, y0, x1, y1."""

import numpy as np


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(A, B) IoU with a pixel added to every side's length, as the field's evaluators have it."""
    a, b = first.T.astype(np.float64, order="C")[:, :, None], second.T.astype(np.float64, order="C")[:, None, :]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + 1, 0)
    overlap, a_sides, b_sides = sides[0] * sides[1], a[2:] - a[:2] + 1, b[2:] - b[:2] + 1
    return overlap / (a_sides[0] * a_sides[1] + b_sides[0] * b_sides[1] - overlap)
