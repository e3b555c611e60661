"""The starter model, with its real weights."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from detectron2.config import get_cfg
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.engine import DefaultPredictor
from helpers import (
    REAL_DATA,
    ROOT,
    changed_copy,
    coco_content,
    flat,
    needs_hub_model,
    needs_real_data,
    python_block,
    read_lines,
    write_json,
)
from huggingface_hub import snapshot_download
from PIL import Image
from test_pretrained_detectors import detr  # noqa: F401
from transformers import DetrImageProcessor

from sgg_d2 import NamedGraph, Predictor, add_sgg_config
from sgg_d2.config import get_vocabulary
from sgg_d2.data import load_dataset
from sgg_d2.structures import graph_from_instances

DETECTOR, BACKBONE = "facebook/detr-resnet-50", "timm/vit_small_patch14_dinov2.lvd142m"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BLANK = np.full((400, 400, 3), 128, np.uint8)
ABOVE, BELOW = [150, 50, 250, 260], [60, 160, 340, 380]


@pytest.fixture(autouse=True)
def _downloaded():
    for name in (DETECTOR, BACKBONE, ENCODER):
        needs_hub_model(name)


@pytest.fixture(scope="module")
def starter():
    needs_hub_model(DETECTOR)
    return Predictor()


def offline_with(tmp_path, *models):
    """An environment with no network, and only `models` in its cache."""
    (cache := tmp_path / "cache").mkdir()
    for name in models:
        folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])).parents[1]
        (cache / folder.name).symlink_to(folder)
    return os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(cache), "HF_HUB_CACHE": str(cache)}


def test_the_weights_fit_in_the_package():
    assert sum(path.stat().st_size for path in (ROOT / "sgg_d2/starter").glob("*.safetensors")) < 20e6


def test_a_photograph_gives_a_sensible_graph_by_command_and_by_stock_predictor(cli):
    Image.fromarray(skimage.data.coffee()).save("coffee.png")
    assert "cup - on - " in cli("predict", "coffee.png", "--output", "out").out

    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(str(ROOT / "configs/starter.yaml"))
    instances = DefaultPredictor(cfg)(skimage.data.coffee()[:, :, ::-1])["instances"]
    triplets = NamedGraph(graph_from_instances(instances), get_vocabulary(cfg)).confident(5, 0.02).triplets()
    assert ("cup", "on") in [triplet[:2] for triplet in triplets]


def test_it_finds_cocos_classes_and_is_taught_the_others(starter):
    detector, names = starter.model.proposal_generator, np.array(starter.vocabulary.objects)
    coco = {entry["name"] for entry in COCO_CATEGORIES if entry["isthing"]}
    assert set(names[detector.known_classes[detector.known_classes >= 0]]) == coco
    assert {"hat", "plate", "shirt", "sunglasses", "sky", "road", "water", "building"} <= set(names[detector.is_taught])
    assert "cat" in starter(skimage.data.chelsea()).confident(10, 1).labels()


def test_a_hub_detector_serves_sgdet_for_a_model_with_other_classes(cli, train_command):
    assert cli(*train_command("m", **{"MODEL.SCENE_GRAPH.DETECTOR": DETECTOR})).status == 0
    assert '>sgdet</a></td><td class="number">0.0</td>' in re.sub(r">\s+<", "><", Path("m/report.html").read_text())

    Image.fromarray(skimage.data.coffee()).save("photo.jpg")
    predictor = Predictor("m", ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.5])
    assert "cup" in predictor("photo.jpg").labels()
    assert len(predictor.vocabulary.objects) == 4
    exec(python_block("predict.md", 1).replace("output/my_model", "m"), {})
    assert Path("graph.jpg").exists()


def test_a_detector_folder_serves_with_no_network_and_no_text_encoder(tmp_path, starter):
    folder = snapshot_download(DETECTOR, allow_patterns=["*.json", "*.safetensors"])
    Image.fromarray(skimage.data.coffee()).save("coffee.png")
    offline = offline_with(tmp_path, BACKBONE)
    command = [sys.executable, "-m", "sgg_d2", "predict", "coffee.png", "--output", "out", "--no-pictures"]
    subprocess.run([*command, "--set", "MODEL.SCENE_GRAPH.DETECTOR", folder], env=offline, check=True)
    written = read_lines("out/predictions.jsonl")
    assert [entry["label"] for entry in written[0]["objects"]] == starter("coffee.png").labels()

    failed = subprocess.run(command, env=offline, capture_output=True, text=True, check=False)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
    assert f"hf download {DETECTOR}" in failed.stderr
    assert read_lines("out/predictions.jsonl") == written


def test_another_detector_is_used_as_it_is(detr, caplog):  # noqa: F811
    DetrImageProcessor().save_pretrained(detr)
    predictor = Predictor(None, ["MODEL.SCENE_GRAPH.DETECTOR", str(detr), "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0])
    assert "used as it is" in caplog.text
    assert set() < set(predictor(skimage.data.coffee()).labels()) <= {"cone", "teapot", "sphere"}


def test_any_boxes_and_names_are_related(starter):
    assert not {"woman", "sweater", "pony"} & set(starter.vocabulary.objects)
    assert next(iter(starter.prior("woman", "sweater"))) in ("wear", "has", "in")
    assert starter(BLANK, [ABOVE, [160, 90, 240, 170]], ["woman", "sweater"]).triplets()[0].predicate == "wear"
    # A blank shows no pony, so this is for the names and the layout alone.
    blind = Predictor(None, ["MODEL.SCENE_GRAPH.DETECTOR", "none", "MODEL.SCENE_GRAPH.NAMES.PIXEL_WEIGHT", 0.0])
    assert blind(BLANK, [ABOVE, BELOW], ["woman", "pony"]).triplets()[0][:3] in (
        ("woman", "ride", "pony"),
        ("woman", "on", "pony"),
    )
    assert starter(skimage.data.astronaut(), [[20, 15, 365, 511]]).labels() == ["person"]


@pytest.mark.parametrize(
    ("first", "second", "shift"),
    [
        ("left of", "right of", [200, 0]),
        ("to the left of", "to the right of", [200, 0]),
        ("above", "below", [0, 200]),
        ("high above", "underneath", [0, 200]),
    ],
)
def test_opposites_are_told_apart_by_trained_names_and_by_new_ones(starter, first, second, shift):
    branch, box = starter.model.relation_branch, np.array([40, 40, 140, 140])
    asked = Predictor(None, ["MODEL.SCENE_GRAPH.DETECTOR", "none"], predicates=[first, second])
    assert (first in branch.vocabulary.predicates) == (first in ("left of", "above"))
    for labels in (["cup", "bottle"], ["lamp", "chair"], ["dog", "person"]):
        graph = asked(BLANK, [box, box + shift * 2], labels)
        assert dict(zip(graph.graph.pairs[:, 0], graph.predicate_names(), strict=True)) == {0: first, 1: second}


def test_it_is_evaluated_on_a_test_sets_own_names(cli, tmp_path):
    content = coco_content()
    content["rel_categories"][1]["name"] = "be dressed in"
    for name in ("a.png", "b.png"):
        Image.fromarray(BLANK[:80, :100]).save(name)
    data = ["DATASETS.TEST", write_json(tmp_path / "a.json", content), "TEST.TASKS", "['predcls']"]
    assert cli("train", "--config-file", "starter", "--eval-only", *data, "OUTPUT_DIR", "m").status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert results["predcls"]["R@20/be dressed in"] == 100


def test_it_is_fine_tuned_resumed_and_keeps_what_it_knew(cli, scenes, starter):
    def rename(content):
        for category, name in zip(content["categories"], ["backpack", "handbag", "hat"], strict=False):
            category["name"] = name

    data = changed_copy(scenes, Path("renamed"), rename)
    settings = {"DATASETS.TRAIN": data, "MODEL.SCENE_GRAPH.NEW_VOCABULARY": True, "OUTPUT_DIR": "m"}
    settings |= {"SOLVER.BASE_LR": 1e-11, "SOLVER.IMS_PER_BATCH": 1, "INPUT.MIN_SIZE_TRAIN": [96]}
    for steps in (1, 2):
        assert (
            cli("train", "--config-file", "starter", "--resume", *flat(settings), "SOLVER.MAX_ITER", steps).status == 0
        )
    tuned, own = Predictor("m"), load_dataset(data).vocabulary
    assert tuned.vocabulary == own
    assert {"on", "inside"} <= set(tuned.predicates) <= set(own.predicates)
    asked = Predictor(None, ["MODEL.SCENE_GRAPH.DETECTOR", "none"], predicates=["on", "inside"])
    before, after = asked.prior("hat", "backpack"), tuned.prior("hat", "backpack")
    assert after["on"] / after["inside"] == pytest.approx(before["on"] / before["inside"], rel=1e-3)
    ours, theirs = (model.model.proposal_generator.queries.classifier.weight for model in (tuned, starter))
    torch.testing.assert_close(ours[own.objects.index("hat")], theirs[starter.vocabulary.objects.index("hat")])


@needs_real_data
def test_the_shipped_weights_keep_their_recall_and_their_export_agrees(cli, starter):
    dataset = load_dataset(str(Path(REAL_DATA, "vrd/annotations_train.json[96%:]")), with_images=True)
    settings = ["DATASETS.TEST", dataset.source + "[96%:]", "OUTPUT_DIR", "m"]
    assert cli("train", "--config-file", "starter", "--eval-only", *settings).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert results["predcls"]["R@50"] > 55
    assert results["sgdet"]["R@50"] > 12

    photographs = [graph.file_name for graph in dataset.graphs[:3]]
    assert cli("export", "--output", "starter.onnx", "--check", *photographs).status == 0
    exported = Predictor("starter.onnx")
    for photograph in photographs:
        ours, theirs = (list(map(str, side(photograph).confident(5, 0.05).triplets())) for side in (starter, exported))
        assert ours == theirs


def test_half_precision_is_the_default_where_the_cpu_has_it_and_shows_the_same_graph(monkeypatch):
    needs_hub_model(DETECTOR)
    predictor, photograph = Predictor(None, ["INPUT.MIN_SIZE_TEST", 168, "MODEL.DEVICE", "cpu"]), skimage.data.camera()
    photograph = np.dstack([photograph] * 3)
    full = predictor(photograph).confident(2).triplets()
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    half = predictor(photograph).confident(2).triplets()
    assert list(map(str, half)) == list(map(str, full)) != []
    assert 0 < max(abs(one.score - other.score) for one, other in zip(half, full, strict=True)) < 0.03
