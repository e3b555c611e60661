"""Argument types and flags that several commands share."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..engine.prediction.predictor import Predictor


def folder(text: str) -> Path:
    return Path(text).expanduser()


def names(text: str) -> list[str]:
    return re.split("[,;\n\uff0c\u3001]", text)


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
        "--model",
        metavar="DIR",
        help="a training output folder, a checkpoint in one, or an exported file (default: the starter model)",
    )
    parser.add_argument(
        "--predicates",
        type=names,
        metavar="NAME,...",
        help='only these, such as "sit on,hold"; the starter model takes names that it never trained on',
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


def load_predictor(arguments: argparse.Namespace) -> "Predictor":
    """The model that the flags of `add_model_arguments` name."""
    from ..engine.configuration import import_head_module
    from ..engine.prediction.predictor import Predictor

    import_head_module(arguments.head_module)
    return Predictor(
        arguments.model, arguments.settings, predicates=arguments.predicates, add_config=arguments.add_config
    )
