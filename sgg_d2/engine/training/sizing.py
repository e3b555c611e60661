"""Choosing the input size and the anchors from the training boxes."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ...config import FROM_DATA, keys_from_data
from ...errors import InputError
from ...structures import SceneGraph

logger = logging.getLogger(__name__)

# All but a fifth of the boxes should be nearly two cells across on a map of stride 32.
_PERCENTILE, _WANTED_SIDE = 20, 56
# Pretrained detectors have seen nothing far outside these, and time grows with the square.
_SHORT_SIDES = (384, 960)
_STEP = 96


def choose_sizes(cfg: CfgNode, photographs: Sequence[SceneGraph]) -> None:
    """Replace each FROM_DATA in `cfg`."""
    if not (open_keys := keys_from_data(cfg)):
        return
    graphs, sizes = [graph for graph in photographs if len(graph.boxes)], cfg.INPUT
    if not graphs:
        raise InputError(
            f"{open_keys[0]} {FROM_DATA} takes it from the training photographs' boxes, and there are none"
        )
    sides = np.concatenate([np.sqrt((graph.boxes[:, 2:] - graph.boxes[:, :2]).prod(axis=1)) for graph in graphs])
    frames = np.repeat(
        [sorted((graph.width, graph.height)) for graph in graphs], [len(g.boxes) for g in graphs], axis=0
    )
    if FROM_DATA in sizes.MIN_SIZE_TRAIN:
        wanted = _WANTED_SIDE / max(np.percentile(sides / frames[:, 0], _PERCENTILE), 1e-3)
        chosen = int(np.clip(round(wanted / _STEP) * _STEP, *_SHORT_SIDES))
        sizes.MIN_SIZE_TRAIN = (chosen if sizes.MIN_SIZE_TEST == FROM_DATA else sizes.MIN_SIZE_TEST,)
    if sizes.MIN_SIZE_TEST == FROM_DATA:
        sizes.MIN_SIZE_TEST = max(sizes.MIN_SIZE_TRAIN)
    if short_side := max(sizes.MIN_SIZE_TRAIN):
        sides = sides * np.minimum(short_side / frames[:, 0], sizes.MAX_SIZE_TRAIN / frames[:, 1])
    small = np.percentile(sides, _PERCENTILE)
    logger.info(
        f"Input size: a short side of {short_side} pixels and a long one of at most {sizes.MAX_SIZE_TRAIN}. "
        f"A fifth of the boxes are then under {small:.0f} across"
    )
    if small < _WANTED_SIDE / 2:
        logger.warning(
            "Boxes that small are often missed. If time allows, raise INPUT.MIN_SIZE_* and MAX_SIZE_*, "
            "or cut the photographs into smaller ones"
        )
    if "MODEL.ANCHOR_GENERATOR.SIZES" in open_keys:
        levels = len(cfg.MODEL.RPN.IN_FEATURES)
        cfg.MODEL.ANCHOR_GENERATOR.SIZES = _anchor_sizes(sides, levels)
        logger.info(f"Anchor sizes: {cfg.MODEL.ANCHOR_GENERATOR.SIZES}")


def _anchor_sizes(sides: np.ndarray, levels: int) -> list[list[int]]:
    """One map gets five sizes that span the boxes. A pyramid gets the model zoo's, stretched down to small boxes."""
    low, high = np.percentile(sides, [5, 95]).clip(min=4)
    if levels == 1:
        return [np.geomspace(low, max(high, 2 * low), 5).round().astype(int).tolist()]
    return [[round(size)] for size in np.geomspace(min(low, 32), 32 * 2 ** (levels - 1), levels).tolist()]
