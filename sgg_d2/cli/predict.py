"""`sgg-d2 predict`."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..terminal import printable
from .arguments import add_model_arguments, folder, load_predictor, positive_float, positive_int, probability


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("predict", help="make scene graphs for images, folders or videos")
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument(
        "--output", required=True, type=folder, metavar="DIR", help="for predictions.jsonl and pictures"
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="relate these boxes in place of detecting any: records, COCO's results, or a folder of YOLO's text files",
    )
    parser.add_argument("--names", type=Path, metavar="FILE", help="those boxes' classes: a COCO, YAML or text file")
    parser.add_argument("--top-k", type=positive_int, metavar="K", help="show and write at most K triplets an image")
    parser.add_argument(
        "--threshold", type=probability, metavar="T", help="show and write triplets that score T or more"
    )
    parser.add_argument("--fps", type=positive_float, default=1.0, help="video frames to read a second (default: 1)")
    parser.add_argument("--video", action="store_true", help="also write each video with its graphs drawn on it")
    parser.add_argument("--no-pictures", action="store_true", help="write predictions.jsonl only")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..engine.prediction.batch import Options, predict_files
    from ..engine.prediction.clips import Clip
    from ..engine.prediction.sources import find_inputs
    from ..engine.prediction.video import VIDEO_SUFFIXES

    files, strays = find_inputs(arguments.paths, arguments.output)
    for stray in strays:
        print(printable(f"sgg-d2: {stray} is skipped: it is not an image"), file=sys.stderr)
    if not files:
        raise InputError(f"there is no image in {', '.join(map(str, arguments.paths))}")
    options = Options(
        output=arguments.output,
        boxes=arguments.boxes,
        names=arguments.names,
        top_k=arguments.top_k,
        threshold=arguments.threshold,
        pictures=not arguments.no_pictures,
        frames_per_second=arguments.fps,
        annotated_video=arguments.video,
    )
    results = predict_files(load_predictor(arguments), files, options)
    total = None if any(file.suffix.lower() in VIDEO_SUFFIXES for file in files) else len(files)
    failures = successes = 0
    # Closed here, so that an interrupted run keeps its records at once.
    with closing(results):
        for result in tqdm(results, total=total, unit="image", delay=2, leave=False, disable=None):
            if isinstance(result, InputError):
                failures += 1
                tqdm.write(printable(f"sgg-d2: {result}"), file=sys.stderr)
                continue
            if isinstance(result, Clip):
                lines = [f"  {interval}" for interval in result.intervals] or ["  no lasting relation"]
                tqdm.write(printable("\n".join([str(result.video), *lines])))
                continue
            successes += 1
            lines = [f"  {triplet.score:.2f}  {triplet}" for triplet in result.triplets()]
            related = set(result.graph.pairs.ravel().tolist())
            alone = ", ".join(name for row, name in enumerate(result.object_names()) if row not in related)
            if alone or not lines:
                lines.append(
                    f"  other objects: {alone}" if lines else f"  no confident triplet; objects: {alone or 'none'}"
                )
            tqdm.write(printable("\n".join([result.graph.file_name, *lines])))
    if failures:
        outcome = f"the rest are in {arguments.output}" if successes else f"{arguments.output} is left as it was"
        print(f"sgg-d2: {failures} of the inputs failed; {outcome}", file=sys.stderr)
    return int(failures > 0)
