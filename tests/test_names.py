"""Predicates by name, and learning from data sets that annotate different classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import GRAPH, assert_refused, backward, changed_copy, read_lines, weights_in, write_json
from test_pretrained_detectors import detr, tuning, untrained  # noqa: F401
from transformers import AutoModelForObjectDetection

from sgg_d2 import InputError, Predictor, Relations, SceneGraph
from sgg_d2.modeling.hub import embed_names
from sgg_d2.modeling.relations.heads.predicate_schemata import PredicateSchemata
from sgg_d2.structures.vocabulary import Scope

BLANK = np.zeros((100, 100, 3), np.uint8)
BLIND = {"MODEL.BACKBONE.NAME": "", f"{GRAPH}.DETECTOR": "none", "DATASETS.TEST": []}
TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT = [5, 5, 25, 25], [70, 5, 90, 25], [5, 70, 25, 90]


def two_boxes(path, predicates, axis):
    """Image-free graphs whose predicate says which of two boxes comes first along `axis`."""
    generator, content = np.random.default_rng(axis), {"images": [], "annotations": [], "rel_annotations": []}
    for image in range(60):
        corners = generator.uniform(0, 75, (2, 2))
        content["images"].append({"id": image, "file_name": f"{axis}_{image}.png", "width": 100, "height": 100})
        for end in range(2):
            box = {"id": 2 * image + end, "image_id": image, "category_id": 1, "bbox": [*corners[end], 20, 20]}
            ends = {"subject_id": 2 * image + end, "object_id": 2 * image + 1 - end}
            predicate = int(corners[end, axis] > corners[1 - end, axis])
            content["annotations"].append(box)
            content["rel_annotations"].append({"id": box["id"], "image_id": image, "predicate_id": predicate} | ends)
    content["categories"] = [{"id": 1, "name": "box"}]
    content["rel_categories"] = [{"id": number, "name": name} for number, name in enumerate(predicates)]
    return write_json(path, content)


def test_one_model_learns_two_vocabularies_and_neither_denies_the_other(cli, train_command, names_head, tmp_path):
    files = [
        two_boxes(tmp_path / "x.json", ["left of", "right of"], 0),
        two_boxes(tmp_path / "y.json", ["above", "below"], 1),
    ]
    data = {"DATASETS.TRAIN": files[0], "DATASETS.IMAGE_FREE": files[1], "SOLVER.GRAPHS_PER_BATCH": 16}
    schedule = {"SOLVER.MAX_ITER": 300, "SOLVER.BASE_LR": 0.01}
    assert cli(*train_command("m", **names_head, **BLIND, **data, **schedule)).status == 0

    result = Predictor("m")(BLANK, [TOP_LEFT, [70, 70, 90, 90]], ["box", "box"])
    row = result.graph.pairs.tolist().index([0, 1])
    chances = dict(zip(result.vocabulary.predicates, result.graph.probabilities[row], strict=True))
    # Taught as false wherever it is not annotated, neither could pass a half.
    assert min(chances["left of"], chances["above"]) > 0.8
    assert max(chances["right of"], chances["below"]) < 0.2

    asked = Predictor("m", predicates=["Below", "above above"])
    graph = asked(BLANK, [TOP_LEFT, BOTTOM_LEFT], ["box", "box"])
    assert graph.vocabulary.predicates == ("Below", "above above")
    assert sorted(map(str, graph.triplets())) == ["box 1 - above above - box 2", "box 2 - Below - box 1"]
    assert list(asked.prior("box", "box")) in (["Below", "above above"], ["above above", "Below"])

    # Evaluation asks for the test set's own names, so the other vocabulary's can't take a pair's one place.
    test = ["DATASETS.TEST", two_boxes(tmp_path / "t.json", ["above above", "below"], 1)]
    assert cli("train", "--config-file", "m/config.yaml", "--eval-only", *test).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    assert results["predcls"]["R@20"] > 85


def test_a_new_names_schema_is_the_ridge_regression_and_outlasts_settling(text_encoder):
    trained, extra = ["on", "left of", "right of", "above"], ["below", "of left"]
    layer = PredicateSchemata(encoder=text_encoder, text_dim=32, num_predicates=4, width=3).eval()
    layer.name_classes(trained, extra)
    layer.rows.data.normal_()
    known, names = (embed_names(text_encoder, part).double().numpy() for part in (trained, trained + extra))
    mapping = np.linalg.solve(known.T @ known + 0.02 * np.eye(32), known.T @ layer.rows.detach().numpy())
    states = torch.randn(5, 3)
    expected = np.hstack([states.numpy(), np.ones((5, 1))]) @ (names @ mapping).T - 5
    np.testing.assert_allclose(layer(states).detach(), expected, atol=1e-3)
    layer.settle()
    assert not layer.rows.any()
    np.testing.assert_allclose(layer(states).detach(), expected, atol=1e-3)


def test_any_model_can_be_asked_for_some_of_its_own_predicates(cli, model_folder, scenes):
    photograph, whole = scenes.with_name("0000.png"), Predictor(model_folder)
    second, first = whole.vocabulary.predicates[-2:]
    typed = f" {first.upper()} ,{second},,{first}\u200b,"
    run = cli(
        "predict", "--model", model_folder, "--predicates", typed, "--threshold", 0, "--output", "out", photograph
    )
    assert run.status == 0
    assert {row["predicate"] for row in read_lines("out/predictions.jsonl")[0]["relations"]} == {first.upper(), second}

    given = (photograph, [TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT])
    some, every = Predictor(model_folder, predicates=[first, second])(*given).graph, whole(*given).graph
    by_pair = dict(zip(map(tuple, every.pairs), every.probabilities[:, [-1, -2]], strict=True))
    np.testing.assert_allclose(some.probabilities, [by_pair[tuple(pair)] for pair in some.pairs])
    assert_refused(
        cli("predict", "--model", model_folder, "--predicates", "juggle", "--output", "o", photograph), "juggle"
    )
    assert_refused(cli("predict", "--model", model_folder, "--predicates", " , ", "--output", "o", photograph), "not 0")
    with pytest.raises(InputError, match="list of names"):
        Predictor(model_folder, predicates="on")


@pytest.mark.parametrize("is_annotated", [True, False])
def test_a_class_that_a_data_set_lacks_is_not_taught_as_background(detr, is_annotated):  # noqa: F811
    model = untrained(detr, ("a", "b"))
    detector = model.proposal_generator
    # It finds class b everywhere, and surely.
    for layer in (detector.queries.classifier, detector.cells.classifier):
        layer.bias.data[1] = 40
    scope = Scope(np.array([True, is_annotated]), np.ones(3, bool))
    relations = Relations.empty(0)
    relations.source = SceneGraph(boxes=np.zeros((0, 4)), classes=np.zeros(0, int), scope=scope)
    truth = Instances(
        (64, 64), gt_boxes=Boxes(torch.zeros(0, 4)), gt_classes=relations.predicates, gt_relations=relations
    )
    losses = backward(model, [{"image": torch.randint(256, (3, 64, 64), dtype=torch.uint8), "instances": truth}])
    for name in ("loss_detr", "loss_cells", "loss_rescoring"):
        assert losses[name] > 5 if is_annotated else losses[name] < 1e-3


def test_kept_classes_are_found_as_the_pretrained_detector_finds_them_after_any_training(cli, detr, scenes):  # noqa: F811
    def rename(content):
        content["categories"][0]["name"] = "teapot"

    data = changed_copy(scenes, Path("renamed"), rename)
    settings = {"MODEL.DETR.KEEP_KNOWN": True, "MODEL.DETR.TUNED_LAYERS": 1, "SOLVER.BASE_LR": 0.05}
    assert cli(*tuning(detr, data, **settings, **{"DATASETS.TEST": []})).status == 0
    stored, library = weights_in("m"), AutoModelForObjectDetection.from_pretrained(detr).state_dict()
    name = "layers.0.self_attn_layer_norm.weight"
    assert torch.equal(stored[f"proposal_generator.known.transformer.{name}"], library[f"model.decoder.{name}"])
    assert not torch.equal(stored[f"proposal_generator.queries.transformer.{name}"], library[f"model.decoder.{name}"])
    assert not any(".queries.transformer.layers.1." in key for key in stored)

    predictor = Predictor("m", ["MODEL.ROI_HEADS.NMS_THRESH_TEST", 1.0])
    seen, image = [], np.random.default_rng(0).integers(256, size=(128, 160, 3), dtype=np.uint8)
    predictor.model.proposal_generator.register_forward_hook(
        lambda *call: seen.append(call[2][0][0].scores.clone()) or seen.append(call[2][0][0])
    )
    predictor(image)
    scores, found = seen
    pixels = torch.tensor((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 0, 1)
    theirs = AutoModelForObjectDetection.from_pretrained(detr)
    kept = [row for row, label in theirs.config.id2label.items() if label.lower() in predictor.vocabulary.objects]
    expected = theirs(pixels[None]).logits[0].softmax(dim=1)[:, kept].amax(dim=1).detach()
    torch.testing.assert_close(scores[found.origin == -1], expected.sort(descending=True).values, atol=1e-4, rtol=0)
    assert predictor.vocabulary.objects.index("teapot") not in found.pred_classes[found.origin >= 0]


def test_a_text_encoder_that_lacks_its_vocabulary_is_refused(text_encoder):
    shutil.copytree(text_encoder, "partial", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    with pytest.raises(InputError, match="vocabulary is missing"):
        embed_names("partial", ["on"])
