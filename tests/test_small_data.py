"""The parts of the small-data recipe that follow the data: sizes, inverses, the pixel gate, rescoring and the cache."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
import tabletop
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from helpers import GRAPH, backward, random_input, tiny_config, tiny_model
from PIL import Image

from sgg_d2 import InputError, Predictor, Relations, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data import GraphDataset, SceneGraphMapper, load_dataset
from sgg_d2.data.dataset import to_dataset_dict
from sgg_d2.data.folds import Folds
from sgg_d2.data.formats import coco
from sgg_d2.data.inverses import Inverses
from sgg_d2.engine import load_config
from sgg_d2.engine.training import progress
from sgg_d2.engine.training.sizing import choose_sizes
from sgg_d2.modeling.backbone import FeatureCache, feature_cache
from sgg_d2.modeling.relations.pairs import PairSampler
from sgg_d2.modeling.relations.rescoring import DetectionRescorer
from sgg_d2.structures import SceneGraph


def frames_of(side, size=(640, 480)):
    boxes = np.array([[0.0, 0, side, side]] * 3 + [[0, 0, 200, 200]])
    return [SceneGraph(width=size[0], height=size[1], boxes=boxes, classes=np.zeros(4, int))] * 5


@pytest.mark.parametrize(("side", "chosen"), [(150, 384), (47, 576), (35, 768), (12, 960)])
def test_smaller_boxes_get_a_larger_input(side, chosen, caplog):
    cfg = load_config("small_data")
    with caplog.at_level("INFO"):
        choose_sizes(cfg, frames_of(side))
    assert ((chosen,), chosen) == (cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST)
    assert f"a short side of {chosen}" in caplog.text
    assert ("often missed" in caplog.text) == (side == 12)


@pytest.mark.parametrize("given", [["INPUT.MIN_SIZE_TRAIN", [500]], ["INPUT.MIN_SIZE_TEST", 500]])
def test_a_size_that_the_user_gives_holds_for_both(given):
    choose_sizes(cfg := load_config("small_data", given), frames_of(12))
    assert (cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST) == ((500,), 500)


@pytest.mark.parametrize(
    ("name", "side", "anchors"),
    [
        ("small_data_faster_rcnn", 150, [[32], [64], [128], [256], [512]]),
        ("small_data_faster_rcnn", 8, [[16], [38], [91], [215], [512]]),
        ("small_data", 12.5, [[25, 50, 100, 200, 400]]),
    ],
)
def test_anchors_reach_down_to_the_boxes(name, side, anchors):
    choose_sizes(cfg := load_config(name, [f"{GRAPH}.DETECTOR", "rcnn"]), frames_of(side))
    assert anchors == cfg.MODEL.ANCHOR_GENERATOR.SIZES


def test_a_size_that_was_never_chosen_is_refused():
    with pytest.raises(InputError, match="MIN_SIZE_TRAIN is -1"):
        SceneGraphMapper(load_config("small_data"), True)


def test_a_backbone_at_another_stride_puts_a_box_on_its_own_cells():
    model = tiny_model(**{"MODEL.TIMM.STRIDE": 12, "MODEL.TIMM.FROZEN": True}).eval()
    image = torch.zeros(3, 230, 470, dtype=torch.uint8)
    blank = model.backbone(model.preprocess_image([{"image": image}]).tensor)["stage2"]
    image[:, 120:132, 360:372] = 255
    change = (model.backbone(model.preprocess_image([{"image": image}]).tensor)["stage2"] - blank)[0].norm(dim=0)
    assert (model.backbone.output_shape()["stage2"].stride, change.shape) == (12, (20, 40))
    assert divmod(int(change.argmax()), 40) == (pytest.approx(10, abs=1), pytest.approx(30, abs=1))


def table_graphs(seed, *, one_way):
    generator, graphs = random.Random(seed), []
    for _ in range(150):
        things = tabletop.lay_out(generator)
        rows = np.array(tabletop.relate(things, generator), int).reshape(-1, 3)
        rank = np.array(generator.sample(range(len(things)), len(things)))
        rows = rows[rank[rows[:, 0]] < rank[rows[:, 1]]] if one_way else rows
        classes = np.array([tabletop.VOCABULARY.objects.index(thing.name) for thing in things])
        graph = SceneGraph(width=640, height=480, boxes=np.array([thing.box for thing in things]), classes=classes)
        graphs.append(graph.with_relations(rows[:, :2], rows[:, 2]))
    return graphs


@pytest.mark.parametrize("seed", range(3))
def test_inverses_are_found_whether_or_not_any_pair_is_annotated_both_ways(seed):
    # on, left of, right of, in front of, behind, near
    assert Inverses.of(table_graphs(seed, one_way=False), 6).partners.tolist() == [-1, 2, 1, 4, 3, 5]
    assert Inverses.of(table_graphs(seed, one_way=True), 6).partners.tolist() == [-1, 2, 1, 4, 3, -1]


@pytest.mark.parametrize("seed", range(3))
def test_predicates_that_follow_nothing_have_no_inverse(seed):
    generator = np.random.default_rng(seed)
    graphs = table_graphs(seed, one_way=False)
    graphs = [replace(graph, predicates=generator.integers(6, size=len(graph.pairs))) for graph in graphs]
    assert (Inverses.of(graphs, 6).partners == -1).all()


@pytest.mark.parametrize(("weight", "expected"), [(0.25, [0, 0, 0.25, 0, 0, 0, 0]), (0.0, [0, 0, 0, 0, 0, 0, 1])])
def test_the_reverse_of_a_relation_is_taught_as_its_inverse_and_not_as_unrelated(weight, expected):
    cfg = tiny_config({"INVERSE_WEIGHT": weight}, **{"INPUT.RANDOM_FLIP": "none"})
    set_vocabulary(cfg, tabletop.VOCABULARY)
    graphs = table_graphs(0, one_way=False)
    dataset = GraphDataset(source="", vocabulary=tabletop.VOCABULARY, graphs=graphs)
    graph = graphs[0].with_relations(np.array([[0, 1], [2, 3]]), np.array([1, 0]))
    nodes = SceneGraphMapper(cfg, True, datasets=[dataset], image_format=None)(to_dataset_dict(graph))["instances"]
    pairs, targets = PairSampler()(nodes.gt_relations, nodes.gt_classes >= 0, 6)
    taught = dict(zip(map(tuple, pairs.tolist()), targets.tolist(), strict=True))
    assert (taught[0, 1], taught[1, 0], taught[3, 2]) == ([0, 1, 0, 0, 0, 0, 0], expected, [0, 0, 0, 0, 0, 0, 1])
    assert len(nodes.gt_relations.source.pairs) == 2
    truth = SceneGraphMapper(cfg, False, datasets=[dataset], image_format=None)(to_dataset_dict(graph))["instances"]
    assert len(truth.gt_relations.pairs) == 2


def test_relations_of_an_object_to_itself_show_no_symmetry():
    graph = SceneGraph(boxes=np.array([[0.0, 0, 9, 9], [0, 9, 30, 30]]), classes=np.arange(2))
    graph = graph.with_relations(np.array([[0, 0], [0, 1]]), np.array([0, 0]))
    assert Inverses.of([graph] * 10, 1).partners.tolist() == [-1]


def test_a_repeated_triplet_takes_nothing_from_the_pairs_other_predicate():
    head, logits = tiny_model({"HEAD": "ExpertsHead"}).relation_branch.head, torch.tensor([[12.0, 12, -12, -12]])
    assert head.predicate_loss(logits, torch.tensor([[2 / 3, 1 / 3, 0, 0]])) < 1e-3


def test_a_recordings_frames_share_a_fold():
    names = [f"recording{recording}/{frame}.jpg" for frame in range(30) for recording in range(5)]
    assert {(name[9], Folds(names)(name)) for name in names} == {(str(fold), fold) for fold in range(5)}


def write_pairs(folder, count, seed, *, colour_tells):
    """A square on another, always "above". It also "holds" it or "drops" it: by its colour, or by a coin."""
    folder.mkdir()
    generator, graphs = np.random.default_rng(seed), []
    for index in range(count):
        x, is_red = int(generator.integers(4, 28)), generator.random() < 0.5
        pixels = generator.integers(80, 170, (8, 8, 3), np.uint8).repeat(8, axis=0).repeat(8, axis=1)
        pixels[4:30, x : x + 30] = (230, 20, 20) if is_red else (20, 20, 230)
        Image.fromarray(pixels).save(path := folder / f"{index:03d}.png")
        holds = is_red if colour_tells else generator.random() < 0.5
        graph = SceneGraph(
            image_id=index,
            file_name=str(path),
            width=64,
            height=64,
            boxes=np.array([[x, 4, x + 30, 30], [x, 32, x + 30, 60]], float),
            classes=np.arange(2),
        )
        graphs.append(graph.with_relations(np.array([[0, 1], [0, 1]]), np.array([0, 1 if holds else 2])))
    vocabulary = Vocabulary(("hand", "cup"), ("above", "holds", "drops"))
    coco.write(GraphDataset(source="", vocabulary=vocabulary, graphs=graphs), folder / "annotations.json")
    return folder / "annotations.json"


@pytest.mark.parametrize("colour_tells", [True, False])
def test_predicates_read_pixels_only_where_they_tell_and_two_can_both_hold(cli, train_command, tmp_path, colour_tells):
    settings = {
        "DATASETS.TRAIN": write_pairs(tmp_path / "train", 100, 0, colour_tells=colour_tells),
        "DATASETS.TEST": write_pairs(tmp_path / "test", 10, 1, colour_tells=colour_tells),
        "MODEL.TIMM.FROZEN": True,
        f"{GRAPH}.HEAD": "ExpertsHead",
        f"{GRAPH}.EXPERTS.WIDTH": 32,
        f"{GRAPH}.DETECTOR": "none",
        "INPUT.MIN_SIZE_TRAIN": [64],
        "INPUT.MIN_SIZE_TEST": 64,
        "SOLVER.IMS_PER_BATCH": 8,
        "SOLVER.BASE_LR": 0.01,
        "SOLVER.MAX_ITER": 250,
    }
    assert cli(*train_command("m", **settings)).status == 0
    predictor, runs = Predictor("m"), []
    predictor.model.backbone.register_forward_hook(lambda *_: runs.append(1))
    for truth in load_dataset(str(settings["DATASETS.TEST"])).graphs:
        graph = predictor(truth.file_name, truth.boxes, ["hand", "cup"]).graph
        above, *others = graph.probabilities[0]
        assert (graph.pairs[0].tolist(), above > 0.9) == ([0, 1], True)
        assert others[truth.predicates[1] - 1] == (
            pytest.approx(1, abs=0.15) if colour_tells else pytest.approx(0.5, abs=0.25)
        )
    assert len(runs) == 10 * colour_tells


@pytest.mark.parametrize(
    ("graph", "labels", "runs"),
    [
        ({"HEAD": "PairMLPHead"}, [0, 1, 2], False),
        ({"HEAD": "FrequencyHead"}, [0, 1, 2], False),
        ({"HEAD": "ExpertsHead"}, [0, 1, 2], False),
        ({"HEAD": "ExpertsHead"}, [0, -1, 2], True),
        ({"HEAD": "PairMLPHead"}, [0, 7, 2], True),
        ({"HEAD": "ExpertsHead", "OUTPUT_FEATURES": True}, [0, 1, 2], True),
        ({"HEAD": "PairMLPHead", "PAIR_MLP.UNION_DIM": 4}, [0, 1, 2], True),
        ({"HEAD": "IMPHead"}, [0, 1, 2], True),
    ],
    ids=str,
)
def test_with_boxes_and_labels_the_backbone_runs_only_if_the_result_needs_it(graph, labels, runs):
    model, item, seen = tiny_model(graph).eval(), random_input(3), []
    model.backbone.register_forward_hook(lambda *_: seen.append(1))
    truth = item.pop("instances")
    given = Instances((64, 96), pred_boxes=truth.gt_boxes, pred_classes=torch.tensor(labels))
    result = model.inference([item], [given])[0]["instances"]
    assert bool(seen) == runs
    # With SGCls among the tasks, the backbone always runs.
    truth.gt_classes = result.pred_classes
    full = model([item | {"instances": truth}])[0]["predcls"].pred_relations
    order = [relations.pairs @ torch.tensor([3, 1]) for relations in (result.pred_relations, full)]
    torch.testing.assert_close(
        result.pred_relations.probabilities[order[0].argsort()], full.probabilities[order[1].argsort()]
    )


def test_logit_adjustment_keeps_predicates_that_all_hold_within_one():
    model = tiny_model({"HEAD": "ExpertsHead", "LOGIT_ADJUSTMENT": 1.0}).eval()
    model.relation_branch.logit_adjustment.counts[:] = torch.tensor([1000.0, 1, 1000])
    for expert in model.relation_branch.head.blind:
        expert.classifier.bias.data[:] = torch.tensor([9.0, 9, 9, -9])
    relations = model([random_input(3)])[0]["predcls"].pred_relations
    assert relations.probabilities.max() <= 1
    assert (relations.predicates == 1).all()


def noisy_detections():
    """Four objects; each one's detection, which comes first; a duplicate of it, nearly as sure; and a speck."""
    corners = torch.rand(4, 2) * 20 + torch.tensor([[0, 0], [100, 0], [0, 100], [100, 100]])
    boxes, scores = torch.cat([corners, corners + 60], dim=1), 0.3 + 0.6 * torch.rand(4)
    specks = torch.cat([corners + 65, corners + 69], dim=1)
    found = Instances(
        (200, 200),
        pred_boxes=Boxes(torch.cat([boxes, boxes + 3 * torch.randn(4, 4), specks])),
        pred_classes=torch.arange(4).repeat(3),
        scores=torch.cat([scores, scores - 0.02, 0.3 + 0.6 * torch.rand(4)]),
        is_true=torch.arange(12) < 4,
    )
    return found, Instances(
        (200, 200), gt_boxes=Boxes(boxes), gt_relations=Relations.empty(4), gt_classes=torch.arange(4)
    )


def test_rescoring_starts_as_the_identity_and_learns_to_sink_duplicates_and_false_boxes():
    rescorer, (found, _) = DetectionRescorer(), noisy_detections()
    before = found.scores.sort(descending=True).values
    torch.testing.assert_close(rescorer([found])[0].scores, before)
    optimizer = torch.optim.Adam(rescorer.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        rescorer.losses(*zip(noisy_detections(), noisy_detections(), strict=True))["loss_rescoring"].backward()
        optimizer.step()
    for ranked in rescorer([noisy_detections()[0] for _ in range(5)]):
        assert ranked.is_true[:4].all()
        assert ranked.scores[3] > 0.8 > 0.2 > ranked.scores[4]


@pytest.mark.parametrize("heads", ["SceneGraphROIHeads", "CascadeSceneGraphROIHeads"])
def test_a_box_heads_detections_are_rescored_before_they_become_nodes(heads):
    model = tiny_model({"RESCORE_DETECTIONS": True}, **{"MODEL.ROI_HEADS.NAME": heads})
    assert backward(model, [random_input(3)])["loss_rescoring"] > 0
    item = {"image": random_input(3)["image"]}
    before = model.eval()([item])[0]["instances"].scores
    model.relation_branch.rescorer.to_shift[-1].bias.data -= 2
    torch.testing.assert_close(model([item])[0]["instances"].scores, (before.logit() - 2).sigmoid())


def test_a_half_precision_cache_gives_the_same_on_a_miss_and_a_hit_in_half_the_room():
    network, image = torch.nn.Conv2d(3, 4, 1), torch.rand(3, 5, 5)
    cache = FeatureCache(max_bytes=4 * 25 * 2, half=True)
    miss, hit = (cache.fetch(network, [image], lambda images: {"map": network(images[0][None])}) for _ in range(2))
    torch.testing.assert_close(miss, hit, atol=0, rtol=0)
    torch.testing.assert_close(hit["map"], network(image[None]), atol=2e-3, rtol=0)
    assert cache.use[network].computed == 1


@pytest.mark.parametrize("room", [1000, 20])
def test_the_time_estimate_allows_for_the_cache(room, monkeypatch, caplog):
    """On a pretended clock, a step takes one second and each miss ten."""
    now, network = [0.0], torch.nn.Linear(1, 1)
    for module in (progress, feature_cache):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])

    def compute(images):
        now[0] += 10
        return {"map": torch.zeros(1, 1, 1, 1)}

    cache, estimates = FeatureCache(max_bytes=4 * room), []
    printer = progress.CacheAwarePrinter(tiny_config(**{"SOLVER.MAX_ITER": 400, "SOLVER.IMS_PER_BATCH": 1}), cache, 25)
    with EventStorage() as storage, caplog.at_level("INFO"):
        for storage.iter in range(400):
            printer.before_step()
            cache.fetch(network, [torch.tensor([storage.iter % 50.0])], compute)
            now[0] += 1
            printer.after_step()
            if storage.iter == 9:
                printer.write()
                estimates.append(now[0] + storage.latest()["eta_seconds"][0])
    assert estimates == [pytest.approx(now[0], rel=0.06)]
    assert f"Feature cache: 10 of at most {min(room, 50)} images" in caplog.text
    assert ("won't fit" in caplog.text) == (room == 20)


def test_training_shows_the_caches_progress(cli, train_command):
    run = cli(*train_command("m", **{"MODEL.TIMM.FROZEN": True, "SOLVER.MAX_ITER": 21}))
    assert re.search(r"Feature cache: \d+ of at most 10 images", run.out)
