"""Exported files against the models that they came from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import skimage.data
import torch
from helpers import GRAPH, ROOT, assert_refused, python_block, read_lines
from PIL import Image
from test_pretrained_detectors import detr, tuning  # noqa: F401

from sgg_d2 import InputError, Predictor
from sgg_d2.cli import main
from sgg_d2.modeling.relations.heads import IMPHead
from sgg_d2.structures.boxes import box_iou

IMAGES = [skimage.data.coffee(), skimage.data.astronaut()[:, 100:390], skimage.data.chelsea()[::4, ::4]]
PROPOSING = {f"{GRAPH}.PAIR_PROPOSAL.ABOVE_OBJECTS": 0, f"{GRAPH}.PAIR_PROPOSAL.PAIRS": 10}
MODELS = {
    "imp": {f"{GRAPH}.IMP.LABELS": True} | PROPOSING,
    "imp_on_proposals": {f"{GRAPH}.NODES": "proposals"},
    "schemata": {f"{GRAPH}.HEAD": "SchemataHead", f"{GRAPH}.FREQUENCY_BIAS": True, f"{GRAPH}.REQUIRE_OVERLAP": True},
    "one_label_a_box": {f"{GRAPH}.HEAD": "SchemataHead", f"{GRAPH}.ONE_LABEL_PER_BOX": True},
}


def finish_training(folder):
    """A few steps leave the pair proposer and the pixel gate unused, so pretend that there were more."""
    content = torch.load(path := Path(folder, "model_final.pth"))
    for key, value in content["model"].items():
        if key.endswith("proposer.steps"):
            value += 1000
        elif key.endswith("classifier.weight") and key.startswith("proposal_generator."):
            value *= 5
        elif key.endswith("gate.held_out_losses"):
            value.copy_(torch.tensor([1.0, 0.5]))
        elif key.endswith(("gate.weight", "predicates.rows")):
            value.copy_(0.1 + 0.1 * torch.randn_like(value) * (value.dim() > 0))
    torch.save(content, path)


def grainy(path):
    """On a flat background, many boxes would tie."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    return (pixels + np.random.default_rng(0).normal(0, 30, pixels.shape)).clip(0, 255).astype(np.uint8)


def assert_same_graph(ours, theirs):
    assert sorted(ours.labels()) == sorted(theirs.labels())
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
    model, images = Predictor("m", settings), [*IMAGES, grainy(scenes.with_name("0000.png"))]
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


@pytest.fixture(scope="module")
def exported(tmp_path_factory, model_folder):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    assert main(["export", "--model", str(model_folder), "--output", str(path)]) == 0
    return path


def test_the_manuals_ten_lines_need_no_pytorch_and_agree_with_the_command(cli, exported):
    shutil.copy(exported, "model.onnx")
    Image.fromarray(IMAGES[0]).save("photo.jpg")
    program = python_block("export.md") + "import sys; assert 'torch' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert cli("predict", "--model", "model.onnx", "--top-k", 10, "--output", "out", "photo.jpg").status == 0
    (record,) = read_lines("out/predictions.jsonl")
    names = [entry["label"] for entry in record["objects"]]
    expected = [f"{names[row['subject']]} {row['predicate']} {names[row['object']]}" for row in record["relations"]]
    assert [line.split(maxsplit=1)[1] for line in printed.splitlines()] == expected != []
    assert Path("out/photo.overlay.jpg").exists()


def test_the_file_has_the_documented_inputs_outputs_and_names(exported, model_folder):
    session, vocabulary = onnxruntime.InferenceSession(exported), Predictor(model_folder).vocabulary
    assert [(entry.name, entry.type) for entry in session.get_inputs()] == [("image", "tensor(uint8)")]
    outputs = ["boxes", "labels", "scores", "pairs", "predicates", "relation_scores"]
    assert [entry.name for entry in session.get_outputs()] == outputs
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["object_classes"]) == list(vocabulary.objects)
    assert json.loads(facts["predicate_classes"]) == list(vocabulary.predicates)
    assert str(ROOT).encode() not in exported.read_bytes()
    for shape in ((1, 1, 3), (3, 900, 3), (2500, 1800, 3)):
        boxes = session.run(["boxes"], {"image": np.full(shape, 128, np.uint8)})[0]
        assert ((boxes >= 0) & (boxes <= np.tile(shape[1::-1], 2))).all()


def test_what_cannot_be_done_is_refused_and_loses_nothing(cli, exported, model_folder, train_command, scenes):
    before, photograph = exported.read_bytes(), scenes.with_name("0000.png")
    assert_refused(cli("export", "--model", model_folder, "--output", exported), "exists already")
    assert exported.read_bytes() == before
    assert_refused(cli("export", "--model", model_folder, "--output", "model.pth"), ".onnx")
    assert_refused(cli("export", "--model", exported, "--output", "again.onnx"), "exported file already")
    assert cli(*train_command("m", **{f"{GRAPH}.HEAD": "MotifsHead", "DATASETS.TEST": []})).status == 0
    assert_refused(cli("export", "--model", "m", "--output", "m.onnx"), "MotifsHead")

    predict = ["predict", "--output", "out", photograph, "--model"]
    assert_refused(cli(*predict, exported, "--predicates", "on"), "are fixed")
    Path("cut.onnx").write_bytes(before[: len(before) // 2])
    assert_refused(cli(*predict, "cut.onnx"), "cut.onnx is not a file that")
    with pytest.raises(InputError, match="without --given-boxes"):
        Predictor(exported)(IMAGES[0], [[1, 1, 9, 9]])


def test_a_file_that_predicts_otherwise_is_not_kept(cli, model_folder, monkeypatch):
    forward = IMPHead.forward

    def untraceable(self, graph):
        output = forward(self, graph)
        output.predicate_logits[-1][:, 0] += 9 * (int(graph.pairs.shape[0]) == 12)
        return output

    monkeypatch.setattr(IMPHead, "forward", untraceable)
    assert_refused(cli("export", "--model", model_folder, "--given-boxes", "--output", "m.onnx"), "would not predict")
    assert not list(Path().glob("*onnx*"))


def test_a_file_can_take_no_tensor_from_another(cli, exported, scenes):
    onnx.save(onnx.load(exported), "outside.onnx", save_as_external_data=True, location="private.bin")
    run = cli("predict", "--model", "outside.onnx", "--output", "out", scenes.with_name("0000.png"))
    assert_refused(run, "outside.onnx is not a file that")


def test_int8_rounds_the_backbone_and_keeps_the_graph(cli, model_folder, scenes):
    photographs, model = sorted(scenes.parent.glob("*.png")), Predictor(model_folder)
    run = cli(
        "export", "--model", model_folder, "--given-boxes", "--int8", "--output", "m.onnx", "--check", *photographs
    )
    assert (run.status, run.err) == (0, "")
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in onnx.load("m.onnx").graph.initializer}
    given = (photographs[0], [[5, 5, 60, 50], [40, 30, 110, 100]], model.vocabulary.objects[:2])
    differences = np.abs(model(*given).graph.triplet_scores() - Predictor("m.onnx")(*given).graph.triplet_scores())
    assert 0 < differences.max() < 0.02
