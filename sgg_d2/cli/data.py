"""`sgg-d2 data check`, `convert` and `show`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ..terminal import printable
from .arguments import add_image_root_argument, folder, positive_int


def add_parser(commands: Any) -> None:
    actions = commands.add_parser("data", help="check, convert or draw a data set").add_subparsers(
        required=True, metavar="ACTION"
    )

    def add_action(name: str, description: str, run: Any) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=description)
        parser.add_argument("dataset", metavar="DATASET", help="a registered name or an annotation file")
        add_image_root_argument(parser)
        parser.set_defaults(run=run)
        return parser

    parser = add_action("check", "report counts, the predicate distribution and every fault", check)
    parser.add_argument("--no-images", action="store_true", help="don't open the image files")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    parser = add_action("convert", "write it as COCO with relations", convert)
    parser.add_argument("destination", type=Path, metavar="DEST.json")
    parser.add_argument("--top-objects", type=positive_int, metavar="N", help="keep the N most frequent object classes")
    parser.add_argument("--top-predicates", type=positive_int, metavar="N", help="keep the N most frequent predicates")

    parser = add_action("show", "draw the ground truth", show)
    parser.add_argument(
        "--output", type=folder, default=Path("output/show"), metavar="DIR", help="default: output/show"
    )
    parser.add_argument("--limit", type=positive_int, default=20, metavar="N", help="images to draw (default: 20)")


def check(arguments: argparse.Namespace) -> int:
    from ..data.dataset import some_of
    from ..engine.inspection import check_dataset

    report = check_dataset(arguments.dataset, with_images=not arguments.no_images, image_root=arguments.image_root)
    if arguments.json:
        print(json.dumps(report))
    else:
        total = sum(report["predicates"].values()) or 1
        lines = [f"{count:>10,} {name.replace('_', ' ')}" for name, count in report.items() if isinstance(count, int)]
        lines += [
            "",
            *(f"{count:>10,.0f} {count / total:6.1%}  {name}" for name, count in report["predicates"].items()),
            "",
        ]
        lines += [f"note: {len(where)} {note} ({some_of(where, 3)})" for note, where in report["notes"].items()]
        print(printable("\n".join([*lines, f"{len(report['faults']) or 'No'} faults."])))
    for fault in report["faults"]:
        print(printable(fault), file=sys.stderr)
    return int(bool(report["faults"]))


def convert(arguments: argparse.Namespace) -> None:
    from ..engine.inspection import convert_dataset

    convert_dataset(
        arguments.dataset,
        arguments.destination,
        top_objects=arguments.top_objects,
        top_predicates=arguments.top_predicates,
        image_root=arguments.image_root,
    )
    print(f"Wrote {arguments.destination}")


def show(arguments: argparse.Namespace) -> None:
    from ..engine.showing import show_dataset

    count = show_dataset(arguments.dataset, arguments.output, limit=arguments.limit, image_root=arguments.image_root)
    print(f"Drew {count} images: see {arguments.output / 'index.html'}")
