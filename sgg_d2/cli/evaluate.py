"""`sgg-d2 evaluate`."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..errors import InputError
from .arguments import add_image_root_argument, positive_int


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="score a predictions file from any system")
    parser.add_argument("--gt", required=True, metavar="DATASET", help="the truth: a registered name or a file")
    parser.add_argument(
        "--pred",
        required=True,
        type=Path,
        metavar="FILE",
        help="JSON Lines, custom_prediction.json or eval_results.pytorch",
    )
    parser.add_argument(
        "--train", metavar="DATASET", help="the training data, for zero-shot recall and the report's baseline"
    )
    parser.add_argument(
        "--protocol", choices=("standard", "vrd"), default="standard", help="vrd adds VRD's own metrics"
    )
    parser.add_argument(
        "--resized",
        nargs=2,
        type=positive_int,
        default=(600, 1000),
        metavar=("MIN", "MAX"),
        help="the image sizes of the run that wrote a custom_prediction.json (default: 600 1000)",
    )
    parser.add_argument("--filter-repeats", action="store_true", help="a repeated true triplet counts once")
    parser.add_argument(
        "--mean-over-vocabulary", action="store_true", help="in mean recall, unused predicates count as 0"
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write an error analysis")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    add_image_root_argument(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..engine.evaluation.report_file import check_report_path, save_report
    from ..engine.evaluation.scoring import score_file
    from ..evaluation import format_results
    from ..evaluation.protocol import Protocol

    if arguments.report and arguments.report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report needs a name that ends in .html, not {arguments.report}")
    if arguments.report:
        check_report_path(arguments.report)
    scorer = score_file(
        arguments.gt,
        arguments.pred,
        train=arguments.train,
        vrd_protocol=arguments.protocol == "vrd",
        protocol=Protocol(filter_repeats=arguments.filter_repeats, mean_over_vocabulary=arguments.mean_over_vocabulary),
        with_baseline=bool(arguments.report),
        image_root=arguments.image_root,
        resize=tuple(arguments.resized),
    )
    metrics = scorer.metrics()
    if arguments.report:
        from ..engine.evaluation.reporting import render_report

        save_report(arguments.report, render_report(arguments.gt, {arguments.pred.name: scorer}))
    print(json.dumps(metrics) if arguments.json else format_results({"percent": metrics}))
