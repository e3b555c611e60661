"""Fine-tuning a hub DETR or a model-zoo detector to a user's classes, in the small-data recipe."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import yaml
from detectron2 import model_zoo
from detectron2.modeling import build_model
from helpers import (
    GRAPH,
    assert_refused,
    backward,
    changed_copy,
    flat,
    needs_hub_model,
    random_input,
    read_lines,
    weights_in,
)
from transformers import (
    AutoModelForObjectDetection,
    DetrConfig,
    DetrForObjectDetection,
    ResNetConfig,
    YolosConfig,
)

from sgg_d2 import Predictor, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data.shapes import write_scenes
from sgg_d2.engine import load_config

LABELS = ("N/A", "Cone", "teapot", "sphere")
NARROW = {
    "MODEL.DEVICE": "cpu",
    "MODEL.TIMM.NAME": "test_resnet",
    "MODEL.TIMM.PRETRAINED": False,
    "MODEL.TIMM.STAGES": [2],
    "MODEL.TIMM.STRIDE": 0,
    "MODEL.ROI_HEADS.IN_FEATURES": ["stage2"],
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.DETR.CELL_DIM": 16,
    f"{GRAPH}.EXPERTS.WIDTH": 16,
    "INPUT.MIN_SIZE_TRAIN": [128],
    "INPUT.MIN_SIZE_TEST": 128,
}
FROZEN_RATE = {"SOLVER.MAX_ITER": 1, "SOLVER.BASE_LR": 1e-12}


def save_tiny_detr(folder, backbone):
    torch.manual_seed(0)
    sizes = {f"{half}_{size}": 2 for half in ("encoder", "decoder") for size in ("layers", "attention_heads")}
    model = DetrForObjectDetection(
        DetrConfig(
            backbone_config=backbone,
            d_model=16,
            encoder_ffn_dim=16,
            decoder_ffn_dim=16,
            num_queries=12,
            init_std=0.3,
            id2label=dict(enumerate(LABELS)),
            **sizes,
        )
    )
    for name, values in model.named_buffers():
        if "running" in name or "bias" in name:
            values.uniform_(0.2, 1.5)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["timm", "resnet"])
def any_detr(request, tmp_path_factory):
    backbones = {
        "timm": {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [4]},
        "resnet": ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1, 1, 1, 1]),
    }
    return save_tiny_detr(tmp_path_factory.mktemp("detr"), backbones[request.param])


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1, 1, 1, 1])
    return save_tiny_detr(tmp_path_factory.mktemp("detr"), backbone)


def tuning(detector, scenes, output="m", *flags, **settings):
    data = {"DATASETS.TRAIN": scenes, "DATASETS.TEST": scenes, "OUTPUT_DIR": output, "SOLVER.MAX_ITER": 3}
    return [
        "train",
        "--config-file",
        "small_data",
        *flags,
        *flat(NARROW | {f"{GRAPH}.DETECTOR": detector} | data | settings),
    ]


def untrained(detector, objects, **settings):
    cfg = load_config("small_data", flat(NARROW | {f"{GRAPH}.DETECTOR": detector} | settings))
    set_vocabulary(cfg, Vocabulary(objects, ("on", "left of", "right of")))
    return build_model(cfg)


def assert_starts_as_the_library(detector, names, image):
    """With the same classes, our parts must give the detections of the library's whole model."""
    keep_all = {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0, "MODEL.ROI_HEADS.NMS_THRESH_TEST": 1.0}
    keep_all |= {f"{GRAPH}.NODE_NMS_THRESH": 1.0, f"{GRAPH}.NODES_PER_IMAGE": 5, f"{GRAPH}.RESCORE_DETECTIONS": False}
    theirs = AutoModelForObjectDetection.from_pretrained(detector)
    rows = [theirs.config.id2label[row] for row in range(theirs.config.num_labels)]
    ours = untrained(detector, names, **keep_all, **{"MODEL.DETR.CELL_DIM": 0}).eval()
    found = ours([{"image": torch.from_numpy(image[:, :, ::-1].copy()).permute(2, 0, 1)}])[0]["instances"]
    pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        output = theirs(torch.tensor(pixels).float().permute(2, 0, 1)[None])
    scores, classes = output.logits[0][:, [*map(rows.index, names), -1]].softmax(dim=1)[:, :-1].max(dim=1)
    best = scores.argsort(descending=True)[:5]
    centres, sizes = (output.pred_boxes[0, best] * torch.tensor(image.shape[1::-1] * 2)).chunk(2, dim=1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(min=0)
    torch.testing.assert_close(found.scores, scores[best], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        found.pred_boxes.tensor, boxes.minimum(torch.tensor(image.shape[1::-1] * 2)), atol=0.02, rtol=0
    )
    assert found.pred_classes.tolist() == classes[best].tolist()


def test_it_starts_as_the_pretrained_detector_with_its_classes_in_another_order(any_detr):
    assert_starts_as_the_library(any_detr, ("sphere", "Cone", "teapot"), skimage.data.coffee()[::4, ::4])


def test_the_real_detr_starts_as_it_was():
    needs_hub_model("facebook/detr-resnet-50")
    names = ("spoon", "cup", "dining table", "bowl")
    assert_starts_as_the_library("facebook/detr-resnet-50", names, skimage.data.coffee()[::2, ::2])


def test_classes_start_from_the_pretrained_rows_by_name_and_by_alias(cli, detr, scenes):
    run = cli(*tuning(detr, scenes, **FROZEN_RATE, **{f"{GRAPH}.ALIASES": [["ball", "sphere"]]}))
    assert "2 of 4 classes start from" in run.out
    theirs = AutoModelForObjectDetection.from_pretrained(detr).class_labels_classifier.weight
    ours = weights_in("m")["proposal_generator.queries.classifier.weight"]
    torch.testing.assert_close(ours[[1, 2, 4]], theirs[[3, 1, 4]])
    assert torch.cdist(ours[[0, 3]], theirs).min() > 0.1


def test_the_model_folder_holds_the_detector_and_needs_no_hub(cli, any_detr, scenes, tmp_path):
    shutil.copytree(any_detr, "detr")
    assert cli(*tuning("detr", scenes)).status == 0
    image = scenes.with_name("0000.png")
    before = Predictor("m")(image).graph
    assert len(before.pairs) > 0
    shutil.rmtree("detr")
    Path("copy").mkdir()
    for name in ("config.yaml", "model_final.pth"):
        shutil.copy(Path("m", name), "copy")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "sgg_d2", "predict", "--model", "copy", "--no-pictures", "--output", "out", image]
    subprocess.run([*command, "--threshold", "0", "--top-k", "1"], env=offline, check=True)
    best = read_lines("out/predictions.jsonl")[0]["relations"][0]
    assert best["score"] == pytest.approx(before.predicate_scores[0], rel=1e-4)


def test_it_resumes_and_is_evaluated_from_the_shipped_config_at_the_size_that_it_chose(cli, detr, scenes):
    from_data = {"INPUT.MIN_SIZE_TRAIN": [-1], "INPUT.MIN_SIZE_TEST": -1}
    assert cli(*tuning(detr, scenes, **from_data)).status == 0
    assert cli(*tuning(detr, scenes, "m", "--resume", **from_data, **{"SOLVER.MAX_ITER": 5})).status == 0
    trained = json.loads(Path("m/results.json").read_text())
    assert (
        cli(*tuning(detr, scenes, "e", "--eval-only", **from_data, **{"MODEL.WEIGHTS": "m/model_final.pth"})).status
        == 0
    )
    assert json.loads(Path("e/results.json").read_text()) == trained


def test_only_the_decoder_half_trains_and_more_slowly(cli, detr, scenes):
    assert cli(*tuning(detr, scenes, "start", **FROZEN_RATE)).status == 0
    assert cli(*tuning(detr, scenes, **{"SOLVER.MAX_ITER": 1, "SOLVER.WARMUP_ITERS": 0})).status == 0
    start, end = weights_in("start"), weights_in("m")

    def moved(part):
        return max((end[key] - start[key]).abs().max() for key in start if f"proposal_generator.{part}" in key)

    assert moved("encoder.") == 0
    # Adam's first step is the learning rate.
    assert moved("queries.transformer.") == pytest.approx(0.002 * 0.075, rel=0.1)
    assert moved("queries.classifier.") == pytest.approx(0.002, rel=0.1)


def test_a_tuned_model_is_tuned_again_with_one_more_class(cli, detr, scenes, tmp_path):
    def with_new_first_class(content):
        content["categories"].insert(0, {"id": -5, "name": "anvil"})

    more = changed_copy(scenes, tmp_path / "more", with_new_first_class)
    assert cli(*tuning(detr, scenes)).status == 0
    again = FROZEN_RATE | {"OUTPUT_DIR": "n", "DATASETS.TRAIN": more, f"{GRAPH}.NEW_VOCABULARY": True}
    assert cli("train", "--config-file", "m/config.yaml", *flat(again)).status == 0
    old, new = weights_in("m"), weights_in("n")
    rows = [Predictor("n").vocabulary.objects.index(name) for name in Predictor("m").vocabulary.objects]
    for part in ("queries.classifier", "cells.classifier", "to_classes.0.1", "to_classes.1.1"):
        torch.testing.assert_close(new[key := f"proposal_generator.{part}.weight"][[*rows, 5]], old[key])
    torch.testing.assert_close(new[key := "proposal_generator.queries.queries.weight"], old[key])


def test_a_model_with_no_detector_gains_a_pretrained_one(cli, detr, scenes):
    assert cli(*tuning("none", scenes)).status == 0
    assert (
        cli("train", "--config-file", "m/config.yaml", *flat({"OUTPUT_DIR": "n", f"{GRAPH}.DETECTOR": detr})).status
        == 0
    )
    theirs = AutoModelForObjectDetection.from_pretrained(detr).model.input_projection.weight
    torch.testing.assert_close(weights_in("n")["proposal_generator.encoder.projection.weight"], theirs)


def test_a_tuned_detector_can_be_left_out_but_not_renamed(cli, detr, scenes):
    assert cli(*tuning(detr, scenes)).status == 0
    evaluate = ["train", "--config-file", "m/config.yaml", "--eval-only", f"{GRAPH}.DETECTOR"]
    assert_refused(cli(*evaluate, "someone/other"), "its own fine-tuned", "someone/other")
    assert cli(*evaluate, "none").status == 0


def test_a_tuned_model_learns_from_a_table_and_keeps_its_detector(cli, detr, scenes):
    assert cli(*tuning(detr, scenes)).status == 0
    Path("t.csv").write_text("subject,predicate,object,count\nball,on,block,3\ncone,inside,frame,1\n")
    settings = {"OUTPUT_DIR": "n", "DATASETS.TRAIN": "t.csv", "SOLVER.MAX_ITER": 21, "TEST.EVAL_PERIOD": 15}
    assert cli("train", "--config-file", "m/config.yaml", *flat(settings)).status == 0
    old, new = weights_in("m"), weights_in("n")
    assert {key.split(".")[1] for key in old if not torch.equal(old[key], new[key])} == {"relation_branch"}


def test_a_frozen_tuned_detector_stays_as_it_is(cli, detr, scenes):
    assert cli(*tuning(detr, scenes)).status == 0
    frozen = {"OUTPUT_DIR": "n", f"{GRAPH}.FREEZE_DETECTOR": True}
    assert cli("train", "--config-file", "m/config.yaml", *flat(frozen)).status == 0
    old, new = weights_in("m"), weights_in("n")
    assert {key.split(".")[1] for key in old if not torch.equal(old[key], new[key])} == {"relation_branch"}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("sizes", [[(4, 3, (64, 96)), (2, 1, (100, 50))], [(0, 0)]], ids=str)
def test_any_batch_gives_every_parameter_a_gradient(detr, sizes, autocast):
    model = untrained(detr, tuple("abcd"))
    with torch.autocast("cpu", enabled=autocast):
        losses = backward(model, [random_input(*size) for size in sizes])
    assert {"loss_detr", "loss_cells", "loss_rescoring"} <= losses.keys()
    assert [
        name
        for name, p in model.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())
    ] == []


def test_padding_in_a_batch_changes_no_detection(detr):
    model = untrained(
        detr, tuple("abcd"), **{"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0, "MODEL.DETR.CELL_DIM": 0}
    ).eval()
    detector, items = model.proposal_generator, [random_input(2, size=size) for size in ((64, 96), (160, 64))]
    memories = [detector.encoder([item["image"]])["memory"] for item in items]
    maps = {"stage2": torch.randn(2, model.backbone.output_shape()["stage2"].channels, 20, 12)}
    together = detector(memories, [], maps, [(64, 96), (160, 64)])[0][0]
    (alone,), _ = detector(memories[:1], [], {"stage2": maps["stage2"][:1, :, :8]}, [(64, 96)])
    torch.testing.assert_close(together.pred_boxes.tensor, alone.pred_boxes.tensor, atol=1e-3, rtol=0)


def test_the_encoder_runs_once_an_image_and_never_for_given_boxes(detr):
    model, item, runs = untrained(detr, tuple("abcd")), random_input(3), []
    model.proposal_generator.encoder.register_forward_hook(lambda *_: runs.append(1))
    for _ in range(2):
        backward(model, [item])
    model.eval().tasks = ("predcls", "sgcls")
    model([random_input(3)])
    assert len(runs) == 1


def test_it_learns_to_find_and_relate_new_classes(cli, detr, tmp_path):
    settings = {
        "DATASETS.TEST": write_scenes(tmp_path / "test", 20, seed=1),
        "MODEL.TIMM.FROZEN": False,
        "MODEL.RESNETS.NORM": "BN",
        "MODEL.DETR.CELL_DIM": 48,
        f"{GRAPH}.EXPERTS.WIDTH": 48,
        f"{GRAPH}.EXPERTS.MEMBERS": 1,
        "SOLVER.DETECTOR_LR_FACTOR": 1.0,
        "SOLVER.BASE_LR": 0.004,
        "SOLVER.MAX_ITER": 300,
    }
    assert cli(*tuning(detr, write_scenes(tmp_path / "train", 100, seed=0), **settings)).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert (results["predcls"]["R@20"] > 90, results["sgdet"]["R@20"] > 50) == (True, True), results["sgdet"]


def test_another_kind_of_detector_is_refused_by_name(cli, scenes):
    YolosConfig().save_pretrained("yolos")
    assert_refused(cli(*tuning("yolos", scenes)), "yolos", "MODEL.DETR.TUNE False")


@pytest.mark.parametrize(
    "change",
    [
        {"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:someone/model"}},
        {"backbone_config": {"model_type": "bert"}},
        {"decoder_layers": 10**9},
        {"decoder_ffn_dim": 10**9},
        {"d_model": "wide"},
    ],
    ids=str,
)
def test_a_stored_architecture_fetches_nothing_and_is_bounded(cli, detr, scenes, change):
    assert cli(*tuning(detr, scenes, **FROZEN_RATE, **{"DATASETS.TEST": []})).status == 0
    config = yaml.safe_load(Path("m/config.yaml").read_text())
    config["MODEL"]["DETR"]["ARCHITECTURE"] = json.dumps(json.loads(config["MODEL"]["DETR"]["ARCHITECTURE"]) | change)
    Path("m/config.yaml").write_text(yaml.safe_dump(config))
    assert_refused(cli("predict", "--model", "m", "--output", "out", scenes.with_name("0000.png")), "ARCHITECTURE")


def test_the_recipe_trains_with_no_detector_too(cli, scenes):
    assert cli(*tuning("none", scenes)).status == 0
    assert list(*json.loads(Path("m/results.json").read_text()).values()) == ["predcls", "sgcls"]


@pytest.fixture(scope="module")
def zoo_weights(tmp_path_factory):
    """A file of the model zoo's form and shapes, and its tensors."""
    cfg = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml")
    cfg.MODEL.DEVICE = "cpu"
    # As in trained weights, each block adds little, so that the activations stay finite.
    weights = {
        key: value * (0.1 if "norm.weight" in key else 1) for key, value in build_model(cfg).state_dict().items()
    }
    path = tmp_path_factory.mktemp("zoo") / "model_final.pkl"
    path.write_bytes(
        pickle.dumps({"model": {key: value.numpy() for key, value in weights.items()}, "__author__": "zoo"})
    )
    yield path, weights
    path.unlink()


def zoo_tuning(path, scenes, **settings):
    quick = {"INPUT.MIN_SIZE_TRAIN": [64], "SOLVER.IMS_PER_BATCH": 1, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8}
    quick |= {"MODEL.RPN.POST_NMS_TOPK_TRAIN": 8, "MODEL.RPN.POST_NMS_TOPK_TEST": 8, "DATALOADER.NUM_WORKERS": 0}
    data = {"MODEL.DEVICE": "cpu", "MODEL.WEIGHTS": path, "DATASETS.TRAIN": scenes, "OUTPUT_DIR": "m"}
    return ["train", "--config-file", "small_data_faster_rcnn", *flat(FROZEN_RATE | quick | data | settings)]


def test_a_zoo_detector_keeps_all_its_weights_and_its_rows_by_name(cli, zoo_weights, scenes):
    path, theirs = zoo_weights
    run = cli(*zoo_tuning(path, scenes, **{f"{GRAPH}.ALIASES": [["ball", "sports ball"], ["frame", "tv"]]}))
    assert (run.status, "Anchor sizes" in run.out) == (0, True), run.err
    ours, predictor = weights_in("m"), "roi_heads.box_predictor"
    for key in (key for key in theirs if not key.startswith(predictor)):
        torch.testing.assert_close(ours[key], theirs[key])
    # Among COCO's 80, "sports ball" is 32 and "tv" is 62.
    torch.testing.assert_close(ours[key := f"{predictor}.cls_score.weight"][[1, 3, 4]], theirs[key][[32, 62, 80]])
    torch.testing.assert_close(ours[key := f"{predictor}.bbox_pred.weight"][4:8], theirs[key][128:132])
    embedder = ours["roi_heads.relation_branch.regions.object_embedder.fc2.weight"]
    torch.testing.assert_close(embedder, theirs["roi_heads.box_head.fc2.weight"])
    graph = Predictor("m", ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0])(scenes.with_name("0000.png")).graph
    assert len(graph.pairs) > 0
    assert np.isfinite(graph.probabilities).all()
    Path("m/model_final.pth").unlink()


@pytest.mark.parametrize(("name", "words"), [("voc_2007_train", "20 classes"), ("nothing", "no data set")])
def test_zoo_weights_under_other_names_are_refused(cli, zoo_weights, scenes, name, words):
    assert_refused(cli(*zoo_tuning(zoo_weights[0], scenes, **{f"{GRAPH}.WEIGHTS_CLASSES": name})), words)
