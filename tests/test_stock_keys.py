"""detectron2's config keys and `DefaultTrainer`'s extension points, under our trainer."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.events import EventStorage
from helpers import GRAPH, assert_refused, changed_copy, flat, folder_state, weights_in

from sgg_d2 import InputError, Predictor
from sgg_d2.cli import main
from sgg_d2.data import SceneGraphMapper, load_dataset
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.training.step import TrainingStep

UNTESTED = {"DATASETS.TEST": "()"}
PROPOSALS = {f"{GRAPH}.NODES": "proposals"}


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"SOLVER.CLIP_GRADIENTS.ENABLED": True, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 1e-3}),
        ({}, {"SOLVER.BIAS_LR_FACTOR": 2.0}),
        ({}, {"SOLVER.WEIGHT_DECAY_BIAS": 0.5}),
        ({}, {"SOLVER.WEIGHT_DECAY_NORM": 0.5}),
        ({}, {"SOLVER.MOMENTUM": 0.5}),
        ({}, {"SOLVER.EMBEDDER_LR_FACTOR": 0.5}),
        ({}, {"TEST.PRECISE_BN.ENABLED": True, "TEST.PRECISE_BN.NUM_ITER": 2}),
        ({}, {"INPUT.CROP.ENABLED": True}),
        ({}, {"DATALOADER.SAMPLER_TRAIN": "RepeatFactorTrainingSampler", "DATALOADER.REPEAT_THRESHOLD": 1.0}),
        ({"SOLVER.OPTIMIZER": "SGD"}, {"SOLVER.NESTEROV": True}),
        (PROPOSALS, {"MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": "giou"}),
        (PROPOSALS, {"MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT": 2.0}),
        (PROPOSALS, {"MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA": 1.0}),
        (PROPOSALS, {"MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False}),
    ],
    ids=lambda settings: next(iter(settings), ""),
)
def test_a_key_that_is_accepted_changes_the_weights(cli, train_command, base, change):
    for folder, settings in (("plain", base), ("changed", base | change)):
        assert cli(*train_command(folder, **UNTESTED, **settings)).status == 0
    plain, changed = weights_in("plain"), weights_in("changed")
    assert any(not torch.equal(plain[key], changed[key]) for key in plain)


def test_the_same_settings_give_the_same_weights(cli, train_command):
    assert [cli(*train_command(folder, **UNTESTED)).status for folder in "ab"] == [0, 0]
    torch.testing.assert_close(weights_in("a"), weights_in("b"), atol=0, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"TEST.AUG.ENABLED": True},
        {"MODEL.BACKBONE.FREEZE_AT": 5},
        {"MODEL.RESNETS.DEPTH": 101},
        {"MODEL.RESNETS.NORM": "GN"},
        {"MODEL.FPN.OUT_CHANNELS": 64},
        {"MODEL.RETINANET.NUM_CONVS": 2},
        {"MODEL.SEM_SEG_HEAD.NUM_CLASSES": 3},
        {"MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES": True},
        {"MODEL.MASK_ON": True, **PROPOSALS},
        {"VIS_PERIOD": 1, f"{GRAPH}.DETECTOR": "none"},
        {"TEST.PRECISE_BN.ENABLED": True, "MODEL.TIMM.FROZEN": True},
        {"DATASETS.PROPOSAL_FILES_TRAIN": "p.pkl"},
        {"TEST.KEYPOINT_OKS_SIGMAS": [0.1]},
        {"INPUT.FORMAT": "L"},
        {"SOLVER.NESTEROV": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_key_that_would_do_nothing_is_refused(cli, train_command, settings):
    assert_refused(cli(*train_command("m", **settings)), next(iter(settings)))


def test_masks_that_the_data_lack_are_refused(cli, train_command):
    assert_refused(cli(*train_command("m", **{"MODEL.MASK_ON": True})), '"segmentation"')


def test_the_test_time_keys_filter_labelled_proposals(cli, train_command, scenes):
    assert cli(*train_command("m", **UNTESTED, **PROPOSALS)).status == 0

    def scores(*settings):
        return Predictor("m", settings)(scenes.with_name("0000.png")).graph.object_scores.tolist()

    found = scores()
    assert scores("TEST.DETECTIONS_PER_IMAGE", 2) == found[:2]
    assert scores("MODEL.ROI_HEADS.SCORE_THRESH_TEST", found[3]) == found[:3]
    assert len(scores("MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.0)) < len(found)


def test_vis_period_draws_the_proposals(cli, train_command, monkeypatch):
    drawn = []
    monkeypatch.setattr(EventStorage, "put_image", lambda storage, *_: drawn.append(storage.iter))
    assert cli(*train_command("m", **UNTESTED, VIS_PERIOD=2)).status == 0
    assert drawn == [0, 2]


def test_expected_results_are_verified(train_command):
    assert main(train_command("met", **{"TEST.EXPECTED_RESULTS": [["predcls", "R@50", 50, 50]]})) == 0
    with pytest.raises(SystemExit):
        main(train_command("missed", **{"TEST.EXPECTED_RESULTS": [["predcls", "R@50", 200, 1]]}))


def test_every_override_of_a_default_trainer_is_used(train_command, scenes):
    names = [name for name in vars(DefaultTrainer) if name.startswith("build_")] + ["test"]
    called = set()

    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            called.add("build_train_loader")
            return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, True))

    def spy(name):
        def method(owner, *arguments):
            called.add(name)
            return getattr(super(Mine, owner), name)(*arguments)

        return method if name in ("build_hooks", "build_writers") else classmethod(method)

    for name in set(names) - {"build_train_loader"}:
        setattr(Mine, name, spy(name))
    trainer = Mine(load_config("demo", train_command("m")[3:]))
    trainer.resume_or_load(resume=False)
    trainer.train()
    assert isinstance(trainer, DefaultTrainer)
    assert called == set(names)
    assert list(trainer.results[str(scenes)]) == ["predcls", "sgcls", "sgdet"]
    assert trainer.model.relation_branch.logit_adjustment.counts.sum() == len(load_dataset(str(scenes)).triples())


def test_a_stopped_runs_best_checkpoint_predicts(cli, train_command, scenes):
    class Stop(HookBase):
        def after_step(self):
            if self.trainer.iter == 2:
                raise KeyboardInterrupt

    trainer = Trainer(load_config("demo", train_command("m", **{"TEST.EVAL_PERIOD": 2, "SOLVER.MAX_ITER": 9})[3:]))
    trainer.register_hooks([hooks.BestCheckpointer(2, trainer.checkpointer, "predcls/R@50"), Stop()])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    for model in (["m"], ["m/model_best.pth"], ["m", "--set", "MODEL.WEIGHTS", "m/model_best.pth"]):
        assert cli("predict", "--output", "out", scenes.with_name("0000.png"), "--model", *model).status == 0


def test_another_plugins_keys_can_be_added(cli, train_command, scenes):
    point_rend = {"MODEL.POINT_HEAD.FC_DIM": 8, **UNTESTED}
    assert_refused(cli(*train_command("m", **point_rend)), "--add-config")
    flag = ["--add-config", "detectron2.projects.point_rend:add_pointrend_config"]
    assert cli(*train_command("m", *flag, **point_rend)).status == 0
    assert cli("predict", "--model", "m", *flag, "--output", "out", scenes.with_name("0000.png")).status == 0
    assert load_config("demo", ["MINE.A", 2], add_config=[lambda cfg: cfg.update(MINE=CfgNode({"A": 1}))]).MINE.A == 2


def test_a_frozen_detector_must_be_trained_and_for_these_classes(cli, train_command, model_folder, scenes, tmp_path):
    frozen = {f"{GRAPH}.FREEZE_DETECTOR": True}
    assert_refused(cli(*train_command("a", **frozen)), "FREEZE_DETECTOR")
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["categories"][0].update(name="brick"))
    other = frozen | {"DATASETS.TRAIN": path, f"{GRAPH}.NEW_VOCABULARY": True}
    assert_refused(cli(*train_command("b", **other, **{"MODEL.WEIGHTS": model_folder / "model_final.pth"})), "'brick'")
    weights = weights_in(model_folder)
    torch.save(weights | {"roi_heads.box_predictor.cls_score.bias": torch.zeros(81)}, "coco.pth")
    assert_refused(cli(*train_command("c", **frozen, **{"MODEL.WEIGHTS": "coco.pth"})), "cls_score")


def test_stage_two_starts_from_the_one_box_head_and_counts_only_its_own_labels(cli, train_command, scenes):
    assert load_config("detector_vgg16").MODEL.SCENE_GRAPH.SHARE_BOX_HEAD
    first = {f"{GRAPH}.HEAD": "FrequencyHead", f"{GRAPH}.SHARE_BOX_HEAD": True}
    assert cli(*train_command("one", **first)).status == 0
    assert not [key for key in weights_in("one") if "embedder" in key]
    second = {
        "MODEL.WEIGHTS": "one/model_final.pth",
        f"{GRAPH}.FREEZE_DETECTOR": True,
        f"{GRAPH}.FREQUENCY_BIAS": True,
        "SOLVER.EMBEDDER_LR_FACTOR": 0,
        "DATASETS.LOW_LABEL.FRACTION": 0.2,
        "DATASETS.LOW_LABEL.WITHHELD": "none",
    }
    assert cli(*train_command("two", **second)).status == 0
    weights = weights_in("two")
    for embedder in ("object", "union"):
        copy = weights[f"roi_heads.relation_branch.regions.{embedder}_embedder.fc1.weight"]
        assert torch.equal(copy, weights_in("one")["roi_heads.box_head.fc1.weight"])
    labelled = len(load_dataset(str(scenes)).shuffled(0)[0].pairs)
    assert weights["roi_heads.relation_branch.frequency_bias.counts"][..., :-1].sum() == labelled
    assert weights["roi_heads.relation_branch.logit_adjustment.counts"].sum() == labelled


def test_both_stages_see_images_of_one_size():
    assert all(
        load_config(name).INPUT == load_config("detector_vgg16").INPUT for name in ("schemata_vgg16", "motifs_vgg16")
    )


def test_no_value_is_read_back_or_gathered_between_the_two_passes(monkeypatch):
    events, layer = [], torch.nn.Linear(1, 1)
    layer.weight.register_hook(lambda _: events.append("backward"))
    layer.forward = lambda _: events.append("forward") or {"loss": layer.weight.sum()}
    monkeypatch.setattr("detectron2.utils.comm.all_gather", lambda value: events.append("gather") or [value])
    for name in ("item", "__bool__", "__float__", "cpu"):
        plain = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, plain=plain: events.append("read") or plain(tensor))
    step = TrainingStep(layer, [[]], torch.optim.SGD(layer.parameters()), mixed_precision=False, max_grad_norm=1)
    with EventStorage():
        step.run_step()
    assert events[:2] == ["forward", "backward"]
    assert {"read", "gather"} <= set(events)


def test_a_run_without_loss_scaling_resumes_with_it(cli, train_command, monkeypatch):
    assert cli(*train_command("m", **UNTESTED)).status == 0
    # As on a GPU, where mixed precision scales the loss.
    scaler = torch.GradScaler
    monkeypatch.setattr(torch, "GradScaler", lambda enabled: scaler("cpu"))
    settings = UNTESTED | {"SOLVER.AMP.ENABLED": True, "SOLVER.MAX_ITER": 5}
    assert "from iteration 4" in cli(*train_command("m", "--resume", **settings)).out
    assert torch.load("m/model_final.pth")["trainer"]["grad_scaler"]["scale"] > 1


def test_a_rank_that_lacks_the_checkpoint_is_refused(cli, train_command, monkeypatch):
    assert cli(*train_command("m", **UNTESTED)).status == 0
    before, gather = folder_state("m"), "sgg_d2.engine.training.resuming.comm.all_gather"
    monkeypatch.setattr(gather, lambda value: [value, None] if isinstance(value, str) else [value])
    assert_refused(cli(*train_command("m", "--resume", **UNTESTED)), "rank 1 from nothing")
    assert folder_state("m") == before


def test_a_heads_own_losses_are_logged(cli, train_command):
    Path("extra.py").write_text(
        "from dataclasses import replace\n"
        "from sgg_d2.modeling import RELATION_HEAD_REGISTRY\n"
        "from sgg_d2.modeling.relations.heads import FrequencyHead\n"
        "class Extra(FrequencyHead):\n"
        "    reads_feature_maps = True\n"
        "    def forward(self, graph):\n"
        "        (maps,) = graph.feature_maps.values()\n"
        "        return replace(super().forward(graph), losses={'loss_x': maps.sum() * 0 + len(maps)})\n"
        "    def predicate_loss(self, logits, targets):\n"
        "        return logits.sum() * 0 + 7\n"
        "RELATION_HEAD_REGISTRY.register(Extra)\n"
    )
    try:
        run = cli(*train_command("m", "--head-module", "extra.py"), *flat({f"{GRAPH}.HEAD": "Extra"}))
    finally:
        from sgg_d2.modeling import RELATION_HEAD_REGISTRY

        del RELATION_HEAD_REGISTRY._obj_map["Extra"]
    assert run.status == 0
    logged = json.loads(Path("m/metrics.json").read_text().splitlines()[0])
    assert (logged["loss_x"], logged["loss_predicate"]) == (2, 7)


def test_a_subclasss_own_scheduler_hook_model_and_evaluator_survive_a_resume(train_command, scenes):
    rates = []

    class Best(HookBase):
        def before_step(self):
            rates.append(self.trainer.optimizer.param_groups[0]["lr"])

        def state_dict(self):
            return {"best": np.mean([1.0, 2.0])}

        def load_state_dict(self, state):
            rates.append(state["best"])

    class Constant(DatasetEvaluator):
        def evaluate(self):
            return {"mine": {"score": np.float32(1)}}

    class Mine(Trainer):
        @classmethod
        def build_model(cls, cfg):
            return GeneralizedRCNN(cfg)

        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.1)

        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            return Constant()

    for length in (3, 5):
        trainer = Mine(
            load_config("demo", train_command("m", **{"SOLVER.MAX_ITER": length, "SOLVER.BASE_LR": 0.01})[3:])
        )
        trainer.register_hooks([Best(), hooks.BestCheckpointer(9, trainer.checkpointer, "mine/score")])
        trainer.resume_or_load(resume=True)
        trainer.train()
    assert rates == pytest.approx([1e-2, 1e-2, 1e-3, 1.5, 1e-3, 1e-4])
    assert json.loads(Path("m/results.json").read_text()) == {str(scenes): {"mine": {"score": 1}}}


def test_a_subclasss_own_loader_cant_leak_withheld_labels(train_command):
    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, True))

    settings = {"DATASETS.LOW_LABEL.FRACTION": 0.4, "DATASETS.LOW_LABEL.WITHHELD": "none"}
    with pytest.raises(InputError, match="LOW_LABEL"):
        Mine(load_config("demo", train_command("m", **settings)[3:])).train()


def test_a_model_folder_from_a_newer_detectron2_opens(model_folder, scenes):
    shutil.copytree(model_folder, "m")
    settings = yaml.safe_load(Path("m/config.yaml").read_text())
    settings["SOLVER"] |= {"BASE_LR_END": 0.0, "NUM_DECAYS": 3}
    Path("m/config.yaml").write_text(yaml.safe_dump(settings))
    photo = scenes.with_name("0000.png")
    assert Predictor("m")(photo).triplets() == Predictor(model_folder)(photo).triplets()
