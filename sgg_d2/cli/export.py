"""`sgg-d2 export`."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..terminal import printable
from .arguments import add_model_arguments, folder, load_predictor


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a model as one ONNX file, from photograph to ranked graph")
    parser.add_argument("--output", required=True, type=folder, metavar="FILE.onnx")
    add_model_arguments(parser)
    parser.add_argument("--given-boxes", action="store_true", help="the file takes boxes, and holds no detector")
    parser.add_argument("--int8", action="store_true", help="round the convolutional backbone to 8 bits, for speed")
    parser.add_argument(
        "--check",
        nargs="+",
        type=Path,
        default=[],
        metavar="IMAGE",
        help="compare it with PyTorch, and calibrate --int8, on these",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..engine.export.writing import export

    if str(arguments.model).lower().endswith(".onnx"):
        raise InputError(f"{arguments.model} is an exported file already")
    arguments.settings = ["MODEL.DEVICE", "cpu", "TEST.PRECISION", "fp32", *arguments.settings]
    agreement = export(
        load_predictor(arguments),
        arguments.output,
        given_boxes=arguments.given_boxes,
        int8=arguments.int8,
        images=arguments.check,
    )
    print(printable(f"Wrote {arguments.output}: {agreement}"))
