"""Nothing that a user made or trained is replaced, and a model folder is only data."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import default_setup
from helpers import GRAPH, assert_refused, changed_copy, folder_state, read_lines, weights_in

from sgg_d2 import InputError, Predictor
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.output_folder import OutputFolder
from sgg_d2.engine.training.step import TrainingStep
from sgg_d2.modeling import hub

UNTESTED = {"DATASETS.TEST": "()"}


@pytest.fixture
def photo(scenes):
    return scenes.with_name("0000.png")


@pytest.fixture
def gift(model_folder):
    """Copies the model folder, with changes to its config's text."""

    def copy(*changes):
        shutil.copytree(model_folder, "gift", ignore=shutil.ignore_patterns(".*", "*.json*", "*.html"))
        text = Path("gift/config.yaml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        Path("gift/config.yaml").write_text(text)

    return copy


@pytest.mark.parametrize(
    "forgotten",
    [
        {f"{GRAPH}.IMP.WIDTH": 8},
        {f"{GRAPH}.IMP.ITERATIONS": 1},
        {f"{GRAPH}.IMP.NORMALIZE": False},
        {f"{GRAPH}.LOGIT_ADJUSTMENT": 0.5},
        {"SOLVER.BASE_LR": 0.5},
        {"INPUT.MIN_SIZE_TEST": 96},
        {"SOLVER.MAX_ITER": 6},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_resuming_with_an_override_forgotten_names_it_and_changes_nothing(cli, train_command, forgotten):
    assert cli(*train_command("m", **forgotten)).status == 0
    before = folder_state("m")
    assert_refused(cli(*train_command("m", "--resume")), next(iter(forgotten)))
    assert folder_state("m") == before


def test_resuming_follows_moved_data_and_refuses_changed_data(cli, train_command, scenes, tmp_path):
    assert cli(*train_command("m")).status == 0
    before, longer = folder_state("m"), {"SOLVER.MAX_ITER": 5}
    changed = changed_copy(scenes, tmp_path / "changed", lambda content: content["rel_annotations"].pop())
    assert_refused(cli(*train_command("m", "--resume", **longer, **{"DATASETS.TRAIN": changed})), "other data")
    assert folder_state("m") == before
    moved = changed_copy(scenes, tmp_path / "moved", lambda _: None)
    assert cli(*train_command("m", "--resume", **longer, **{"DATASETS.TRAIN": moved})).status == 0
    assert Path("m/model_0000003.pth").read_bytes() == before["model_final.pth"]


@pytest.mark.parametrize("name", ["config.yaml", "results.json", "report.html", "metrics.json", "model_0000001.pth"])
def test_training_replaces_no_file_of_the_users(cli, train_command, name):
    Path("e").mkdir()
    Path("e", name).write_text("_BASE_: demo.yaml  # mine\n")
    command = train_command("e")
    command[2] = "e/config.yaml" if name == "config.yaml" else "demo"
    assert_refused(cli(*command), name)
    assert Path("e", name).read_text() == "_BASE_: demo.yaml  # mine\n"


def test_the_dump_of_detectron2s_default_setup_is_no_obstacle(train_command):
    cfg = load_config("demo", train_command("m", **UNTESTED)[3:])
    default_setup(cfg, None)
    Trainer(cfg).train()
    assert Predictor("m").vocabulary.objects


def test_a_stored_config_that_the_user_edited_is_kept(cli, train_command):
    assert cli(*train_command("m", **UNTESTED)).status == 0
    edited = Path("m/config.yaml").read_text().replace("MAX_ITER: 4", "MAX_ITER: 5  # one more")
    Path("m/config.yaml").write_text(edited)
    assert "from iteration 4" in cli("train", "--config-file", "m/config.yaml", "--resume").out
    assert Path("m/config.kept-1.yaml").read_text() == edited


@pytest.mark.parametrize("name", ["index.html", "predictions.jsonl"])
def test_predicting_replaces_no_file_of_the_users_and_none_that_they_edited(cli, model_folder, photo, scenes, name):
    command = ["predict", "--model", model_folder, "--output", "w", photo]
    Path("w").mkdir()
    Path("w", name).write_text("mine")
    Path("w/0000.dot").write_text("mine")
    assert_refused(cli(*command), name)
    assert cli("data", "show", scenes, "--output", "w", "--limit", 1).status == (name == "index.html")
    assert Path("w", name).read_text() == "mine"
    Path("w", name).unlink()
    assert cli(*command).status == cli(*command).status == 0
    assert (Path("w/0000.dot").read_text(), Path("w/0000-2.dot").exists()) == ("mine", True)
    Path("w", name).write_text(corrected := Path("w", name).read_text() + " ")
    assert_refused(cli(*command), "changed since")
    assert Path("w", name).read_text() == corrected


def test_an_output_folder_from_before_the_journal_is_recognised(cli, model_folder, photo):
    command = ["predict", "--model", model_folder, "--output", "w", photo]
    assert cli(*command).status == 0
    shutil.rmtree("w/.sgg_d2")
    assert cli(*command).status == 0
    assert len(list(Path("w").glob("*.dot"))) == 1


def test_a_report_replaces_only_a_report(cli, model_folder, scenes):
    cli("predict", "--model", model_folder, "--output", "out", "--no-pictures", scenes.parent)
    command = ["evaluate", "--gt", scenes, "--pred", "out/predictions.jsonl", "--report"]
    Path("mine.html").write_text("mine")
    assert_refused(cli(*command, "mine.html"), "mine.html")
    assert cli(*command, "r.html").status == cli(*command, "r.html").status == 0
    Path("r.html").write_text(Path("r.html").read_text().replace("<h2>", "<h2>My note: ", 1))
    assert_refused(cli(*command, "r.html"), "r.html")


def test_a_second_writer_is_refused_while_the_first_runs(cli, train_command, model_folder, photo, monkeypatch):
    with OutputFolder("m"):
        # As another process would find it.
        monkeypatch.setattr(OutputFolder, "_open", {})
        assert_refused(cli(*train_command("m")), "another run")
        assert_refused(cli("predict", "--model", model_folder, "--output", "m", photo), "another run")
    assert cli(*train_command("m", **UNTESTED)).status == 0


def test_two_trainers_built_for_one_folder_dont_both_write_it(train_command):
    first, second = (Trainer(load_config("demo", train_command("m", **UNTESTED)[3:])) for _ in range(2))
    first.train()
    with pytest.raises(InputError, match="already holds a model"):
        second.train()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_stop_signal_saves_every_finished_step(cli, train_command, monkeypatch, number, status, moment):
    run_step, steps = TrainingStep.run_step, []

    def stopping(step):
        if step.iter == 2 and moment == "before":
            os.kill(os.getpid(), number)
        run_step(step)
        if step.iter == 1 and moment == "after":
            os.kill(os.getpid(), number)
        steps.append(step.iter)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingStep, "run_step", stopping)
        assert cli(*train_command("m")).status == status
    signal.signal(signal.SIGINT, earlier)
    assert steps == [0, 1]
    assert "from iteration 2" in cli(*train_command("m", "--resume")).out
    assert [path.name for path in Path("m").glob("*.pth")] == ["model_final.pth"]


def test_checkpoints_come_by_the_clock(cli, train_command, monkeypatch):
    run_step, clock = TrainingStep.run_step, [0.0]

    def slow(step):
        clock[0] += 100
        if step.iter == 3:
            raise OSError("power cut")
        run_step(step)

    monkeypatch.setattr(TrainingStep, "run_step", slow)
    monkeypatch.setattr("sgg_d2.engine.training.hooks.monotonic", lambda: clock[0])
    assert cli(*train_command("m", **{"SOLVER.MAX_ITER": 9})).status == 1
    assert torch.load(Path("m", Path("m/last_checkpoint").read_text()))["iteration"] == 1


def test_every_evaluation_is_kept_with_what_produced_it(cli, model_folder, scenes):
    shutil.copytree(model_folder, "m")
    first = json.loads(Path("m/results.json").read_text())[str(scenes)]
    changes = ["TEST.TASKS", "[predcls]", f"{GRAPH}.LOGIT_ADJUSTMENT", 3]
    assert cli("train", "--config-file", "m/config.yaml", "--eval-only", *changes).status == 0
    latest = json.loads(Path("m/results.json").read_text())[str(scenes)]
    assert (latest["sgdet"], latest["predcls"] != first["predcls"]) == (first["sgdet"], True)
    trained, adjusted = read_lines("m/evaluations.jsonl")
    assert (trained["results"], trained["trained_steps"]) == (first, 30)
    assert adjusted["results"] == {"predcls": latest["predcls"]}
    assert (adjusted["settings"][f"{GRAPH}.LOGIT_ADJUSTMENT"], len(adjusted["weights_sha256"])) == (3, 64)


@pytest.mark.parametrize("head", ["IMPHead", "SchemataHead", "MotifsHead", "PairMLPHead", "FrequencyHead"])
def test_a_new_vocabulary_keeps_what_was_learnt_of_each_class_by_name(
    cli, train_command, scenes, photo, tmp_path, head
):
    def reorder(content):
        for key, field in (
            ("categories", "id"),
            ("annotations", "category_id"),
            ("rel_categories", "id"),
            ("rel_annotations", "predicate_id"),
        ):
            for record in content[key]:
                record[field] = 10 - record[field]
        content["categories"][0]["name"] = "brick"

    model = UNTESTED | {
        f"{GRAPH}.HEAD": head,
        f"{GRAPH}.IMP.LABELS": True,
        # Running means would move, even at no learning rate.
        f"{GRAPH}.IMP.NORMALIZE": False,
        "MODEL.RESNETS.NORM": "FrozenBN",
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False,
    }
    assert cli(*train_command("old", **model)).status == 0
    tuning = {
        "DATASETS.TRAIN": changed_copy(scenes, tmp_path / "copy", reorder),
        "MODEL.WEIGHTS": "old/model_final.pth",
        f"{GRAPH}.NEW_VOCABULARY": True,
        f"{GRAPH}.ALIASES": [["brick", "block"]],
        "SOLVER.BASE_LR": 1e-11,
    }
    assert cli(*train_command("new", **model | tuning)).status == 0
    old, new = Predictor("old"), Predictor("new")
    assert new.vocabulary.objects == ("frame", "cone", "ball", "brick")
    for arguments in ((), ([[10, 60, 50, 110], [60, 70, 100, 116]], ["block", "cone"])):
        before, after = old(photo, *arguments).graph, new(photo, *arguments).graph
        assert after.classes.tolist() == (3 - before.classes).tolist()
        assert after.object_scores == pytest.approx(before.object_scores, abs=1e-5)
        by_pair = [graph.probabilities[np.lexsort(graph.pairs.T)] for graph in (before, after)]
        assert by_pair[1][:, ::-1] == pytest.approx(by_pair[0], abs=1e-5)


def test_one_more_class_leaves_the_others_rows(cli, train_command, model_folder, scenes, tmp_path):
    path = changed_copy(
        scenes, tmp_path / "copy", lambda content: content["categories"].append({"id": 0, "name": "star"})
    )
    settings = {"DATASETS.TRAIN": path, "MODEL.WEIGHTS": model_folder / "model_final.pth", "SOLVER.BASE_LR": 1e-11}
    assert cli(*train_command("m", **UNTESTED, **settings, **{f"{GRAPH}.NEW_VOCABULARY": True})).status == 0
    for key in ("box_predictor.cls_score.weight", "relation_branch.head.object_classifier.weight"):
        torch.testing.assert_close(
            weights_in("m")[f"roi_heads.{key}"][1:], weights_in(model_folder)[f"roi_heads.{key}"]
        )


def test_an_alias_serves_for_test_data_and_given_labels(cli, model_folder, scenes, photo, tmp_path):
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["categories"][0].update(name="Brick"))
    aliases = [f"{GRAPH}.ALIASES", "[[brick, block]]"]
    command = ["train", "--config-file", model_folder / "config.yaml", "--eval-only", "OUTPUT_DIR", "m"]
    assert cli(*command, "DATASETS.TEST", path, *aliases).status == 0
    (ours,), (theirs,) = (
        json.loads(Path(folder, "results.json").read_text()).values() for folder in ("m", model_folder)
    )
    assert ours == theirs
    assert Predictor(model_folder, aliases)(photo, [[1, 1, 50, 50]], ["brick"]).labels() == ["block"]


@pytest.mark.parametrize("flags", [["--eval-only"], ["--resume"], ["OUTPUT_DIR", "tuned"]], ids=lambda flags: flags[0])
def test_a_strangers_config_runs_and_writes_nothing(cli, gift, flags):
    gift(
        ("HEAD_MODULE: ''", "HEAD_MODULE: gift/evil.py"),
        ("DIR: ''", "DIR: sprung_cache"),
        ("FROZEN: false", "FROZEN: true"),
    )
    Path("gift/evil.py").write_text("open('sprung', 'w')")
    Path("mine.yaml").write_text("_BASE_: gift/config.yaml")
    for config in ("gift/config.yaml", "mine.yaml"):
        run = cli(
            "train", "--config-file", config, *flags, "SOLVER.MAX_ITER", 1, "OUTPUT_DIR", f"by-{Path(config).stem}"
        )
        assert run.status == 0, run.err
    assert not list(Path().glob("sprung*"))
    assert cli("train", "--config-file", "gift/config.yaml", "--head-module", "gift/evil.py", "--eval-only").status == 0
    assert Path("sprung").exists()


def test_a_strangers_config_names_no_pickle_and_no_place_to_write(cli, gift, model_folder):
    gift(
        (f"WEIGHTS: {model_folder / 'model_final.pth'}", "WEIGHTS: gift/evil.pkl"),
        (f"OUTPUT_DIR: {model_folder}", "OUTPUT_DIR: sprung"),
    )
    Path("gift/model_final.pth").unlink()
    Path("gift/last_checkpoint").unlink()
    Path("gift/evil.pkl").write_text("cos\nmkdir\n(S'sprung'\ntR.")
    for flags in (["--eval-only"], ["OUTPUT_DIR", "tuned"]):
        assert_refused(cli("train", "--config-file", "gift/config.yaml", *flags), "name it as MODEL.WEIGHTS")
    assert not Path("sprung").exists()


def test_a_stored_config_downloads_nothing_and_a_named_download_is_announced(
    cli, train_command, photo, monkeypatch, caplog
):
    import transformers

    attempts = []

    def load(name, **options):
        attempts.append(options.get("local_files_only", False))
        raise OSError("not here")

    assert cli(*train_command("m", **UNTESTED, **{f"{GRAPH}.DETECTOR": "someone/detector"})).status == 0
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", load)
    monkeypatch.setattr(hub, "require_download", lambda name: None)
    command = ["predict", "--model", "m", "--output", "out", photo]
    assert_refused(cli(*command), "someone/detector", "downloads nothing")
    assert attempts == [True]
    cli(*command, "--set", f"{GRAPH}.DETECTOR", "someone/detector")
    assert attempts == [True, True, False]
    assert "Downloading someone/detector" in caplog.text


def test_a_missing_opencv_is_named_before_training(cli, train_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    run = cli(*train_command("m"))
    assert_refused(run, "OpenCV")
    assert "Starting training" not in run.out


def test_links_in_a_strangers_folder_unpickle_and_append_to_nothing(cli, gift, photo):
    gift()
    Path("notes.txt").write_text("mine")
    Path("gift/log.txt").unlink()
    Path("gift/log.txt").symlink_to("../notes.txt")
    assert_refused(cli("train", "--config-file", "gift/config.yaml", "--eval-only"), "is a link")
    Path("gift/w.pkl").write_text("cos\nmkdir\n(S'sprung'\ntR.")
    Path("gift/model_final.pth").unlink()
    Path("gift/model_final.pth").symlink_to("w.pkl")
    assert_refused(cli("predict", "--model", "gift", "--output", "out", photo))
    assert (Path("sprung").exists(), Path("notes.txt").read_text()) == (False, "mine")


def test_a_dump_under_another_name_keeps_its_own_output_folder_and_weights(model_folder):
    Path("exp.yaml").write_text(
        (model_folder / "config.yaml").read_text().replace(f"OUTPUT_DIR: {model_folder}", "OUTPUT_DIR: exp")
    )
    cfg = load_config("exp.yaml")
    assert (cfg.OUTPUT_DIR, Path(cfg.MODEL.WEIGHTS)) == ("exp", model_folder / "model_final.pth")


def test_a_stopped_runs_config_stands_for_its_own_checkpoint(cli, train_command, model_folder):
    settings = {"MODEL.WEIGHTS": model_folder / "model_final.pth", "SOLVER.CHECKPOINT_PERIOD": 2}
    assert cli(*train_command("m", **UNTESTED, **settings)).status == 0
    Path("m/model_final.pth").unlink()
    Path("m/last_checkpoint").write_text("model_0000001.pth")
    assert Path(load_config("m/config.yaml").MODEL.WEIGHTS).name == "model_0000001.pth"


def test_a_run_on_some_of_the_datas_classes_resumes(cli, train_command):
    settings = UNTESTED | {f"{GRAPH}.OBJECT_CLASSES": ["block", "ball", "cone"]}
    assert cli(*train_command("m", **settings)).status == 0
    assert "from iteration 4" in cli(*train_command("m", "--resume", **settings, **{"SOLVER.MAX_ITER": 5})).out


def test_a_rerun_in_which_images_fail_keeps_the_earlier_records_and_says_what_made_the_new(
    cli, model_folder, scenes, photo
):
    command = ["predict", "--model", model_folder, "--output", "out", "--no-pictures"]
    assert cli(*command, scenes.parent).status == 0
    Path("broken.jpg").write_text("no")
    assert cli(*command, "--top-k", 3, photo, "broken.jpg").status == 1
    assert [len(read_lines(f"out/predictions{kept}.jsonl")) for kept in ("", ".kept-1")] == [1, 5]
    origin = json.loads(Path("out/.sgg_d2/predictions.jsonl.origin.json").read_text())
    assert (Path(origin["weights"]).parent, origin["options"]["top_k"]) == (model_folder, 3)


def test_a_refusal_to_resume_shows_where_two_long_lists_differ(cli, train_command):
    words = [[f"left{number}", f"right{number}"] for number in range(9)]
    assert cli(*train_command("m", **{"INPUT.SIDE_WORDS": words})).status == 0
    run = cli(*train_command("m", "--resume", **{"INPUT.SIDE_WORDS": [*words[:-1], ["port", "starboard"]]}))
    assert_refused(run, "INPUT.SIDE_WORDS", "right8", "starboard")
