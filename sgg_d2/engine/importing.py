"""A Scene-Graph-Benchmark Faster R-CNN with a feature pyramid, under detectron2's names."""

import re
from pathlib import Path

import torch
from torch import Tensor

from ..data.formats.sgb_pickles import load
from ..errors import InputError
from ..files import replacing

_NAMES = {
    r"backbone\.body\.stem\.": "backbone.bottom_up.stem.",
    r"backbone\.body\.layer(\d)": "backbone.bottom_up.res{}",
    r"backbone\.fpn\.fpn_inner(\d)": "backbone.fpn_lateral{}",
    r"backbone\.fpn\.fpn_layer(\d)": "backbone.fpn_output{}",
    r"rpn\.head\.conv": "proposal_generator.rpn_head.conv",
    r"rpn\.head\.cls_logits": "proposal_generator.rpn_head.objectness_logits",
    r"rpn\.head\.bbox_pred": "proposal_generator.rpn_head.anchor_deltas",
    r"roi_heads\.box\.feature_extractor\.fc6": "roi_heads.box_head.fc1",
    r"roi_heads\.box\.feature_extractor\.fc7": "roi_heads.box_head.fc2",
    r"roi_heads\.box\.predictor\.": "roi_heads.box_predictor.",
}
# The anchors are made from the config. The other heads have no counterpart.
_LEFT_OUT = ("rpn.anchor_generator.", "roi_heads.relation.", "roi_heads.attribute.")
_BATCH_NORM_EPSILON = 1e-5


def import_detector(source: Path, destination: Path) -> int:
    """Write weights for the `*_x101` configs' MODEL.WEIGHTS, and return their number of classes."""
    if destination.exists() or destination.suffix != ".pth":
        raise InputError(f"{destination} must be a new file whose name ends in .pth")
    content = load(source)
    if not isinstance(stored := content.get("model", content), dict):
        raise InputError(f"{source} is not a checkpoint of Scene-Graph-Benchmark")
    named = {str(key).removeprefix("module."): value for key, value in stored.items()}
    weights = dict(_converted(source, key, value) for key, value in named.items() if not key.startswith(_LEFT_OUT))
    if (scores := weights.get("roi_heads.box_predictor.cls_score.bias")) is None:
        raise InputError(f"{source} has no box head, so it is not a trained detector")
    with replacing(destination) as scratch, scratch.open("wb") as file:
        torch.save({"model": weights}, file)
    return len(scores) - 1


def _converted(source: Path, key: str, value: Tensor) -> tuple[str, Tensor]:
    starts = ((found, name) for pattern, name in _NAMES.items() if (found := re.match(pattern, key)))
    found, name = next(starts, (None, ""))
    if found is None or not isinstance(value, Tensor):
        raise InputError(f"{source} is not Scene-Graph-Benchmark's Faster R-CNN with a pyramid: it has {key:.100}")
    # Its stages count from 1, and detectron2's from 2.
    key = name.format(*(int(number) + 1 for number in found.groups())) + key[found.end() :]
    key = re.sub(r"\.bn(\d)\.", r".conv\1.norm.", key)
    key = key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
    value = value.float().clone()
    if key.endswith("running_var"):
        return key, value - _BATCH_NORM_EPSILON  # It adds none, and detectron2 adds this.
    # Background comes first there. Here it comes last, and has no box.
    if ".cls_score." in key:
        return key, value.roll(-1, dims=0)
    return key, value[4:].clone() if ".bbox_pred." in key else value
