"""`sgg-d2 prior`."""

import argparse
import json
from typing import Any

from ..terminal import printable
from .arguments import add_model_arguments, load_predictor

_SHOWN = 10


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("prior", help="what a model expects between two classes, with no image")
    parser.add_argument("subject", metavar="SUBJECT")
    parser.add_argument("object", metavar="OBJECT")
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help=f"print every predicate as JSON, not the best {_SHOWN}")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    prior = load_predictor(arguments).prior(arguments.subject, arguments.object)
    lines = [f"{probability:.3f}  {name}" for name, probability in list(prior.items())[:_SHOWN]]
    print(json.dumps(prior) if arguments.json else printable("\n".join(lines)))
