"""`sgg-d2 data check`, `split`, `convert` and `show`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..terminal import printable
from .arguments import add_image_root_argument, folder, positive_int, probability

_DOUBTS_SHOWN = 20


def add_parser(commands: Any) -> None:
    actions = commands.add_parser("data", help="check, split, convert or draw a data set").add_subparsers(
        required=True, metavar="ACTION"
    )

    def add_action(name: str, description: str, run: Any) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=description)
        parser.add_argument("dataset", metavar="DATASET", help="a registered name, or an annotation file or folder")
        add_image_root_argument(parser)
        parser.set_defaults(run=run)
        return parser

    parser = add_action("check", "report counts, the predicate distribution and every fault", check)
    parser.add_argument("--no-images", action="store_true", help="don't open the image files")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    parser = add_action("split", "write train.json and test.json, with alike photographs on one side", split)
    parser.add_argument("--output", required=True, type=folder, metavar="DIR")
    parser.add_argument("--test-share", type=probability, default=0.2, metavar="S", help="default: 0.2")
    parser.add_argument("--by", metavar="KEY", help='keep together each "folder", or the images that share this key')
    parser.add_argument("--seed", type=int, default=0, help="default: 0")

    parser = add_action("convert", "write it, or a predictions file, as COCO with relations", convert)
    parser.add_argument("destination", type=Path, metavar="DEST.json")
    parser.add_argument("--label-studio", action="store_true", help="write tasks for Label Studio instead")
    parser.add_argument("--threshold", type=probability, metavar="T", help="of predictions, keep those from T up")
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
        lines += [f'inverse: "{name}" implies "{other}" the other way' for name, other in report["inverses"].items()]
        lines += [f'symmetric: "{name}"' for name in report["symmetric"]]
        lines += [f"may be reversed: {doubt}" for doubt in report["doubts"][:_DOUBTS_SHOWN]]
        if len(report["doubts"]) > _DOUBTS_SHOWN:
            lines.append(
                f"and {len(report['doubts']) - _DOUBTS_SHOWN} more that may be reversed; --json lists them all"
            )
        lines += [f"note: {len(where)} {note} ({some_of(where, 3)})" for note, where in report["notes"].items()]
        print(printable("\n".join([*lines, f"{len(report['faults']) or 'No'} faults."])))
    for fault in report["faults"]:
        print(printable(fault), file=sys.stderr)
    return int(bool(report["faults"]))


def split(arguments: argparse.Namespace) -> None:
    from ..engine.converting import split_dataset

    if not 0 < arguments.test_share < 1 or arguments.seed < 0:
        raise InputError("--test-share must be above 0 and below 1, and --seed can't be negative")
    options = {"share": arguments.test_share, "by": arguments.by, "seed": arguments.seed}
    print(printable(split_dataset(arguments.dataset, arguments.output, **options, image_root=arguments.image_root)))


def convert(arguments: argparse.Namespace) -> None:
    from ..engine.converting import convert_dataset

    summary = convert_dataset(
        arguments.dataset,
        arguments.destination,
        top_objects=arguments.top_objects,
        top_predicates=arguments.top_predicates,
        image_root=arguments.image_root,
        for_label_studio=arguments.label_studio,
        threshold=arguments.threshold,
    )
    print(printable(summary))


def show(arguments: argparse.Namespace) -> None:
    from ..engine.showing import show_dataset

    count = show_dataset(arguments.dataset, arguments.output, limit=arguments.limit, image_root=arguments.image_root)
    print(f"Drew {count} images: see {arguments.output / 'index.html'}")
