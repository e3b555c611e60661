"""`sgg-d2 compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_refused, write_json, write_lines
from scipy import stats

COUNT = 150
OBJECTS = [{"box": [0, 0, 10, 10], "label": "a"}, {"box": [20, 20, 40, 40], "label": "a"}]
PREDICATES = np.array(["on", "on", "under"] * (COUNT // 3))


@pytest.fixture
def truth(tmp_path):
    boxes = [
        {"image_id": n, "id": 2 * n + end, "category_id": 1, "bbox": [20 * end] * 2 + [10 + 10 * end] * 2}
        for n in range(COUNT)
        for end in (0, 1)
    ]
    relations = [{"subject_id": 2 * n, "object_id": 2 * n + 1, "predicate_id": 1 + (n % 3 == 2)} for n in range(COUNT)]
    images = [{"id": n, "file_name": f"{n}.png", "width": 50, "height": 50} for n in range(COUNT)]
    content = {"images": images, "annotations": boxes, "categories": ["a"], "rel_annotations": relations}
    return write_json(tmp_path / "truth.json", content | {"rel_categories": ["on", "under"]})


def predictions(name, is_right):
    guesses = np.where(is_right, PREDICATES, np.where(PREDICATES == "on", "under", "on"))
    records = [
        {"image_id": n, "objects": OBJECTS, "relations": [{"subject": 0, "predicate": guess, "object": 1}]}
        for n, guess in enumerate(guesses)
    ]
    return write_lines(Path(name), records)


def test_intervals_are_those_of_a_paired_bootstrap(cli, truth):
    generator = np.random.default_rng(0)
    first = generator.random(COUNT) < 0.5
    second = first | (generator.random(COUNT) < 0.15)
    run = cli("compare", predictions("a.jsonl", first), predictions("b.jsonl", second), "--dataset", truth, "--json")
    cells, gains = json.loads(run.out)["b.jsonl"]["predcls"], 100.0 * second - 100.0 * first

    def mean_recall(gains, is_on):
        return (gains[is_on > 0].mean() + gains[is_on == 0].mean()) / 2

    for metric, statistic in (("R@50", lambda gains, _: gains.mean()), ("mR@50", mean_recall)):
        data = (gains, 1.0 * (PREDICATES == "on"))
        expected = stats.bootstrap(data, statistic, paired=True, method="percentile", n_resamples=3000, rng=1)
        assert cells[metric]["difference"] == pytest.approx(statistic(*data))
        assert cells[metric]["interval"] == pytest.approx(expected.confidence_interval, abs=0.8)


def test_only_a_clear_gap_gets_a_star_and_names_stay_text(cli, truth):
    base = np.arange(COUNT) % 2 == 0
    runs = [
        predictions("base.jsonl", base),
        predictions("a|b_&.jsonl", np.roll(base, 1)),
        predictions("best.jsonl", base | True),
    ]
    markdown = cli("compare", *runs, "--dataset", truth, "--metrics", "R@50", "--format", "markdown").out.splitlines()
    assert ["*" in line for line in markdown[2:5]] == [False, False, True]
    assert markdown[3].startswith(r"| a\|b\_\&.jsonl")
    latex = cli("compare", *runs, "--dataset", truth, "--latex").out
    assert all(part in latex for part in (r"\begin{tabular}", r"b\_\&.jsonl", "100.0 (+50.0; +"))


def test_output_folders_and_folders_of_seeds_are_compared(cli, train_command, model_folder, scenes):
    for seed in (1, 2):
        assert cli(*train_command(f"seeds/{seed}", SEED=seed)).status == 0
    shutil.copytree(model_folder, "first")
    table = json.loads(cli("compare", "first", "seeds", "--json").out)
    figures = [json.loads(Path(f"seeds/{seed}/results.json").read_text())[str(scenes)] for seed in (1, 2)]
    assert list(table["seeds"]) == ["predcls", "sgcls", "sgdet"]
    cell = table["seeds"]["predcls"]["R@50"]
    assert cell["value"] == pytest.approx(np.mean([seed["predcls"]["R@50"] for seed in figures]))
    assert cell["interval"][0] <= cell["difference"] <= cell["interval"][1]

    Path("seeds/1/ranks.npz").unlink()
    assert json.loads(cli("compare", "first", "seeds/1", "--json").out)["seeds/1"]["sgcls"]["R@50"]["interval"] is None
    again = ("train", "--config-file", "seeds/2/config.yaml", "--eval-only")
    assert cli(*again, "TEST.FILTER_REPEATS", True).status == 0
    assert_refused(cli("compare", "first", "seeds/2"), "filter_repeats")
    assert cli(*again, "DATASETS.TEST", f"{scenes}[:50% by rank]").status == 0
    assert_refused(cli("compare", "first", "seeds/2"), "different test data")
    assert_refused(cli("compare", "first", "--metrics", "R@7"), "R@7")
    assert_refused(cli("compare", "first", "nowhere"), "nowhere")
