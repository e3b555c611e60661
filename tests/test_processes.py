"""What needs real processes: several ranks, a user's own head, kills and a full disk."""

import json
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import GRAPH, python_block, read_lines

from sgg_d2 import Predictor

SGG_D2 = [sys.executable, "-m", "sgg_d2"]
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
    "-m",
    "sgg_d2",
]

# Appended to the manual's head: each rank leaves its weights behind after every step.
RANK_SPY = """
import torch
from detectron2.utils import comm
from torch.optim.optimizer import register_optimizer_step_post_hook

register_optimizer_step_post_hook(
    lambda optimizer, *_: torch.save([group["params"] for group in optimizer.param_groups], f"rank{comm.get_rank()}.pt")
)
"""


def run(*command):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=240, check=False)


def succeed(*command):
    done = run(*command)
    assert done.returncode == 0, done.stderr
    return done


def test_the_manuals_head_keeps_the_contract_and_trains_on_two_ranks_with_equal_weights(train_command, scenes):
    Path("my_head.py").write_text(python_block("new-head.md"))
    succeed(sys.executable, "my_head.py")

    Path("my_head.py").write_text(python_block("new-head.md") + RANK_SPY)
    head = {f"{GRAPH}.HEAD": "DifferenceHead", f"{GRAPH}.HEAD_MODULE": "my_head.py", f"{GRAPH}.HEAD_OPTIONS.WIDTH": 7}
    succeed(
        *SGG_D2,
        *train_command(
            "m", "--num-gpus", "2", **head, **{"MODEL.RESNETS.NORM": "FrozenBN", "DATALOADER.NUM_WORKERS": 1}
        ),
    )
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), atol=0, rtol=0)
    assert torch.load("m/model_final.pth")["model"]["roi_heads.relation_branch.head.embed.weight"].shape[0] == 7

    predict = [*SGG_D2, "predict", "--model", "m", "--output", "out", scenes.with_name("0000.png")]
    assert "--head-module" in run(*predict).stderr
    succeed(*predict, "--head-module", "my_head.py")
    assert len(read_lines("out/predictions.jsonl")[0]["relations"]) > 0


def test_two_ranks_under_torchrun_score_as_one_process_does_even_with_one_image(
    cli, train_command, model_folder, scenes
):
    settings = {
        "MODEL.WEIGHTS": model_folder / "model_final.pth",
        f"{GRAPH}.IMP.LABELS": True,
        "DATASETS.TEST": [str(scenes), f"{scenes}[:20%]"],
    }
    assert cli(*train_command("one", "--eval-only", **settings)).status == 0
    succeed(*TORCHRUN, *train_command("two", "--eval-only", **settings))
    one, two = (json.loads(Path(folder, "results.json").read_text()) for folder in ("one", "two"))
    assert len(one) == 2
    for name, tasks in one.items():
        assert two[name] == {task: pytest.approx(metrics) for task, metrics in tasks.items()}


def test_two_ranks_can_fine_tune_an_image_model_on_triples_alone(model_folder):
    Path("t.csv").write_text("subject,predicate,object\nball,on,block\n")
    settings = ["DATASETS.TRAIN", "t.csv", "DATASETS.TEST", "()", "OUTPUT_DIR", "m", "SOLVER.MAX_ITER", 3]
    succeed(*SGG_D2, "train", "--config-file", model_folder / "config.yaml", "--num-gpus", 2, *settings)
    assert last_iteration("m") == 2


def test_a_mistake_on_two_ranks_is_still_one_line(train_command):
    done = run(*SGG_D2, *train_command("m", "--num-gpus", "2", **{"DATASETS.TRAIN": "nowhere.json"}))
    assert done.returncode == 1
    assert "nowhere.json is neither" in done.stderr
    assert "Traceback" not in done.stderr


def last_iteration(folder):
    return torch.load(Path(folder, Path(folder, "last_checkpoint").read_text()))["iteration"]


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.001)


def stopped(command, condition, delay, number):
    """Run `command` until `condition` holds and `delay` seconds more, then send it a signal."""
    # A job started in the background inherits an ignored SIGINT.
    with subprocess.Popen(
        [str(word) for word in (*SGG_D2, *command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(condition, process)
            time.sleep(delay)
        finally:
            process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    return process.returncode, errors.strip()


def test_a_kill_at_any_moment_leaves_the_finished_model_whole_and_a_run_that_resumes(cli, train_command, scenes):
    rng, tag, photo = random.Random(0), Path("m/last_checkpoint"), scenes.with_name("0000.png")
    settings = {"SOLVER.CHECKPOINT_PERIOD": 1, "MODEL.ROI_BOX_HEAD.FC_DIM": 256}
    assert cli(*train_command("m", **settings)).status == 0
    finished, reached = Predictor("m")(photo).triplets(), 3
    for number, during_save in (
        (signal.SIGKILL, True),
        (signal.SIGKILL, False),
        (signal.SIGTERM, True),
        (signal.SIGKILL, False),
    ):
        before = tag.read_text()

        def is_under_way(before=before, during_save=during_save):
            return tag.read_text() != before and (not during_save or any(Path("m/.sgg_d2").glob(".*.pth.*.partial")))

        command = train_command("m", "--resume", **settings, **{"SOLVER.MAX_ITER": 10_000})
        stopped(command, is_under_way, 0 if during_save else rng.random() / 2, number)
        assert last_iteration("m") > reached
        assert Predictor("m")(photo).triplets() == finished
        reached = last_iteration("m")
    resumed = cli(*train_command("m", "--resume", **settings, **{"SOLVER.MAX_ITER": reached + 3}))
    assert f"Starting training from iteration {reached + 1}" in resumed.out, resumed.err
    assert last_iteration("m") == reached + 2
    assert not list(Path("m").rglob("*.partial"))


def test_sigterm_to_the_launcher_saves_a_run_of_two_ranks(train_command):
    command = train_command("m", "--num-gpus", "2", **{"SOLVER.MAX_ITER": 10_000})
    metrics = Path("m/metrics.json")
    assert stopped(command, lambda: metrics.exists() and metrics.stat().st_size, 0, signal.SIGTERM) == (
        143,
        "sgg-d2: interrupted",
    )
    assert last_iteration("m") >= 19


def test_a_failed_write_keeps_the_last_good_checkpoint(cli, train_command):
    assert cli(*train_command("m")).status == 0
    saved = Path("m/model_final.pth").read_bytes()
    # A limit on file size fails the write midway, as a full disk does.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))
    try:
        failed = cli(*train_command("m", "--resume", **{"SOLVER.MAX_ITER": 6}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failed.status, len(failed.err.splitlines())) == (1, 1)
    assert ".pth could not be written" in failed.err
    assert Path("m/model_final.pth").read_bytes() == saved
    assert not list(Path("m").rglob("*.partial"))
    assert "from iteration 4" in cli(*train_command("m", "--resume", **{"SOLVER.MAX_ITER": 6})).out


def test_a_stopped_rerun_leaves_the_finished_predictions_whole(cli, model_folder, scenes):
    Path("in").mkdir()
    for number in range(300):
        Path(f"in/{number}.png").write_bytes(scenes.with_name("0000.png").read_bytes())
    command, rng = ["predict", "--model", model_folder, "--output", "out"], random.Random(0)
    assert cli(*command, scenes.parent).status == 0
    finished = [Path("out", name).read_bytes() for name in ("predictions.jsonl", "index.html")]
    for number in (signal.SIGKILL, signal.SIGINT):
        Path("out/2.dot").unlink(missing_ok=True)
        outcome = stopped([*command, "in"], Path("out/2.dot").exists, rng.random() / 2, number)
        assert [Path("out", name).read_bytes() for name in ("predictions.jsonl", "index.html")] == finished
    assert outcome == (130, "sgg-d2: interrupted")
    assert 2 < len(read_lines("out/predictions.unfinished.jsonl")) < 300
    assert cli(*command, "in/7.png").status == 0
    assert (len(read_lines("out/predictions.jsonl")), Path("out/predictions.unfinished.jsonl").exists()) == (1, False)
