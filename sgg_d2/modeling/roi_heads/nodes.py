"""Which boxes become a graph's nodes."""

import torch
from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...structures import Relations, StepResults


def choose_nodes(boxes: Boxes, scores: Tensor, nms_thresh: float, limit: int, among: Tensor | None = None) -> Tensor:
    """The indices of at most `limit` boxes, the best first, after NMS across classes. `among` is a mask."""
    usable = (boxes.nonempty() if among is None else boxes.nonempty() & among).nonzero()[:, 0]
    return usable[nms(boxes.tensor[usable], scores[usable].float(), nms_thresh)[:limit]]


def copy_from_nodes(instances: Instances, nodes: Instances, rows: Tensor) -> Instances:
    """Give `instances` the results of `nodes`, which are its `rows`. The other instances are in no relation."""
    for name, value in nodes.get_fields().items():
        if isinstance(value, Relations):
            instances.set(name, value.placed_at(rows, instances.scores.shape[0]))
        elif isinstance(value, StepResults):
            fields = {key: instances.get(key) for key in ("pred_boxes", "pred_classes", "scores")}
            steps = [copy_from_nodes(Instances(instances.image_size, **fields), step, rows) for step in value.steps]
            instances.set(name, StepResults(steps))
        elif isinstance(value, Tensor):
            whole = instances.get(name) if instances.has(name) else value.new_zeros(len(instances), *value.shape[1:])
            instances.set(name, torch.index_copy(whole, 0, rows, value))
    return instances
