"""`sgg-d2 compare`."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..terminal import printable
from .arguments import folder, names


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("compare", help="tabulate runs, with an interval for each difference from the first")
    parser.add_argument(
        "runs",
        nargs="+",
        type=folder,
        metavar="RUN",
        help="a training output folder, a folder of them for several seeds, or a predictions file",
    )
    parser.add_argument("--dataset", "--gt", metavar="DATASET", help="the test set (default: each run's latest)")
    parser.add_argument(
        "--metrics", type=names, default=["R@50", "mR@50"], metavar="NAME,...", help="default: R@50,mR@50"
    )
    parser.add_argument("--tasks", type=names, default=[], metavar="NAME,...", help="default: predcls,sgcls,sgdet")
    styles = parser.add_mutually_exclusive_group()
    styles.add_argument("--format", choices=("text", "markdown", "latex", "json"), default="text")
    for style in ("markdown", "latex", "json"):
        styles.add_argument(f"--{style}", dest="format", action="store_const", const=style, help=f"--format {style}")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..engine.evaluation.comparing import compare_runs
    from ..engine.evaluation.comparison_table import format_comparison

    paths = [Path(os.path.abspath(path)) for path in arguments.runs]
    if len(set(paths)) < len(paths):
        raise InputError("a run is named twice")
    shared = os.path.commonpath([path.parent for path in paths])
    metrics, tasks = (
        [name.strip() for name in listed if name.strip()] for listed in (arguments.metrics, arguments.tasks)
    )
    runs = {os.path.relpath(path, shared): path for path in paths}
    table = compare_runs(runs, metrics, dataset=arguments.dataset, tasks=[task.lower() for task in tasks])
    if arguments.format != "json":
        print(printable(format_comparison(table, arguments.format)))
        return
    nested: dict[str, dict[str, dict[str, Any]]] = {name: {} for name in table}
    for name, cells in table.items():
        for (task, metric), cell in cells.items():
            nested[name].setdefault(task, {})[metric] = cell._asdict()
    print(json.dumps(nested))
