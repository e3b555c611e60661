"""Relations under detectron2's own meta-architecture, trainers, loaders and evaluators."""

import copy
import json
import pickle
import runpy
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.data import DatasetCatalog, build_detection_test_loader, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer, SimpleTrainer
from detectron2.evaluation import COCOEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.modeling import StandardROIHeads, build_model
from detectron2.modeling.roi_heads import CascadeROIHeads
from detectron2.solver import build_optimizer
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from helpers import (
    GRAPH,
    ROOT,
    assert_refused,
    changed_copy,
    flat,
    python_block,
    random_input,
    tiny_config,
    tiny_model,
    weights_in,
)
from safetensors.torch import save_file

from sgg_d2 import InputError, Predictor, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data import SceneGraphMapper, load_dataset
from sgg_d2.data.shapes import VOCABULARY
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.modeling import CascadeSceneGraphROIHeads, SceneGraphROIHeads

FPN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
# The zoo's architectures, narrow and with no download.
SMALL_ZOO = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 4,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "MODEL.BACKBONE.FREEZE_AT": 0,
    f"{GRAPH}.IMP.WIDTH": 8,
    "INPUT.MIN_SIZE_TRAIN": [128],
    "INPUT.MIN_SIZE_TEST": 128,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 2,
    "SOLVER.STEPS": [],
}


class StockTrainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, True))


def stock_config(scenes, graph=None, vocabulary=VOCABULARY, **settings):
    register_coco_instances("stock", {}, str(scenes), str(scenes.parent))
    data = {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN", "DATASETS.TRAIN": "stock", "OUTPUT_DIR": "."}
    cfg = tiny_config(graph, **data | settings)
    set_vocabulary(cfg, vocabulary)
    return cfg


def counted(model):
    """The frequency table by name, without background."""
    branch = model.roi_heads.relation_branch
    table, names = branch.state_dict()["frequency_bias.counts"].to_dense()[..., :-1], branch.vocabulary
    return {(names.objects[s], names.predicates[p], names.objects[o]): table[s, o, p] for s, o, p in table.nonzero()}


def annotated(scenes):
    content = json.loads(scenes.read_text())
    objects, predicates = ({row["id"]: row["name"] for row in content[key]} for key in ("categories", "rel_categories"))
    names = {row["id"]: objects[row["category_id"]] for row in content["annotations"]}
    rows = content["rel_annotations"]
    return Counter((names[row["subject_id"]], predicates[row["predicate_id"]], names[row["object_id"]]) for row in rows)


def test_the_roi_heads_extend_detectron2s():
    assert issubclass(SceneGraphROIHeads, StandardROIHeads)
    assert issubclass(CascadeSceneGraphROIHeads, CascadeROIHeads)


@pytest.mark.parametrize(
    "zoo_config",
    [FPN, "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", FPN.replace("FPN", "DC5")],
    ids=["FPN", "Cascade", "DC5"],
)
def test_the_manuals_script_gives_masks_and_relations_together(zoo_config, shaped_scenes, monkeypatch):
    Path("script.py").write_text(python_block("detectron2.md"))
    arguments = [zoo_config, shaped_scenes, shaped_scenes.with_name("0000.png"), *flat(SMALL_ZOO)]
    monkeypatch.setattr(sys, "argv", ["script.py", *map(str, arguments)])
    instances = runpy.run_path("script.py")["instances"]
    assert instances.pred_masks.shape == (len(instances), 128, 192)
    nodes = instances.is_node.nonzero()[:, 0].tolist()
    assert len(nodes) > 1
    assert sorted(map(tuple, instances.pred_relations.pairs.tolist())) == [
        (a, b) for a in nodes for b in nodes if a != b
    ]
    logged = json.loads(Path("output/metrics.json").read_text().splitlines()[-1])
    assert min(logged["loss_mask"], logged["loss_predicate"]) > 0


@pytest.mark.parametrize(
    ("stock_name", "name"),
    [("StandardROIHeads", "SceneGraphROIHeads"), ("CascadeROIHeads", "CascadeSceneGraphROIHeads")],
)
@pytest.mark.parametrize("runs_tasks", [False, True])
def test_a_detector_finds_with_relations_just_what_it_found_without(stock_name, name, runs_tasks):
    settings = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.MASK_ON": True,
        "MODEL.KEYPOINT_ON": True,
        "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": [4],
        "MODEL.ROI_MASK_HEAD.CONV_DIM": 4,
    }
    stock, ours = (tiny_model(**settings, **{"MODEL.ROI_HEADS.NAME": kind}).eval() for kind in (stock_name, name))
    if runs_tasks:
        settings |= {"MODEL.META_ARCHITECTURE": "SceneGraphRCNN", "MODEL.ROI_HEADS.NAME": name}
        ours = tiny_model({"KEEP_ALL_DETECTIONS": True}, **settings).eval()
    ours.load_state_dict(ours.state_dict() | stock.state_dict())
    item = random_input(0)
    with torch.no_grad():
        expected, found = (model([item])[0]["instances"] for model in (stock, ours))
    assert len(found) == len(expected) > found.is_node.sum() > 1
    torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-3, rtol=0)
    for field in ("scores", "pred_classes", "pred_masks", "pred_keypoints"):
        torch.testing.assert_close(found.get(field), expected.get(field), atol=1e-3, rtol=0)


def test_given_boxes_keep_their_fields_and_gain_masks_if_they_have_none():
    model, item = tiny_model(**{"MODEL.MASK_ON": True}).eval(), random_input(3)
    boxes, masks = item.pop("instances").gt_boxes, torch.rand(3, 128, 192) > 0.5
    bare, masked = (
        Instances((64, 96), pred_boxes=boxes, **more) for more in ({}, {"pred_masks": masks, "track": torch.arange(3)})
    )
    assert model.inference([item], [bare])[0]["instances"].pred_masks.shape == (3, 128, 192)
    result = model.inference([item], [masked])[0]["instances"]
    assert (result.track.tolist(), len(result.pred_relations.pairs)) == ([0, 1, 2], 6)
    assert torch.equal(result.pred_masks, masks)


@pytest.mark.parametrize("nodes", ["proposals", "detections", "given"])
def test_the_stock_mapper_is_refused_by_naming_ours(scenes, nodes):
    with pytest.raises(InputError, match="SceneGraphMapper"):
        DefaultTrainer(stock_config(scenes, {"NODES": nodes})).train()


def test_the_stock_trainer_counts_each_image_once_by_name_and_forgets_an_earlier_run(scenes):
    reordered = Vocabulary(VOCABULARY.objects[::-1], VOCABULARY.predicates[::-1])
    cfg = stock_config(scenes, {"HEAD": "FrequencyHead"}, reordered, **{"SOLVER.MAX_ITER": 9})
    for cfg.MODEL.WEIGHTS in ("", "model_final.pth"):
        trainer = StockTrainer(cfg)
        trainer.resume_or_load(resume=False)
        trainer.train()
        assert counted(trainer.model) == annotated(scenes)


def test_a_plain_loop_takes_the_counts_too(scenes):
    cfg = stock_config(scenes, {"FREQUENCY_BIAS": True})
    model = build_model(cfg)
    optimizer, loader = (
        build_optimizer(cfg, model),
        build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, True)),
    )
    with EventStorage() as storage:
        for storage.iter, batch in zip(range(4), loader, strict=False):
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            optimizer.step()
    DetectionCheckpointer(model, ".").save("saved")
    DetectionCheckpointer(loaded := build_model(cfg)).load("saved.pth")
    assert counted(loaded) == annotated(scenes)


def test_a_registered_coco_file_keeps_its_relations_whatever_its_order(cli, train_command, scenes, tmp_path):
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["annotations"].reverse())
    cfg = stock_config(Path(path), **{"INPUT.RANDOM_FLIP": "none", "DATASETS.TEST": "stock"})
    (item,) = next(iter(build_detection_test_loader(cfg, "stock", mapper=SceneGraphMapper(cfg, False))))
    instances, truth = item["instances"], load_dataset(str(scenes)).graphs[0]
    assert instances.gt_boxes.tensor[instances.gt_relations.pairs].tolist() == truth.boxes[truth.pairs].tolist()
    assert cli(*train_command("m", **{"DATASETS.TRAIN": "stock", "DATASETS.TEST": "stock"})).status == 0


def test_the_evaluator_is_built_from_a_name_and_stands_beside_cocos(cli, model_folder, scenes):
    settings = {"DATASETS.TEST": "stock", "MODEL.WEIGHTS": model_folder / "model_final.pth"}
    cfg = stock_config(scenes, {"IMP.LABELS": True}, **settings)
    DetectionCheckpointer(model := build_model(cfg)).load(cfg.MODEL.WEIGHTS)
    loader = build_detection_test_loader(cfg, "stock")
    evaluators = [COCOEvaluator("stock", output_dir="out", use_fast_impl=False), SceneGraphEvaluator("stock")]
    results = inference_on_dataset(model, loader, DatasetEvaluators(evaluators))
    expected = json.loads((model_folder / "results.json").read_text())[str(scenes)]["sgdet"]
    assert results["sgdet"]["R@100"] == pytest.approx(expected["R@100"])
    assert results["sgdet"]["AP50"] == pytest.approx(results["bbox"]["AP50"], abs=1e-3)


def test_an_evaluator_by_name_matches_classes_by_name(model_folder, scenes, tmp_path):
    def renumber(content):
        for key, field in (("rel_categories", "id"), ("rel_annotations", "predicate_id")):
            for record in content[key]:
                record[field] = 10 - record[field]

    cfg = stock_config(scenes, {"IMP.LABELS": True}, **{"MODEL.META_ARCHITECTURE": "SceneGraphRCNN"})
    DetectionCheckpointer(model := build_model(cfg)).load(str(model_folder / "model_final.pth"))
    loader = build_detection_test_loader(cfg, "stock", mapper=SceneGraphMapper(cfg, False, datasets=["stock"]))
    evaluator = SceneGraphEvaluator(changed_copy(scenes, tmp_path / "copy", renumber), seen_triples=str(scenes))
    expected = json.loads((model_folder / "results.json").read_text())[str(scenes)]["predcls"]
    assert expected["R@20"] > 0
    assert inference_on_dataset(model, loader, evaluator)["predcls"] == pytest.approx(expected, nan_ok=True)


def test_the_lazy_config_trains_counts_and_evaluates(shaped_scenes):
    for split in ("train", "test"):
        shutil.copytree(shaped_scenes.parent, f"data/{split}")
    cfg = LazyConfig.load(str(ROOT / "configs/lazy/mask_rcnn_fpn_relations.py"))
    cfg.model.backbone.bottom_up.stem.norm = cfg.model.backbone.bottom_up.stages.norm = "BN"
    cfg.model.roi_heads.batch_size_per_image, cfg.model.proposal_generator.post_nms_topk = 8, (20, 5)
    cfg.model.roi_heads.relation_branch.frequency_bias, cfg.dataloader.train.total_batch_size = True, 5
    for loader in (cfg.dataloader.train, cfg.dataloader.test):
        loader.num_workers, loader.mapper.augmentations[0].short_edge_length = 0, 64
    cfg.dataloader.evaluator.evaluators[0].use_fast_impl, cfg.optimizer.lr = False, 1e-5
    model = cfg.optimizer.params.model = instantiate(cfg.model)
    SimpleTrainer(model, instantiate(cfg.dataloader.train), instantiate(cfg.optimizer)).train(0, 1)
    assert counted(model) == annotated(shaped_scenes)
    results = inference_on_dataset(model, instantiate(cfg.dataloader.test), instantiate(cfg.dataloader.evaluator))
    assert {"bbox", "segm", "sgdet"} == set(results)


@pytest.mark.parametrize("nodes", ["given", "detections", "proposals"])
def test_freezing_under_the_stock_meta_architecture_holds_the_whole_detector(scenes, nodes):
    cfg = stock_config(scenes, {"FREEZE_DETECTOR": True, "NODES": nodes})
    with pytest.raises(InputError, match="FREEZE_DETECTOR would keep the detector at random"):
        StockTrainer(cfg).train()
    trainer = StockTrainer(cfg)
    trainer.model.load_state_dict(before := copy.deepcopy(trainer.model.state_dict()))
    trainer.train()
    changed = {
        key.split(".")[1] for key, value in trainer.model.state_dict().items() if not torch.equal(value, before[key])
    }
    assert changed == {"relation_branch"}


@pytest.mark.parametrize("nodes", ["proposals", "given"])
def test_precomputed_proposals_are_what_the_model_sees(cli, train_command, scenes, nodes, monkeypatch):
    boxes = np.array([[3, 5, 60, 70], [100, 40, 180, 120]], np.float32)
    content = {"ids": list(range(5)), "boxes": [boxes] * 5, "objectness_logits": [np.array([2.0, 1.0])] * 5}
    Path("proposals.pkl").write_bytes(pickle.dumps(content))
    settings = {
        f"{GRAPH}.NODES": nodes,
        "MODEL.LOAD_PROPOSALS": True,
        "MODEL.PROPOSAL_GENERATOR.NAME": "PrecomputedProposals",
        "DATASETS.PROPOSAL_FILES_TRAIN": "proposals.pkl",
        "DATASETS.PROPOSAL_FILES_TEST": "proposals.pkl",
        "INPUT.RANDOM_FLIP": "none",
    }
    seen = set()

    def watch(module, arguments):
        if type(module).__name__.endswith("ROIHeads"):
            seen.update((module.training, str(image.proposal_boxes.tensor.tolist())) for image in arguments[2])

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        assert cli(*train_command("m", **settings)).status == 0
    assert seen == {(True, str(boxes.tolist())), (False, str(boxes.tolist()))}
    assert_refused(cli(*train_command("n", **settings | {"DATASETS.PROPOSAL_FILES_TRAIN": "gone.pkl"})), "gone.pkl")
    assert_refused(cli(*train_command("n", **settings | {"MODEL.LOAD_PROPOSALS": False})), "LOAD_PROPOSALS")


def test_our_command_trains_scores_and_predicts_with_a_zoo_config(cli, shaped_scenes):
    settings = SMALL_ZOO | {
        "MODEL.ROI_HEADS.NAME": "SceneGraphROIHeads",
        "MODEL.KEYPOINT_ON": True,
        "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": 2,
        "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": [4],
        "TEST.KEYPOINT_OKS_SIGMAS": [0.1, 0.1],
        "DATASETS.TRAIN": shaped_scenes,
        "DATASETS.TEST": shaped_scenes,
    }
    assert cli("train", "--config-file", FPN, *flat(settings)).status == 0
    (results,) = json.loads(Path("output/results.json").read_text()).values()
    assert set(results) == {"predcls", "sgcls", "sgdet", "segm", "keypoints"}
    assert {"loss_mask", "loss_keypoint"} < set(json.loads(Path("output/metrics.json").read_text().splitlines()[0]))
    assert Predictor("output").model.keep_all_detections
    assert cli("predict", "--model", "output", "--output", "out", shaped_scenes.with_name("0000.png")).status == 0


@pytest.mark.parametrize(
    ("zoo_config", "heads", "message"),
    [
        (FPN, "StandardROIHeads", "SceneGraphROIHeads"),
        (FPN.replace("FPN", "C4"), "Res5ROIHeads", "SceneGraphROIHeads"),
        (FPN.replace("FPN", "C4"), "SceneGraphROIHeads", "C4"),
    ],
)
def test_a_zoo_config_that_makes_no_relations_gets_one_line(cli, scenes, zoo_config, heads, message):
    settings = SMALL_ZOO | {"MODEL.ROI_HEADS.NAME": heads, "DATASETS.TRAIN": scenes, "DATASETS.TEST": scenes}
    assert_refused(cli("train", "--config-file", model_zoo.get_config_file(zoo_config), *flat(settings)), message)


def test_neither_resuming_nor_a_validation_loss_adds_to_the_counts(scenes):
    cfg = stock_config(scenes, {"HEAD": "FrequencyHead"})
    for cfg.SOLVER.MAX_ITER in (1, 8, 16):
        trainer = StockTrainer(cfg)
        trainer.resume_or_load(resume=True)
        trainer.train()
    with torch.no_grad(), EventStorage():
        trainer.model([random_input(4)])
    assert counted(trainer.model) == annotated(scenes)


def test_a_record_whose_relations_cant_be_found_is_refused(scenes):
    cfg = stock_config(scenes)
    record = DatasetCatalog.get("stock")[0]
    with pytest.raises(InputError, match="must be in the config's DATASETS"):
        SceneGraphMapper(cfg, False)(record)
    record["annotations"][0]["bbox"][0] += 1
    with pytest.raises(InputError, match="a box that its data set lacks"):
        SceneGraphMapper(cfg, True)(record)


def test_a_branch_from_its_own_file_joins_a_detector_unchanged(model_folder):
    trained = weights_in(model_folder)
    branch = {key.partition("relation_branch.")[2]: value for key, value in trained.items() if "relation_branch" in key}
    save_file(branch, "branch.safetensors")
    cfg = tiny_config({"IMP.LABELS": True, "RELATION_WEIGHTS": "branch.safetensors"})
    set_vocabulary(cfg, VOCABULARY)
    model = build_model(cfg).eval()
    model.load_state_dict({key: value for key, value in trained.items() if "relation_branch" not in key}, strict=False)
    torch.testing.assert_close(model.state_dict(), trained, atol=0, rtol=0)
    assert len(model([random_input(2)])[0]["predcls"].pred_relations.pairs) == 2
