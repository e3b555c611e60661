"""ONNX forms of the operators that the models use and PyTorch's tracing exporter lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.onnx import symbolic_helper

#: The first in which Resize can antialias.
OPSET = 18


def _constant(graph: Any, value: Any) -> Any:
    return graph.op("Constant", value_t=torch.tensor(value))


def _resize(mode: str) -> Callable[..., Any]:
    options = {"mode_s": mode, "antialias_i": 1, "exclude_outside_i": 1, "cubic_coeff_a_f": -0.5}

    def resize(graph: Any, maps: Any, size: Any, *_: Any) -> Any:
        size = graph.op("Cast", size, to_i=torch.onnx.TensorProtoDataType.INT64)
        leading = graph.op("Gather", graph.op("Shape", maps), _constant(graph, [0, 1]))
        sizes = graph.op("Concat", leading, size, axis_i=0)
        absent = symbolic_helper._optional_input_placeholder_tensor(graph)
        return graph.op("Resize", maps, absent, absent, sizes, coordinate_transformation_mode_s="half_pixel", **options)

    return resize


def _argsort(graph: Any, values: Any, *arguments: Any) -> Any:
    """ONNX's TopK is stable."""
    axis, descending = (symbolic_helper._parse_arg(argument, "i") for argument in arguments[-2:])
    count = graph.op("Gather", graph.op("Shape", values), _constant(graph, [axis]))
    return graph.op("TopK", values, count, axis_i=axis, largest_i=descending, outputs=2)[1]


def _asinh(graph: Any, values: Any) -> Any:
    return graph.op("Asinh", values)


_SYMBOLICS: dict[str, Callable[..., Any]] = {
    "aten::_upsample_bilinear2d_aa": _resize("linear"),
    "aten::_upsample_bicubic2d_aa": _resize("cubic"),
    "aten::argsort": _argsort,
    "aten::asinh": _asinh,
}


@contextmanager
def further_operators() -> Iterator[None]:
    for name, symbolic in _SYMBOLICS.items():
        torch.onnx.register_custom_op_symbolic(name, symbolic, OPSET)
    try:
        yield
    finally:
        for name in _SYMBOLICS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
