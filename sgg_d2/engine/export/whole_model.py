"""A predictor's whole work, from an image's bytes to its ranked graph, as tensors alone."""

from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ...modeling.meta_arch.postprocessing import to_original_size
from ...modeling.tracing import size_tensor
from ...structures.vocabulary import match_names
from ..prediction.predictor import Predictor

# Pillow rounds a half up. In floating point, an exact half can come out just under.
_HALF = 0.5001


class _Traceable(TorchFunctionMode):
    """Mends two common calls that the tracer can't follow."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Heads multiply by `has_pixels` and `has_boxes`, and the tracer has no product with a Python boolean.
        if function is Tensor.mul:
            args = [int(value) if isinstance(value, bool) else value for value in args]
        # Splitting a batch of one image by its number of boxes would fix that number.
        if function is Tensor.split and isinstance(args[1], list | tuple) and len(args[1]) == 1:
            return (args[0],)
        return function(*args, **kwargs or {})


class WholeModel(nn.Module):
    """Its arguments and results are the exported file's inputs and outputs."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.model, self._input = predictor.model, predictor.cfg.INPUT
        self._positions = torch.from_numpy(match_names(self.model.vocabulary.predicates, predictor.predicates))
        self._columns = torch.from_numpy(match_names(predictor.predicates, self.model.vocabulary.predicates))
        self.has_probabilities = predictor.view.joins_any(predictor.predicates)
        self.eval()

    def forward(self, image: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        """For (H, W, 3) RGB bytes, and optionally (N, 4) boxes with their (N,) labels and scores."""
        size = size_tensor(image.shape[:2])
        pixels = self._resized(image.permute(2, 0, 1)[None].float(), size)[0]
        item = {
            "image": pixels[[2, 1, 0]] if self._input.FORMAT == "BGR" else pixels,
            "height": size[0],
            "width": size[1],
        }
        nodes = None
        if given:
            new_size = size_tensor(pixels.shape[1:])
            boxes = Boxes(given[0] * (new_size / size).flip(0).repeat(2))
            nodes = [Instances(new_size, pred_boxes=boxes, pred_classes=given[1], scores=given[2])]
        with _Traceable():
            found = self.model.inference([item], nodes, do_postprocess=False)[0]
        found = found if given else to_original_size(found, item, clip=True)
        relations = found.pred_relations
        objects = (given[0].clone() if given else found.pred_boxes.tensor, found.pred_classes, found.scores)
        further = [relations.probabilities[:, self._columns]] if self.has_probabilities else []
        return *objects, relations.pairs, self._positions[relations.predicates], relations.scores, *further

    def _resized(self, pixels: Tensor, size: Tensor) -> Tensor:
        """What `ResizeShortestEdge` gives: Pillow's two passes, each rounded to bytes."""
        if not self._input.MIN_SIZE_TEST:
            return pixels
        sides = size.double()
        scale = torch.minimum(self._input.MIN_SIZE_TEST / sides.min(), self._input.MAX_SIZE_TEST / sides.max())
        height, width = (sides * scale + 0.5).long().clamp(min=1)
        passes: Any = ((size[0], width), (height, width))
        for new_size in passes:
            pixels = (F.interpolate(pixels, new_size, mode="bilinear", antialias=True) + _HALF).floor()
        return pixels
