"""An object's mask and keypoints, between COCO's form and detectron2's."""

import contextlib
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask


def shapes_from_coco(annotation: dict[str, Any]) -> dict[str, Any] | None:
    """What detectron2's COCO loader makes of them. A malformed one is left out: only a model that needs it minds."""
    shapes: dict[str, Any] = {}
    if mask := annotation.get("segmentation"):
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            if isinstance(mask, dict):
                is_plain = isinstance(mask["counts"], list)
                shapes["segmentation"] = coco_mask.frPyObjects(mask, *mask["size"]) if is_plain else mask
            elif polygons := [points for points in mask if len(points) >= 6 and len(points) % 2 == 0]:
                shapes["segmentation"] = polygons
    if keypoints := annotation.get("keypoints"):
        with contextlib.suppress(TypeError, ValueError):
            shapes["keypoints"] = _shifted(keypoints, 0.5)
    return shapes or None


def shapes_to_coco(extras: dict[str, Any] | None) -> dict[str, Any]:
    shapes: dict[str, Any] = {}
    if isinstance(mask := (extras or {}).get("segmentation"), dict):
        counts = mask["counts"]
        shapes["segmentation"] = mask | {"counts": counts.decode() if isinstance(counts, bytes) else counts}
    elif isinstance(mask, list):
        shapes["segmentation"] = [np.ravel(points).tolist() for points in mask]
    if extras and "keypoints" in extras:
        shapes["keypoints"] = _shifted(extras["keypoints"], -0.5)
    return shapes


def _shifted(keypoints: Any, offset: float) -> list[float]:
    """COCO numbers pixels, where detectron2 gives their centres."""
    return (np.array(keypoints, dtype=np.float64).reshape(-1, 3) + np.array([offset, offset, 0])).ravel().tolist()
