"""Model folders that 0.1.0 wrote, with what it predicted from them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from helpers import REFERENCE, TINY, flat, needs_hub_model, python_block

from sgg_d2 import Predictor, add_sgg_config
from sgg_d2.data import load_dataset, read_image
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.training.step import TrainingStep
from sgg_d2.structures import graph_from_instances

ARCHIVE = REFERENCE / "released" / "0.1.0.tar.xz"
WITH_DETECTOR = [
    "imp",
    "imp_proposals",
    "imp_detections",
    "schemata",
    "motifs",
    "pair_mlp",
    "frequency",
    "frozen_detector",
    "ignored_keys",
]
MODELS = [*WITH_DETECTOR, "imp_no_messages", "schemata_no_pixels"]
BOXES = [[10, 60, 50, 110], [60, 70, 100, 116], [65, 40, 95, 70]]
ARGUMENTS = {"labelled": (BOXES, ["ball", "block", "cone"]), "unlabelled": (BOXES,), "detected": ()}


@pytest.fixture(autouse=True)
def _unpacked(_isolated):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def expected(model):
    return json.loads(Path(model, "expected.json").read_text())


def assert_same(graph, wanted):
    np.testing.assert_allclose(graph.boxes, wanted["boxes"], atol=1e-2)
    assert graph.classes.tolist() == wanted["classes"]
    np.testing.assert_allclose(graph.object_scores, wanted["object_scores"], atol=1e-4)
    by_pair = dict(zip(map(tuple, graph.pairs.tolist()), graph.probabilities, strict=True))
    assert len(by_pair) == len(wanted["pairs"]) > 0
    np.testing.assert_allclose([by_pair[tuple(pair)] for pair in wanted["pairs"]], wanted["probabilities"], atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_it_predicts_the_same(model):
    predictor = Predictor(model, ["MODEL.DEVICE", "cpu"])
    for case, wanted in expected(model)["predictions"].items():
        assert_same(predictor("scenes/0000.png", *ARGUMENTS[case]).graph, wanted)


@pytest.mark.parametrize("model", WITH_DETECTOR)
def test_it_predicts_the_same_through_detectron2s_own_classes(model):
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(f"{model}/config.yaml")
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = f"{model}/model_final.pth", "cpu"
    instances = DefaultPredictor(cfg)(read_image("scenes/0000.png")[:, :, ::-1])["instances"]
    assert_same(graph_from_instances(instances), expected(model)["predictions"]["detected"])
    assert not instances.has("pred_masks")


@pytest.mark.parametrize("model", MODELS)
def test_it_resumes_with_its_optimizer_state_and_then_still_predicts(cli, model, monkeypatch):
    seen, run_step = [], TrainingStep.run_step

    def watched(step):
        names = {weights: name.replace("_branch", "_stage") for name, weights in step.model.named_parameters()}
        states = step.optimizer.state.items()
        seen.append(
            {names[key]: float(state.get("exp_avg", state.get("momentum_buffer")).abs().sum()) for key, state in states}
        )
        run_step(step)

    monkeypatch.setattr(TrainingStep, "run_step", watched)
    run = cli("train", "--config-file", f"{model}/config.yaml", "--resume", "SOLVER.MAX_ITER", 8)
    assert "from iteration 6" in run.out, run.err
    assert len(seen) == 2
    assert seen[0] == pytest.approx(expected(model)["momentum"], rel=1e-4)
    wanted = expected(model)["predictions"]["labelled"]
    assert_same(Predictor(f"{model}/model_0000005.pth")("scenes/0000.png", *ARGUMENTS["labelled"]).graph, wanted)
    assert len(Predictor(model)("scenes/0000.png", *ARGUMENTS["labelled"]).triplets()) == 6


def test_its_weights_decide_how_imp_runs_under_todays_config(cli):
    settings = ["MODEL.SCENE_GRAPH.IMP.NORMALIZE", True, "MODEL.DEVICE", "cpu"]
    assert_same(Predictor("imp", settings)("scenes/0000.png").graph, expected("imp")["predictions"]["detected"])
    assert cli("train", "--config-file", "imp/config.yaml", "OUTPUT_DIR", "tuned", *settings).status == 0
    assert not torch.load("tuned/model_final.pth")["model"]["roi_heads.relation_branch.head.normalize.on"]


def test_the_manuals_predicting_program_runs():
    Path("output").mkdir()
    Path("pair_mlp").rename("output/my_model")
    Path("photo.jpg").write_bytes(Path("scenes/0000.png").read_bytes())
    exec(python_block("predict.md", 1), {})
    assert Path("graph.jpg").exists()


def test_the_manuals_training_program_runs(monkeypatch):
    needs_hub_model("facebook/detr-resnet-50")
    for name in ("train.json", "test.json"):
        Path("scenes", name).write_bytes(Path("scenes/annotations.json").read_bytes())
    monkeypatch.chdir("scenes")
    quick = flat(TINY | {"MODEL.TIMM.PRETRAINED": False, "MODEL.TIMM.STAGES": [2]})
    quick += ["MODEL.RPN.IN_FEATURES", "['stage2']", "MODEL.ROI_HEADS.IN_FEATURES", "['stage2']"]
    exec(python_block("training.md").replace('"test.json"]', f'"test.json", *{quick}]'), scope := {})
    assert list(scope["trainer"].results["test.json"]) == ["predcls", "sgcls", "sgdet"]


def test_it_resumes_from_a_config_that_detectron2_read():
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file("imp/config.yaml")
    cfg.SOLVER.MAX_ITER, cfg.MODEL.DEVICE = 7, "cpu"
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=True)
    trainer.train()
    assert (trainer.start_iter, torch.load("imp/model_final.pth")["iteration"]) == (6, 6)


def test_its_parts_of_a_data_set_hold_the_images_that_they_held():
    config = Path("imp/config.yaml")
    config.write_text(config.read_text().replace("scenes/annotations.json", "scenes/annotations.json[:80%]"))
    (name,) = load_config(config).DATASETS.TRAIN
    assert sorted(graph.image_id for graph in load_dataset(name).graphs) == [0, 1, 2, 4]
