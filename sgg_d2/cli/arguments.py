"""Argument types and flags that several commands share."""

import argparse
from pathlib import Path


def folder(text: str) -> Path:
    return Path(text).expanduser()


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def positive_float(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def add_code_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--head-module", default="", metavar="MODULE", help="the module or .py file of a custom head")
    parser.add_argument(
        "--add-config",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="a function that adds another plugin's config keys; may be repeated",
    )


def add_image_root_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image-root", default="", metavar="DIR", help="the folder of the data set's images")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="DIR", help="a training output folder, or a checkpoint in one (default: the starter model)"
    )
    add_code_arguments(parser)
    parser.add_argument(
        "--set",
        nargs=2,
        action="extend",
        default=[],
        dest="settings",
        metavar=("KEY", "VALUE"),
        help="change a setting of the model's config; may be repeated",
    )
