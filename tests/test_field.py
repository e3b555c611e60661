"""The field's heads, detector and files, against what its own code gives for them."""

import json
import pickle
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import seeded
import torch
from detectron2.modeling import build_model
from helpers import (
    GRAPH,
    REAL_DATA,
    REFERENCE,
    VOCABULARY,
    assert_refused,
    coco_content,
    flat,
    needs_real_data,
    write_json,
)
from torch.nn import functional as F

from sgg_d2.config import set_vocabulary
from sgg_d2.data import load_dataset
from sgg_d2.engine import load_config
from sgg_d2.modeling.relations.heads import PENetHead, TransformerHead, VCTreeHead
from sgg_d2.modeling.relations.heads.trees import Forest

HEADS = {TransformerHead: {"object_layers": 2, "edge_layers": 1, "attention_heads": 2}, VCTreeHead: {}, PENetHead: {}}


def seeded_head(kind):
    return seeded.with_seeded_weights(kind(seeded.SPEC, width=16, label_dim=6, **HEADS[kind]))


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
@pytest.mark.parametrize("kind", HEADS)
def test_a_head_reproduces_its_public_implementation(kind, task):
    expected, name = np.load(REFERENCE / "heads.npz"), f"{kind.__name__}/{task}"
    with torch.no_grad():
        output = seeded_head(kind)(seeded.seeded_graph(with_labels=task == "predcls"))
    np.testing.assert_allclose(output.predicate_logits[0], expected[f"{name}/predicates"], atol=1e-4)
    if task == "sgcls":
        np.testing.assert_allclose(output.object_logits[0], expected[f"{name}/objects"], atol=1e-4)


def test_penets_losses_are_its_authors():
    graph, expected = seeded.seeded_graph(with_labels=True), np.load(REFERENCE / "heads.npz")
    targets = F.one_hot(seeded.seeded_predicates(graph), seeded.SPEC.num_predicates + 1).float()
    losses = seeded_head(PENetHead)(replace(graph, true_labels=graph.labels, true_predicates=targets)).losses
    for name in ("loss_prototype_angles", "loss_prototype_gaps", "loss_prototype_distance"):
        assert losses[name].item() == pytest.approx(expected[f"PENetHead/{name}"], rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_is_the_maximum_spanning_one(seed):
    from scipy.sparse.csgraph import minimum_spanning_tree

    torch.manual_seed(seed)
    scores = (half := torch.rand(9, 9)) + half.T
    forest, total = Forest.spanning(scores, torch.zeros(9, dtype=torch.int64)), 0
    for parent in range(9):
        child = forest.children[parent, 0]
        while child < 9:
            total, child = total + scores[parent, child], forest.children[child, 1]
    assert total == pytest.approx(-minimum_spanning_tree(-scores.numpy()).sum(), rel=1e-5)
    assert sorted(torch.cat(forest.levels).tolist()) == list(range(9))


def test_an_imported_detector_gives_the_detections_and_features_that_it_gave_before(cli):
    expected = np.load(REFERENCE / "detector.npz")
    stored = {
        f"module.{key}": value for key, value in seeded.seeded_detector(json.loads(str(expected["shapes"]))).items()
    }
    stored["module.roi_heads.relation.predictor.weight"] = torch.zeros(1)
    torch.save({"model": stored, "iteration": 7}, "theirs.pth", _use_new_zipfile_serialization=False)
    assert "4 classes" in cli("import-detector", "theirs.pth", "ours.pth").out
    assert_refused(cli("import-detector", "theirs.pth", "ours.pth"), "ours.pth", "new file")

    resnet = {"DEPTH": 50, "NUM_GROUPS": 2, "WIDTH_PER_GROUP": 2, "STEM_OUT_CHANNELS": 4, "RES2_OUT_CHANNELS": 4}
    narrow = {"MODEL.FPN.OUT_CHANNELS": 4, "MODEL.ROI_BOX_HEAD.FC_DIM": 8, f"{GRAPH}.TRANSFORMER.WIDTH": 8}
    narrow |= {f"MODEL.RESNETS.{key}": value for key, value in resnet.items()} | {"MODEL.DEVICE": "cpu"}
    set_vocabulary(cfg := load_config("transformer_x101", flat(narrow)), VOCABULARY)
    model = build_model(cfg).eval()
    model.load_state_dict(model.state_dict() | (weights := torch.load("ours.pth")["model"]))
    regions = model.relation_branch.regions
    regions.object_embedder.load_state_dict(
        {key.split("box_head.")[1]: value for key, value in weights.items() if "box_head" in key}
    )

    # A box with no width or height is no node here.
    kept = (expected["boxes"][:, 2:] > expected["boxes"][:, :2]).all(axis=1)
    inputs = [{"image": seeded.seeded_image()}]
    found = model(inputs)[0]["instances"][: int(kept.sum())]
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"][kept], atol=0.01)
    np.testing.assert_allclose(found.scores, expected["scores"][kept], atol=1e-4)
    assert (found.pred_classes + 1).tolist() == expected["labels"][kept].tolist()
    features = regions.objects(
        model.backbone(model.preprocess_image(inputs).tensor), [torch.from_numpy(expected["boxes"])]
    )
    np.testing.assert_allclose(features.detach(), expected["features"], atol=1e-3, rtol=1e-3)


class _WritesAFile:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_file_that_holds_code_is_refused_and_not_run(cli, tmp_path):
    torch.save({"model": {"weight": _WritesAFile()}}, "bad.pth")
    Path("eval_results.pytorch").write_bytes(pickle.dumps({"predictions": [_WritesAFile()]}, 2))
    truth = write_json(tmp_path / "truth.json", coco_content())
    assert_refused(cli("import-detector", "bad.pth", "ours.pth"), "not loaded")
    assert_refused(cli("evaluate", "--gt", truth, "--pred", "eval_results.pytorch"), "not loaded")
    assert not Path("ran").exists()


def save_test_output(monkeypatch, truth, *, predicate_shift=0):
    """The truth as predictions, but with "on" for "wear", pickled under the name of their class of boxes."""
    name = "maskrcnn_benchmark.structures.bounding_box"
    box_list, content = type("BoxList", (), {"__module__": name}), {"groundtruths": [], "predictions": []}
    for graph in load_dataset(truth).graphs:
        pairs, predicates, labels = map(torch.tensor, (graph.pairs, graph.predicates + 1, graph.classes + 1))
        true = {"labels": labels, "relation_tuple": torch.column_stack([pairs, predicates + predicate_shift])}
        scores = F.one_hot(predicates.masked_fill(predicates == 2, 3), 4) * 0.6 + 0.1
        predicted = {
            "pred_labels": labels,
            "pred_scores": torch.ones(len(labels)),
            "rel_pair_idxs": pairs,
            "pred_rel_scores": scores,
        }
        for key, fields in zip(content, (true, predicted), strict=True):
            content[key].append(entry := box_list())
            vars(entry).update(bbox=torch.tensor(graph.boxes), size=(100, 80), mode="xyxy", extra_fields=fields)
    with monkeypatch.context() as patch:
        for module in (name, name.rpartition(".")[0], name.partition(".")[0]):
            patch.setitem(sys.modules, module, types.SimpleNamespace(BoxList=box_list))
        torch.save(content, "eval_results.pytorch")


@pytest.mark.parametrize("with_names", [False, True])
def test_scene_graph_benchmarks_test_output_is_scored(cli, monkeypatch, tmp_path, with_names):
    truth = write_json(tmp_path / "truth.json", coco_content())
    save_test_output(monkeypatch, truth)
    if with_names:
        write_json(tmp_path / "visual_info.json", [{"img_file": f"/home/someone/VG_100K/{name}.png"} for name in "ab"])
    figures = json.loads(cli("evaluate", "--gt", truth, "--pred", "eval_results.pytorch", "--json").out)
    assert (figures["R@20"], figures["ngR@20"]) == (75, 100)
    save_test_output(monkeypatch, truth, predicate_shift=1)
    assert_refused(cli("evaluate", "--gt", truth, "--pred", "eval_results.pytorch"), "numbers the classes otherwise")


@needs_real_data
def test_the_real_small_hdf5_file_loads():
    dataset = load_dataset(str(REAL_DATA / "formats/vg150/mini_VG-SGG.h5"))
    names = dataset.vocabulary
    triples, counts = np.unique(dataset.triples(), axis=0, return_counts=True)
    assert (len(names.objects), len(names.predicates), counts.sum()) == (150, 50, 4045)
    assert names.predicates[triples[counts.argmax(), 1]] in ("on", "wearing", "has")
    assert max(graph.boxes.max() for graph in dataset.graphs) == pytest.approx(1024, abs=1)
