"""Every shipped config builds, trains a step and predicts."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from helpers import GRAPH, ROOT, flat, needs_hub_model
from layouts import vg_image, write_nyu, write_vg150

from sgg_d2 import Predictor, add_sgg_config
from sgg_d2.config import set_vocabulary, tunes_detector
from sgg_d2.data import load_dataset
from sgg_d2.data.formats.nyu_source import prepare
from sgg_d2.engine import load_config

CONFIGS = sorted(
    path.relative_to(ROOT / "configs").as_posix()
    for path in (ROOT / "configs").rglob("*.yaml")
    if path.parent.name != "base"
)
# The first trains nothing, and the second needs weights of the model zoo's shapes.
TESTED_ELSEWHERE = ("starter.yaml", "small_data_faster_rcnn.yaml")
# Only what makes a step quick and needs no download. Every architecture stays as it is.
QUICK = {
    "SOLVER.MAX_ITER": 1,
    "SOLVER.IMS_PER_BATCH": 2,
    "MODEL.TIMM.PRETRAINED": False,
    "MODEL.WEIGHTS": "",
    "DATALOADER.NUM_WORKERS": 0,
    "INPUT.MIN_SIZE_TRAIN": [64],
    "INPUT.MIN_SIZE_TEST": 64,
    f"{GRAPH}.NODES_PER_IMAGE": 4,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 8,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 8,
    "OUTPUT_DIR": "m",
}


@pytest.fixture(scope="module")
def first_stage(tmp_path_factory):
    """Gives the weights of a config's detector, untrained, for the classes of `write_vg150`."""
    folder = tmp_path_factory.mktemp("first_stage")
    write_vg150(folder, [vg_image(0)])

    def weights_for(name):
        config = "base/x101" if "x101" in name else "detector_r50_fpn" if "fpn" in name else "detector_vgg16"
        if not (path := folder / f"{Path(config).name}.pth").exists():
            cfg = load_config(config, flat(QUICK | {f"{GRAPH}.HEAD": "FrequencyHead", f"{GRAPH}.SHARE_BOX_HEAD": True}))
            set_vocabulary(cfg, load_dataset(str(folder / "VG-SGG.h5")).vocabulary)
            weights = build_model(cfg).state_dict()
            # With no trained normalisation, each block of a deep ResNet would double its input.
            torch.save(
                {
                    key: value * (0.1 if key.endswith("conv3.norm.weight") else 1) if "norm" in key else value
                    for key, value in weights.items()
                },
                path,
            )
        return path

    yield weights_for
    for path in folder.glob("*.pth"):
        path.unlink()


@pytest.mark.parametrize("name", CONFIGS)
def test_detectron2_reads_the_config_as_we_do(name):
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(str(ROOT / "configs" / name))
    assert cfg == load_config(name)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in TESTED_ELSEWHERE])
def test_the_config_trains_a_step_and_predicts(cli, name, scenes, tmp_path, monkeypatch, request):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    # These checkpoints reach 2 GB with their optimizer state, and all that waits for the disk is the test.
    monkeypatch.setattr("os.fsync", lambda _: None)
    cfg, data = load_config(name), {}
    if encoder := cfg.MODEL.SCENE_GRAPH.SCHEMATA.TEXT_ENCODER:
        needs_hub_model(encoder)
    if cfg.MODEL.SCENE_GRAPH.HEAD == "NamesHead":
        needs_hub_model(cfg.MODEL.SCENE_GRAPH.NAMES.TEXT_ENCODER)
    if tunes_detector(cfg):
        needs_hub_model(cfg.MODEL.SCENE_GRAPH.DETECTOR)
    if "byol" in name:
        data = {"DATASETS.TRAIN": scenes.parent, "MODEL.BYOL.CROP_SIZE": 32}
    elif "nyu" in name:
        write_nyu(tmp_path / "nyu")
        prepare(tmp_path / "nyu")
    elif "vg150" in str(cfg.DATASETS.TRAIN):
        write_vg150(tmp_path / "vg", [vg_image(number) for number in range(14)] + [vg_image(20, 2)])
    else:
        data = {"DATASETS.TRAIN": scenes, "DATASETS.TEST": f"{scenes}[:20%]", "DATASETS.IMAGE_FREE": []}
    if cfg.MODEL.SCENE_GRAPH.FREEZE_DETECTOR and cfg.MODEL.SCENE_GRAPH.DETECTOR == "rcnn":
        data |= {"MODEL.WEIGHTS": request.getfixturevalue("first_stage")(name)}
    if name == "detector_r50_fpn.yaml":
        data |= {"MODEL.WEIGHTS": request.getfixturevalue("first_stage")(name), f"{GRAPH}.WEIGHTS_CLASSES": ""}
    try:
        assert cli("train", "--config-file", name, *flat(QUICK | data)).status == 0
        if "byol" in name:
            assert any(key.startswith("backbone.") for key in torch.load("m/model_final.pth")["model"])
            return
        (results,) = json.loads(Path("m/results.json").read_text()).values()
        assert all(0 <= metrics["R@50"] <= 100 for metrics in results.values())
        assert ("support_type_aware" in results.get("predcls", {})) == ("nyu" in name)
        predictor = Predictor("m")
        labels = predictor.vocabulary.objects[:2]
        graph = predictor(np.zeros((48, 64, 3), np.uint8), [[2, 2, 30, 30], [20, 9, 60, 40]], labels).graph
        assert len(graph.pairs) == (4 if "nyu" in name else 2)
        assert np.isfinite(graph.probabilities).all()
    finally:
        Path("m/model_final.pth").unlink(missing_ok=True)
        # A trainer and its hooks refer to each other, and hold up to 4 GB until they are collected.
        gc.collect()
