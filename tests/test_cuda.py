"""Whole runs on a GPU. Without one, they are skipped."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import GRAPH
from test_pretrained_detectors import detr, tuning  # noqa: F401

from sgg_d2 import Predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ON_GPU = {"MODEL.DEVICE": "cuda"}
HEADS = ["IMPHead", "SchemataHead", "MotifsHead", "PairMLPHead", "ExpertsHead", "NamesHead"]
HEADS += ["TransformerHead", "VCTreeHead", "PENetHead"]
BOXES, LABELS = [[5, 5, 60, 50], [40, 30, 110, 100], [10, 70, 50, 120]], [None, None, None]


def assert_predicts_alike_on_both_devices(scenes):
    photograph = sorted(scenes.parent.glob("*.png"))[0]
    on_gpu, on_cpu = (
        Predictor("m", ["MODEL.DEVICE", device])(photograph, BOXES, LABELS).graph for device in ("cuda", "cpu")
    )
    # cuDNN's convolutions round to TF32.
    np.testing.assert_allclose(np.sort(on_gpu.probabilities.ravel()), np.sort(on_cpu.probabilities.ravel()), atol=0.02)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("head", "nodes"), [(head, "given") for head in HEADS] + [("IMPHead", "proposals"), ("IMPHead", "detections")]
)
def test_a_model_trains_resumes_and_is_scored(cli, train_command, scenes, names_head, head, nodes, mixed):
    settings = ON_GPU | (names_head if head == "NamesHead" else {f"{GRAPH}.HEAD": head})
    settings |= {f"{GRAPH}.NODES": nodes, "SOLVER.AMP.ENABLED": mixed, "TEST.PRECISION": "auto" if mixed else "fp32"}
    assert cli(*train_command("m", **settings)).status == 0
    assert cli(*train_command("m", "--resume", **settings, **{"SOLVER.MAX_ITER": 6})).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert set(results) == {"predcls", "sgcls", "sgdet"}
    assert cli("predict", "--model", "m", "--output", "out", "--no-pictures", *scenes.parent.glob("*.png")).status == 0
    if not mixed:
        assert_predicts_alike_on_both_devices(scenes)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("keep_known", [False, True])
def test_a_detr_is_fine_tuned(cli, detr, scenes, keep_known, mixed):  # noqa: F811
    settings = {"SOLVER.AMP.ENABLED": mixed, "MODEL.DETR.KEEP_KNOWN": keep_known}
    assert cli(*tuning(detr, scenes, **ON_GPU, **settings)).status == 0
    assert_predicts_alike_on_both_devices(scenes)
