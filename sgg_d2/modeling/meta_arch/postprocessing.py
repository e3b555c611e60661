"""From a model's input pixels back to the original image's."""

from typing import Any

from detectron2.modeling import detector_postprocess
from detectron2.structures import Instances, ROIMasks


def to_original_size(result: Instances, item: dict[str, Any], *, clip: bool) -> Instances:
    """`detector_postprocess`. Without `clip`, no box is clipped or dropped, so their indices stay the caller's."""
    height, width = item.get("height", result.image_size[0]), item.get("width", result.image_size[1])
    # Results may share their boxes, and scaling works in place.
    fields = result.get_fields() | {"pred_boxes": result.pred_boxes.clone()}
    if clip:
        return detector_postprocess(Instances(result.image_size, **fields), height, width)
    scale = (width / result.image_size[1], height / result.image_size[0])
    fields["pred_boxes"].scale(*scale)
    # A mask head's (N, 1, M, M) are relative to their boxes. Any other masks are the caller's own.
    if getattr(masks := fields.get("pred_masks"), "ndim", None) == 4:
        fields["pred_masks"] = ROIMasks(masks[:, 0].float()).to_bitmasks(fields["pred_boxes"], height, width).tensor
    if (keypoints := fields.get("pred_keypoints")) is not None:
        fields["pred_keypoints"] = keypoints * keypoints.new_tensor([*scale, 1])
    return Instances((height, width), **fields)
