#!/usr/bin/env python
"""Time each command, start-up included, on small and large generated inputs."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from sgg_d2 import NamedGraph, SceneGraph, Vocabulary
from sgg_d2.data import GraphDataset
from sgg_d2.data.formats import coco

VOCABULARY = Vocabulary(tuple(f"class {n}" for n in range(150)), tuple(f"predicate {n}" for n in range(50)))
RNG = np.random.default_rng(0)


def random_graph(number: int, boxes: int, relations: int) -> SceneGraph:
    corners = RNG.uniform(0, 300, (boxes, 2))
    return SceneGraph(
        image_id=number,
        file_name=f"{number}.jpg",
        width=640,
        height=480,
        boxes=np.hstack([corners, corners + RNG.uniform(20, 170, (boxes, 2))]).round(),
        classes=RNG.integers(150, size=boxes),
        pairs=(RNG.integers(boxes, size=(relations, 1)) + np.arange(2)) % boxes,
        predicates=RNG.integers(50, size=relations),
    )


def write_inputs(name: str, images: int, boxes: int, *, with_pixels: bool) -> None:
    """An annotation file, and a file that serves as predictions and as given boxes."""
    graphs = [random_graph(number, boxes, boxes) for number in range(images)]
    coco.write(GraphDataset(source=name, vocabulary=VOCABULARY, graphs=graphs), Path(f"{name}.json"))
    records = (json.dumps(NamedGraph(graph, VOCABULARY).to_record()) + "\n" for graph in graphs)
    Path(f"{name}.jsonl").write_text("".join(records))
    for graph in graphs if with_pixels else ():
        Image.fromarray(RNG.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize((640, 480)).save(graph.file_name)


def commands() -> Iterator[tuple[str, str]]:
    yield "", "--help"
    for images in (4400, 44000):
        write_inputs(name := f"graphs{images}", images, 11, with_pixels=False)
        yield f"{images:,} images of 11 boxes", f"data check {name}.json --no-images"
        yield f"{images:,} images of 11 boxes", f"data convert {name}.json {name}-copy.json"
        yield f"{images:,} images of 11 boxes", f"evaluate --gt {name}.json --pred {name}.jsonl"
    for boxes in (2, 150):
        write_inputs(name := f"boxes{boxes}", 8, boxes, with_pixels=True)
        inputs, files = f"8 images of {boxes} boxes", " ".join(f"{number}.jpg" for number in range(8))
        yield inputs, f"data show {name}.json --output shown"
        data = f"DATASETS.TRAIN {name}.json DATASETS.TEST {name}.json"
        yield inputs, f"train --config-file vrd/imp_resnet18 {data} OUTPUT_DIR {name} SOLVER.MAX_ITER 10"
        yield inputs, f"predict --model {name} --boxes {name}.jsonl --output found {files}"


def title(command: str) -> str:
    words = command.split()
    return " ".join(words[:2]) if words[0] == "data" else words[0]


def seconds(command: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sgg_d2", *command.split()], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = [[title(command), inputs, seconds(command)] for inputs, command in commands()]
    print(tabulate(rows, ["Command", "Input", "Seconds"], "github", floatfmt=".1f"))
