"""`sgg-d2 import-detector`."""

import argparse
from typing import Any

from ..terminal import printable
from .arguments import folder


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("import-detector", help="convert Scene-Graph-Benchmark's X-101-FPN Faster R-CNN")
    parser.add_argument("source", type=folder, metavar="SRC.pth", help="its checkpoint, which is read as data only")
    parser.add_argument("destination", type=folder, metavar="DEST.pth", help="for MODEL.WEIGHTS of an *_x101 config")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..engine.importing import import_detector

    count = import_detector(arguments.source, arguments.destination)
    print(printable(f"Wrote {arguments.destination}: a detector of {count} classes"))
