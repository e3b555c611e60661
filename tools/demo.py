#!/usr/bin/env python
"""Train IMP on generated scenes and score it on unseen ones, then run the starter model on a photograph."""

import json
import shutil
import sys
from pathlib import Path

import skimage.data
from PIL import Image

from sgg_d2.cli import main
from sgg_d2.data.shapes import write_scenes
from sgg_d2.evaluation import format_results

FOLDER = Path("output/demo")


def run(*arguments: object) -> None:
    if status := main([str(argument) for argument in arguments]):
        sys.exit(status)


def train(name: str, *settings: object) -> dict[str, dict[str, float]]:
    """Train the demo config into the folder `name`, and return its figures by task."""
    data = ("DATASETS.TRAIN", FOLDER / "train/annotations.json", "DATASETS.TEST", FOLDER / "test/annotations.json")
    run("train", "--config-file", "demo", "OUTPUT_DIR", FOLDER / name, *data, *settings)
    (results,) = json.loads((FOLDER / name / "results.json").read_text()).values()
    return results


def demo() -> None:
    for made_here in ("model", "frequency", "pictures"):
        shutil.rmtree(FOLDER / made_here, ignore_errors=True)
    write_scenes(FOLDER / "train", count=1000, seed=0)
    write_scenes(FOLDER / "test", count=100, seed=1)
    # The baseline's predicates are counted, not trained, so one step is enough for PredCls.
    counting = ("MODEL.SCENE_GRAPH.HEAD", "FrequencyHead", "SOLVER.MAX_ITER", 1, "TEST.TASKS", ["predcls"])
    baseline = train("frequency", *counting)
    results = train("model")
    scenes = sorted((FOLDER / "test").glob("*.png"))[:8]
    run("predict", "--model", FOLDER / "model", "--output", FOLDER / "pictures", *scenes)

    columns = {"frequency predcls": baseline["predcls"]} | {f"IMP {task}": found for task, found in results.items()}
    headline = ("R@20", "R@50", "mR@20")
    print(f"\n{format_results({title: {key: found[key] for key in headline} for title, found in columns.items()})}")
    print(f"\nPictures: {FOLDER}/pictures/index.html\nError analysis: {FOLDER}/model/report.html\n")

    # Lav Varshney's photograph, CC0, as scikit-image ships it.
    Image.fromarray(skimage.data.camera()).save(FOLDER / "camera.png")
    if main(["predict", "--output", str(FOLDER / "photograph"), str(FOLDER / "camera.png")]):
        print("The photograph is left out, for the reason above. The rest of the demo is complete.")
    else:
        print(f"\nA real photograph: {FOLDER}/photograph/camera.overlay.jpg")


if __name__ == "__main__":
    demo()
