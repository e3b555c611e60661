"""Running an exported file's convolutional backbone in 8-bit integers."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..prediction.exported import import_extra

# By the modules' names: a fine-tuned DETR's ResNet, and the model's own backbone.
_BACKBONES = ("/encoder/backbone/", "/backbone/")
_OPERATORS = ["Conv", "Add", "Relu", "MaxPool"]


class _Feeds:
    def __init__(self, feeds: Iterable[dict[str, np.ndarray]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize(model: Any, path: Path, feeds: Iterable[dict[str, np.ndarray]]) -> None:
    """Write the ONNX `model` to `path`, with ranges that are measured on `feeds`. Transformers stay in fp32."""
    library, names = import_extra("onnxruntime.quantization"), []
    for scope in _BACKBONES:
        nodes = [node for node in model.graph.node if node.name.startswith(scope)]
        if not any(node.op_type == "MatMul" for node in nodes):
            names += [node.name for node in nodes if node.op_type in _OPERATORS]
    if not names:
        raise InputError("--int8 is for convolutional backbones, and this file would hold none")
    # It warns through the root logger that the graph was not simplified first, which makes no difference here.
    logging.disable(logging.WARNING)
    try:
        library.quantize_static(
            model,
            path,
            _Feeds(feeds),
            op_types_to_quantize=_OPERATORS,
            nodes_to_quantize=names,
            activation_type=library.QuantType.QUInt8,
            per_channel=True,
            # With all eight bits in the weights, a CPU with no VNNI overflows.
            reduce_range=True,
        )
    finally:
        logging.disable(logging.NOTSET)
