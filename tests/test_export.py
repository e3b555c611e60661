"""Exported files against the models that they came from."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from helpers import GRAPH
from test_pretrained_detectors import detr, tuning  # noqa: F401

from sgg_d2 import Predictor
from sgg_d2.structures.boxes import box_iou

IMAGES = [skimage.data.coffee(), skimage.data.astronaut()[:, 100:390], skimage.data.chelsea()[::4, ::4]]
PROPOSING = {f"{GRAPH}.PAIR_PROPOSAL.ABOVE_OBJECTS": 0, f"{GRAPH}.PAIR_PROPOSAL.PAIRS": 10}
MODELS = {
    "imp": {f"{GRAPH}.IMP.LABELS": True} | PROPOSING,
    "imp_on_proposals": {f"{GRAPH}.NODES": "proposals"},
    "schemata": {f"{GRAPH}.HEAD": "SchemataHead", f"{GRAPH}.FREQUENCY_BIAS": True, f"{GRAPH}.REQUIRE_OVERLAP": True},
}


def finish_training(folder):
    """A few steps leave the pair proposer and the pixel gate unused, so pretend that there were more."""
    content = torch.load(path := Path(folder, "model_final.pth"))
    for key, value in content["model"].items():
        if key.endswith("proposer.steps"):
            value += 1000
        elif key.endswith("gate.held_out_losses"):
            value.copy_(torch.tensor([1.0, 0.5]))
        elif key.endswith(("gate.weight", "predicates.rows")):
            value.copy_(0.1 + 0.1 * torch.randn_like(value) * (value.dim() > 0))
    torch.save(content, path)


def assert_same_graph(ours, theirs):
    assert ours.labels() == theirs.labels() or sorted(ours.labels()) == sorted(theirs.labels())
    ours, theirs = ours.graph, theirs.graph
    assert len(ours.pairs) == len(theirs.pairs)
    if len(ours.boxes):
        assert box_iou(ours.boxes, theirs.boxes).max(axis=1).min() > 0.98
        np.testing.assert_allclose(np.sort(ours.object_scores), np.sort(theirs.object_scores), rtol=0.01)
    np.testing.assert_allclose(ours.triplet_scores(), theirs.triplet_scores(), rtol=0.02)
    assert sorted(map(tuple, ours.triples())) == sorted(map(tuple, theirs.triples()))


def assert_exports(cli, scenes, *settings):
    """Both forms, on photographs and scenes of several sizes, with many objects, one and none."""
    finish_training("m")
    flags = [word for key, value in zip(settings[::2], settings[1::2], strict=True) for word in ("--set", key, value)]
    model, images = Predictor("m", settings), [*IMAGES, sorted(scenes.parent.glob("*.png"))[0]]
    run = cli("export", "--model", "m", "--output", "m.onnx", *flags)
    assert "agree with PyTorch's" in run.out, run.err
    exported = Predictor("m.onnx")
    for image in images:
        assert len(model(image).graph.pairs) > 1
        assert_same_graph(model(image), exported(image))

    run = cli("export", "--model", "m", "--output", "given.onnx", "--given-boxes", *flags)
    assert run.status == 0, run.err
    exported, names, generator = Predictor("given.onnx"), [None, *model.vocabulary.objects], np.random.default_rng(0)
    for count in (0, 1, 2, 9):
        corners = generator.uniform(0, 200, (count, 2))
        boxes = np.hstack([corners, corners + generator.uniform(20, 190, (count, 2))])
        given = (IMAGES[0], boxes, [names[row % len(names)] for row in range(count)])
        assert_same_graph(model(*given), exported(*given))

    for name, change, count in (
        ("none", ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0), 0),
        ("one", (f"{GRAPH}.NODES_PER_IMAGE", 1), 1),
    ):
        assert cli("export", "--model", "m", "--output", f"{name}.onnx", "--set", *change).status == 0
        found = Predictor(f"{name}.onnx")(IMAGES[0])
        assert len(found.graph.boxes) == count
        assert_same_graph(Predictor("m", change)(IMAGES[0]), found)


@pytest.mark.parametrize("name", MODELS)
def test_the_papers_models_export(cli, train_command, scenes, name):
    assert cli(*train_command("m", **MODELS[name], **{"DATASETS.TEST": []})).status == 0
    assert_exports(cli, scenes)


@pytest.mark.parametrize("like_the_starter", [False, True])
def test_a_fine_tuned_detr_exports(cli, detr, scenes, names_head, like_the_starter):  # noqa: F811
    settings = PROPOSING | {"DATASETS.TEST": [], f"{GRAPH}.NODES_PER_IMAGE": 8}
    settings |= names_head | {"MODEL.DETR.KEEP_KNOWN": True} if like_the_starter else {}
    assert cli(*tuning(detr, scenes, **settings)).status == 0
    assert_exports(cli, scenes, *(["TEST.PREDICATES", "['on','beneath']"] if like_the_starter else []))
