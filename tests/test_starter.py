"""The starter model, with its real weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from helpers import (
    REAL_DATA,
    ROOT,
    coco_content,
    needs_hub_model,
    needs_real_data,
    python_block,
    read_lines,
    write_json,
    write_lines,
)
from huggingface_hub import snapshot_download
from PIL import Image

from sgg_d2 import InputError, NamedGraph, Predictor, add_sgg_config
from sgg_d2.config import get_vocabulary
from sgg_d2.data import load_dataset
from sgg_d2.evaluation import Scorer
from sgg_d2.structures import graph_from_instances

DETECTOR, ENCODER = "facebook/detr-resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
BLANK = np.zeros((400, 400, 3), np.uint8)
ABOVE, BELOW = [150, 50, 250, 260], [60, 160, 340, 380]


def test_the_weights_fit_in_the_package():
    assert (ROOT / "sgg_d2/starter/relations.safetensors").stat().st_size < 8e6


def test_a_photograph_gives_a_sensible_graph_by_command_and_by_stock_predictor(cli):
    needs_hub_model(DETECTOR)
    Image.fromarray(skimage.data.coffee()).save("coffee.png")
    assert "cup - on - dining table" in cli("predict", "coffee.png", "--output", "out").out

    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(str(ROOT / "configs/starter.yaml"))
    instances = DefaultPredictor(cfg)(skimage.data.coffee()[:, :, ::-1])["instances"]
    triplets = NamedGraph(graph_from_instances(instances), get_vocabulary(cfg)).confident(5, 0.1).triplets()
    assert "cup - on - dining table" in map(str, triplets)


def test_a_hub_detector_serves_sgdet_for_a_model_with_other_classes(cli, train_command):
    needs_hub_model(DETECTOR)
    assert cli(*train_command("m", **{"MODEL.SCENE_GRAPH.DETECTOR": DETECTOR})).status == 0
    assert "sgdet: R@50 0.0" in Path("m/report.html").read_text()

    Image.fromarray(skimage.data.coffee()).save("photo.jpg")
    predictor = Predictor("m", ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.5])
    assert "cup" in predictor("photo.jpg").labels()
    assert len(predictor.vocabulary.objects) == 4
    exec(python_block("predict.md", 1).replace("output/my_model", "m"), {})
    assert Path("graph.jpg").exists()


def test_a_whole_detector_folder_loads_with_no_network_and_an_empty_cache(tmp_path):
    needs_hub_model(DETECTOR)
    folder = snapshot_download(DETECTOR, allow_patterns=["*.json", "*.safetensors"])
    Image.fromarray(skimage.data.coffee()).save("coffee.png")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "HF_HUB_CACHE": "empty"}
    command = [sys.executable, "-m", "sgg_d2", "predict", "coffee.png", "--output", "out", "--no-pictures"]
    subprocess.run([*command, "--set", "MODEL.SCENE_GRAPH.DETECTOR", folder], env=offline, check=True)
    assert "cup" in [entry["label"] for entry in read_lines("out/predictions.jsonl")[0]["objects"]]


def test_names_that_it_never_trained_on_get_a_sensible_prior():
    needs_hub_model(ENCODER)
    predictor = Predictor()
    assert not {"woman", "sweater", "pony"} & set(predictor.vocabulary.objects)
    assert next(iter(predictor.prior("woman", "sweater"))) in ("wear", "has", "in")
    assert predictor(BLANK, [ABOVE, [160, 90, 240, 170]], ["woman", "sweater"]).triplets()[0].predicate == "wear"
    assert predictor(BLANK, [ABOVE, BELOW], ["woman", "pony"]).triplets()[0][:3] in (
        ("woman", "ride", "pony"),
        ("woman", "on", "pony"),
    )


def test_it_is_evaluated_like_any_other_config(cli, tmp_path):
    data = ["DATASETS.TEST", write_json(tmp_path / "a.json", coco_content()), "TEST.TASKS", "['predcls']"]
    assert cli("train", "--config-file", "starter", "--eval-only", *data, "OUTPUT_DIR", "m").status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert results["predcls"]["R@20/wear"] == 100


def test_it_reads_no_pixels_so_boxes_need_labels():
    with pytest.raises(InputError, match="every box needs a label"):
        Predictor()(BLANK, [ABOVE, BELOW])


def test_with_no_network_given_boxes_work_and_the_detector_says_what_to_download(tmp_path):
    Image.fromarray(BLANK).save("a.png")
    objects = [{"box": ABOVE, "label": "Person"}, {"box": BELOW, "label": "horse"}]
    write_lines(tmp_path / "boxes.jsonl", [{"file_name": "a.png", "objects": objects}])
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_CACHE": str(tmp_path / "empty"),
    }
    command = [sys.executable, "-m", "sgg_d2", "predict", "a.png", "--output", "out"]
    subprocess.run([*command, "--boxes", "boxes.jsonl"], env=offline, check=True)
    written = read_lines("out/predictions.jsonl")
    assert written[0]["relations"][0]["predicate"] in ("ride", "on")
    failed = subprocess.run(command, env=offline, capture_output=True, text=True, check=False)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
    assert f"hf download {DETECTOR}" in failed.stderr
    assert read_lines("out/predictions.jsonl") == written


@needs_real_data
def test_the_shipped_weights_keep_their_validation_recall():
    predictor = Predictor()
    truths = (
        load_dataset(str(Path(REAL_DATA, "vrd/annotations_train.json")), with_images=True)
        .with_vocabulary(predictor.vocabulary)
        .graphs
    )
    scorer = Scorer(truths, predictor.vocabulary)
    for image, truth in enumerate(truths):
        blank, labels = (
            np.zeros((truth.height, truth.width, 3), np.uint8),
            NamedGraph(truth, predictor.vocabulary).labels(),
        )
        scorer.add(image, predictor(blank, truth.boxes, labels).graph)
    assert scorer.metrics()["R@50"] > 57
