"""Training through the command line: its output folder, resuming, and users' mistakes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.utils.events import EventStorage
from helpers import GRAPH, changed_copy, flat

from sgg_d2 import InputError, Predictor, add_sgg_config
from sgg_d2.data import read_image
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.training.optimizer import build_optimizer
from sgg_d2.engine.training.step import TrainingStep
from sgg_d2.modeling import SceneGraphRCNN


def results(folder):
    return next(iter(json.loads(Path(folder, "results.json").read_text()).values()))


def stock_predictor(folder, weights=None):
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(str(folder / "config.yaml"))
    cfg.MODEL.WEIGHTS = weights or cfg.MODEL.WEIGHTS
    return DefaultPredictor(cfg)


def test_training_lowers_the_loss_and_scores_three_tasks(model_folder):
    logged = [json.loads(line) for line in (model_folder / "metrics.json").read_text().splitlines()]
    losses = [entry["total_loss"] for entry in logged if "total_loss" in entry]
    assert losses[-1] < losses[0]
    assert list(results(model_folder)) == ["predcls", "sgcls", "sgdet"]
    assert "Worst images" in (model_folder / "report.html").read_text()


def test_stock_default_predictor_agrees_with_ours(model_folder, scenes):
    image = read_image(scenes.with_name("0000.png"))
    stock, ours = (
        stock_predictor(model_folder)(image[:, :, ::-1])["instances"].to("cpu"),
        Predictor(model_folder)(image).graph,
    )
    assert len(ours.pairs) > 0
    assert stock.pred_relations.pairs.tolist() == ours.pairs.tolist()
    assert stock.pred_relations.scores.tolist() == pytest.approx(ours.predicate_scores.tolist())


def test_a_checkpoint_without_the_relation_head_is_an_error_at_inference(cli, train_command, model_folder, scenes):
    checkpoint = torch.load(model_folder / "model_final.pth")
    checkpoint["model"] = {key: value for key, value in checkpoint["model"].items() if ".head." not in key}
    torch.save(checkpoint, "detector.pth")
    with pytest.raises(InputError, match="not a trained model"):
        stock_predictor(model_folder, "detector.pth")(read_image(scenes.with_name("0000.png")))
    assert "not a trained model" in cli(*train_command("m", "--eval-only", **{"MODEL.WEIGHTS": "detector.pth"})).err


def test_eval_only_loads_model_weights_and_matches_categories_by_name(
    cli, train_command, model_folder, scenes, tmp_path
):
    def renumber(content):
        for key, field in (
            ("categories", "id"),
            ("rel_categories", "id"),
            ("annotations", "category_id"),
            ("rel_annotations", "predicate_id"),
        ):
            for record in content[key]:
                record[field] = 10 - record[field]

    assert cli(*train_command("stale")).status == 0
    settings = {
        "MODEL.WEIGHTS": model_folder / "model_final.pth",
        f"{GRAPH}.IMP.LABELS": True,
        "DATASETS.TEST": changed_copy(scenes, tmp_path / "copy", renumber),
    }
    assert cli(*train_command("stale", "--eval-only", **settings)).status == 0
    assert results("stale") == results(model_folder)


def test_resuming_continues_the_iteration_rate_and_optimizer_state(cli, train_command, monkeypatch):
    seen, run_step = [], TrainingStep.run_step

    def watched(step):
        moments = [state["exp_avg"].clone() for state in step.optimizer.state_dict()["state"].values()]
        seen.append((step.iter, step.optimizer.param_groups[0]["lr"], moments))
        if len(seen) == 6:
            raise KeyboardInterrupt
        run_step(step)

    monkeypatch.setattr(TrainingStep, "run_step", watched)
    settings = {"SOLVER.MAX_ITER": 10, "SOLVER.CHECKPOINT_PERIOD": 4}
    assert cli(*train_command("m", **settings)).status == 130
    assert "already holds a model" in cli(*train_command("m", **settings)).err
    assert cli(*train_command("m", "--resume", **settings)).status == 0
    assert [entry[0] for entry in seen] == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9]
    assert [entry[1] for entry in seen[6:8]] == [entry[1] for entry in seen[4:6]]
    assert len(seen[4][2]) > 0
    torch.testing.assert_close(seen[6][2], seen[4][2], atol=0, rtol=0)


def test_a_copied_model_is_evaluated_where_it_is_and_never_trained_over(cli, train_command, model_folder, scenes):
    shutil.copytree(model_folder, "copy", ignore=shutil.ignore_patterns("last_checkpoint", ".sgg_d2"))
    assert "no run to resume" in cli(*train_command("copy", "--resume")).err
    with pytest.raises(InputError, match="already holds a model"):
        Trainer(load_config("demo", train_command("copy")[3:])).resume_or_load(resume=False)
    assert str(Path("copy/model_final.pth").resolve()) == load_config("copy/config.yaml").MODEL.WEIGHTS
    assert (
        cli("train", "--config-file", "copy/config.yaml", "--eval-only", "DATASETS.TEST", f"{scenes}[:40%]").status == 0
    )
    assert list(json.loads(Path("copy/results.json").read_text())) == [f"{scenes}[:40%]", str(scenes)]


@pytest.mark.parametrize(("limit", "expected"), [(1.0, [-0.6, -0.8]), (10.0, [-3, -4])])
def test_gradients_are_clipped_by_their_joint_norm(limit, expected):
    class Slope(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = torch.nn.Parameter(torch.zeros(())), torch.nn.Parameter(torch.zeros(()))

        def forward(self, _):
            return {"loss": 3 * self.a + 4 * self.b}

    model = Slope()
    with EventStorage():
        TrainingStep(
            model, [[]], torch.optim.SGD(model.parameters(), lr=1), mixed_precision=False, max_grad_norm=limit
        ).run_step()
    assert [model.a.item(), model.b.item()] == pytest.approx(expected)


def test_sgd_survives_a_first_step_that_loss_scaling_skips():
    cfg = load_config("imp_vgg16", ["SOLVER.AMP.ENABLED", True, "SOLVER.BASE_LR", 0.1])
    layer, scaler = torch.nn.Linear(1, 4096, bias=False), torch.GradScaler("cpu")
    optimizer, start = build_optimizer(cfg, layer), layer.weight.detach().clone()
    for slope in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(layer.weight.sum() * slope).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(layer.weight, start - 0.1)


def test_the_schedule_scales_with_the_data(train_command):
    settings = train_command("m", **{"SOLVER.MAX_ITER": 0, "SOLVER.EPOCHS": 7})[3:]
    assert Trainer(load_config("demo", settings)).max_iter == 7 * 3


def test_a_loss_that_is_not_finite_stops_with_the_images_names(cli, train_command):
    run = cli(*train_command("m", **{"SOLVER.BASE_LR": 1e30, f"{GRAPH}.DETECTOR": "none"}))
    assert run.status == 1
    assert "not finite" in run.err.splitlines()[-1]
    assert run.err.splitlines()[-1].count(".png") == 2
    assert "Traceback" not in run.out + run.err


@pytest.mark.parametrize("key", ["DATASETS.TRAIN", "DATASETS.TEST"])
def test_a_missing_image_stops_the_run_before_its_first_step(cli, train_command, scenes, tmp_path, key):
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["images"][3].update(file_name="gone.png"))
    run = cli(*train_command("m", **{key: path}))
    assert "gone.png: no such image" in run.err
    assert "Starting training" not in run.out


def test_weights_for_another_vocabulary_need_a_word_from_the_user(cli, train_command, model_folder, scenes, tmp_path):
    path = changed_copy(
        scenes, tmp_path / "copy", lambda content: content["categories"].append({"id": 9, "name": "star"})
    )
    settings = {"DATASETS.TRAIN": path, "MODEL.WEIGHTS": model_folder / "model_final.pth"}
    assert "another vocabulary, without star" in cli(*train_command("m", **settings)).err
    assert cli(*train_command("m", **settings, **{f"{GRAPH}.NEW_VOCABULARY": True})).status == 0
    assert Predictor("m").vocabulary.objects[-1] == "star"
    counts = "roi_heads.relation_branch.logit_adjustment.counts"
    assert torch.equal(
        *(torch.load(Path(folder, "model_final.pth"))["model"][counts] for folder in ("m", model_folder))
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SOLVER.BASELR": 1}, "no key SOLVER.BASELR; is it SOLVER.BASE_LR?"),
        ({"SOLVER.MAX_ITER": "many"}, "SOLVER.MAX_ITER takes a value like"),
        ({"DATASETS.TRAIN": "nowhere.json"}, "nowhere.json is neither a file nor a registered data set"),
        ({"MODEL.WEIGHTS": "nowhere.pth"}, "nowhere.pth is not a file"),
        ({"MODEL.WEIGHTS": __file__}, "is not"),
        ({f"{GRAPH}.HEAD": "Imp"}, "no relation head named 'Imp'"),
        ({"MODEL.TIMM.NAME": "resnet17"}, "no model named 'resnet17'"),
        ({"MODEL.TIMM.STAGES": [3]}, "IN_FEATURES names stage2, but the backbone gives stage3"),
        ({"MODEL.META_ARCHITECTURE": "RetinaNet"}, "makes no scene graphs"),
        ({"INPUT.RANDOM_FLIP": "vertical"}, "upside down"),
    ],
)
def test_a_mistake_gets_one_clear_line(cli, train_command, settings, message):
    run = cli(*train_command("m", **settings))
    assert (run.status, len(run.err.splitlines())) == (1, 1)
    assert message in run.err


def test_a_users_config_may_build_on_a_shipped_one_and_be_saved_by_windows(tmp_path):
    text = '\ufeff_BASE_: small_data.yaml\r\nDATASETS:\r\n  TRAIN: ("my data.json",)\r\n'
    text += "SOLVER:\r\n  BASE_LR: 1e-4\r\n  EPOCHS: 3\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    cfg = load_config("mine.yaml", ["OUTPUT_DIR", "2024"])
    assert (cfg.DATASETS.TRAIN, cfg.SOLVER.BASE_LR, cfg.SOLVER.EPOCHS, cfg.OUTPUT_DIR) == (
        ("my data.json",),
        1e-4,
        3.0,
        "2024",
    )
    assert cfg.MODEL.SCENE_GRAPH.HEAD == "ExpertsHead"


def test_byol_learns_without_collapsing_and_its_weights_start_a_scene_graph_model(cli, train_command, scenes):
    settings = {
        "DATASETS.TRAIN": scenes.parent,
        "MODEL.TIMM.NAME": "test_resnet",
        "MODEL.TIMM.PRETRAINED": False,
        "MODEL.TIMM.STAGES": [2],
        "MODEL.BYOL.CROP_SIZE": 32,
        "MODEL.BYOL.HIDDEN_DIM": 64,
        "SOLVER.IMS_PER_BATCH": 5,
        "SOLVER.MAX_ITER": 40,
        "SOLVER.BASE_LR": 0.003,
        "OUTPUT_DIR": "byol",
    }
    assert cli("train", "--config-file", "vrd/byol_resnet18", *flat(settings)).status == 0
    first, last = map(json.loads, Path("byol/metrics.json").read_text().splitlines())
    assert last["total_loss"] < first["total_loss"]
    assert last["byol/spread"] > 0.3

    assert cli(*train_command("m", **{"MODEL.WEIGHTS": "byol/model_final.pth", "MODEL.TIMM.FROZEN": True})).status == 0
    pretrained, final = (torch.load(f"{folder}/model_final.pth")["model"] for folder in ("byol", "m"))
    backbone = [key for key in final if key.startswith("backbone.")]
    assert len(backbone) > 10
    assert all(torch.equal(final[key], pretrained[key]) for key in backbone)


def test_a_resumed_run_doesnt_begin_with_the_same_images_again(cli, train_command):
    batches = []

    def watch(module, arguments):
        if isinstance(module, SceneGraphRCNN):
            batches.append([item["file_name"] for item in arguments[0]])

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        for length in (3, 6):
            cli(*train_command("m", "--resume", **{"SOLVER.MAX_ITER": length, "DATASETS.TEST": "()"}))
    assert len(batches) == 6
    assert batches[:3] != batches[3:]
