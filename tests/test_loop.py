"""Once round: a tool's export, check, split, train, predict, correct, train again."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import GRAPH, flat, read_lines, write_json

from sgg_d2 import Predictor
from sgg_d2.data import load_dataset
from sgg_d2.data.shapes import write_scenes

QUICK = {"MODEL.DEVICE": "cpu", "MODEL.TIMM.NAME": "test_resnet", f"{GRAPH}.IMP.WIDTH": 32, "SOLVER.MAX_ITER": 200}
QUICK |= {"DATASETS.HELD_OUT": 0.2, "TEST.SHOW_THRESHOLD": -1.0, "DATASETS.TEST": "split/test.json"}


def as_exported(dataset):
    """Label Studio's export, with every other arrow drawn backwards."""
    tasks, names = [], dataset.vocabulary
    for graph in dataset.graphs:
        results, frame = [], {"original_width": graph.width, "original_height": graph.height, "type": "rectanglelabels"}
        for number, (x0, y0, x1, y1) in enumerate(100 * graph.boxes / np.tile([graph.width, graph.height], 2)):
            value = {
                "x": x0,
                "y": y0,
                "width": x1 - x0,
                "height": y1 - y0,
                "rectanglelabels": [names.objects[graph.classes[number]]],
            }
            results.append({"id": f"r{number}", "value": value} | frame)
        for number, (pair, predicate) in enumerate(zip(graph.pairs, graph.predicates, strict=True)):
            (start, end), direction = (pair[::-1], "left") if number % 2 else (pair, "right")
            arrow = {"from_id": f"r{start}", "to_id": f"r{end}", "direction": direction}
            results.append({"type": "relation", "labels": [names.predicates[predicate]]} | arrow)
        data = {"image": f"/data/upload/1/0badc0de-{Path(graph.file_name).name}"}
        tasks.append({"id": graph.image_id + 1, "data": data, "annotations": [{"result": results}]})
    return tasks


def test_the_whole_loop(cli, tmp_path):
    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 0, result.err
        return result.out

    export = write_json(
        tmp_path / "export.json", as_exported(load_dataset(str(write_scenes(tmp_path / "images", 100, 0))))
    )
    assert '"left of" implies "right of"' in run("data", "check", export)
    run("data", "split", export, "--output", "split")
    run("train", "--config-file", "demo", *flat(QUICK | {"DATASETS.TRAIN": "split/train.json", "OUTPUT_DIR": "first"}))

    # The calibration and the threshold are stored, and the checkpoint alone carries them too.
    stored, figures = (
        yaml.safe_load(Path("first/config.yaml").read_text())["TEST"],
        json.loads(Path("first/results.json").read_text())["split/test.json"],
    )
    assert all(len(curve) == 2 for curve in stored["CALIBRATION"].values())
    assert 0 < stored["SHOW_THRESHOLD"] <= 0.5
    assert figures["predcls"]["precision"] > 50
    again = QUICK | {
        "MODEL.WEIGHTS": "first/model_final.pth",
        "OUTPUT_DIR": "again",
        "DATASETS.TRAIN": "split/train.json",
    }
    run("train", "--config-file", "demo", "--eval-only", *flat(again))
    assert json.loads(Path("again/results.json").read_text())["split/test.json"] == figures
    raw = [word for task in stored["CALIBRATION"] for word in (f"TEST.CALIBRATION.{task}", [1.0, 0.0])]
    run("train", "--config-file", "demo", "--eval-only", *flat(again | {"OUTPUT_DIR": "raw"}), *raw)
    uncalibrated = json.loads(Path("raw/results.json").read_text())["split/test.json"]
    assert [uncalibrated[task]["R@20"] for task in figures] == pytest.approx(
        [figures[task]["R@20"] for task in figures]
    )
    assert uncalibrated["sgdet"]["ECE"] != figures["sgdet"]["ECE"]

    # The command, its file, Python and the exported model show the same.
    photographs = sorted(write_scenes(tmp_path / "new", 6, 1).parent.glob("*.png"))
    printed = run("predict", "--model", "first", "--output", "out", *photographs)
    run("export", "--model", "first", "--output", "first.onnx", "--check", photographs[0])
    in_python, exported = (
        [predictor(path).confident() for path in photographs]
        for predictor in (Predictor("first"), Predictor("first.onnx"))
    )
    triplets = [triplet for graph in in_python for triplet in graph.triplets()]
    assert len(triplets) > 5
    assert re.findall(r"^  \d\.\d\d  (.*)", printed, re.M) == list(map(str, triplets))
    assert [row for graph in exported for row in graph.triplets()] == [
        (*row[:3], pytest.approx(row.score, abs=0.01)) for row in triplets
    ]
    assert sum(
        relation["shown"] for record in read_lines("out/predictions.jsonl") for relation in record["relations"]
    ) == len(triplets)

    run("data", "convert", "out", "tasks.json", "--label-studio")
    corrected = [task | {"annotations": task["predictions"]} for task in json.loads(Path("tasks.json").read_text())]
    run("data", "convert", write_json(tmp_path / "corrected.json", corrected), "more.json")
    assert len(load_dataset("more.json", with_images=True).triples()) == len(triplets)
    more = {
        "DATASETS.TRAIN": ["split/train.json", "more.json"],
        "OUTPUT_DIR": "second",
        "SOLVER.MAX_ITER": 20,
        "SOLVER.BASE_LR": 0.0002,
    }
    run("train", "--config-file", "first/config.yaml", *flat(more))
    second = yaml.safe_load(torch.load("second/model_final.pth")["config"])["TEST"]
    assert [] != second["CALIBRATION"]["SGDET"] != stored["CALIBRATION"]["SGDET"]
    assert json.loads(run("compare", "first", "second", "--json"))["second"]["predcls"]["R@50"]["value"] > 50
