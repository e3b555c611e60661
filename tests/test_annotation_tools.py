"""Annotation tools' files in, other detectors' boxes in, and predictions out to be corrected."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import CASES, assert_refused, read_lines, spelt_out, write_json, write_lines
from PIL import Image

from sgg_d2.data import load_dataset

CUP, TABLE = ("cup", (20, 10, 60, 30)), ("table", (10, 30, 130, 70))


@pytest.fixture
def task():
    shutil.copytree(CASES / "label_studio", "export")
    return json.loads(Path("export/project.json").read_text())[0]


def read_tasks(*tasks, **options):
    return load_dataset(write_json(Path("export/project.json"), list(tasks)), with_images=True, **options)


@pytest.mark.parametrize(
    ("direction", "ways"), [("right", [(CUP, TABLE)]), ("left", [(TABLE, CUP)]), ("bi", [(CUP, TABLE), (TABLE, CUP)])]
)
def test_label_studios_relations_keep_their_direction(task, direction, ways):
    task["annotations"][0]["result"][2] |= {"direction": direction, "labels": ["on", "near"]}
    expected = sorted((*subject, name, *end) for subject, end in ways for name in ("near", "on"))
    assert spelt_out(read_tasks(task)) == [expected]


def test_label_studios_other_regions_become_upright_boxes(task):
    cup, table, _ = results = task["annotations"][0]["result"]
    cup["value"]["rotation"] = 90
    results.append(table | {"type": "labels", "value": {"labels": ["table"]}})
    table |= {"type": "polygon", "value": {"points": [[5, 30], [65, 40], [30, 70]]}}
    assert spelt_out(read_tasks(task)) == [[("cup", (0, 10, 20, 50), "on", *TABLE)]]


def test_only_a_tasks_latest_submitted_annotation_counts(task):
    good = task["annotations"][0] | {"updated_at": "2026-02-01T00:00:00Z"}
    others = [
        {"id": 2, "result": [], "updated_at": "2026-01-01T00:00:00Z"},
        {"result": [], "was_cancelled": True, "updated_at": "2027"},
    ]
    waiting = task | {"id": 2, "annotations": [], "predictions": [good]}
    dataset = read_tasks(task | {"annotations": [good, *others]}, waiting)
    assert spelt_out(dataset) == [[(*CUP, "on", *TABLE)]]
    assert len(dataset.notes) == 2


@pytest.mark.parametrize(
    "address",
    ["/data/upload/3/1a2b3c4d-my%20cup.png", "/data/local-files/?d=lab/my%20cup.png", "s3://bucket/lab/my cup.png"],
)
def test_a_tasks_image_is_found_under_its_first_name(task, address):
    Path("mine").mkdir()
    shutil.move("export/images/0a1b-a.png", "mine/my cup.png")
    assert read_tasks(task | {"data": {"photo": address}}, image_root="mine").graphs[0].file_name == "mine/my cup.png"


def test_label_studio_files_that_cannot_serve_name_the_cause(cli, task, tmp_path):
    for content, cause in (
        ([{"image": "a.png", "annotation_id": 1}], "JSON-MIN"),
        ([task | {"annotations": []}], "no annotated task"),
    ):
        assert_refused(cli("data", "convert", write_json(tmp_path / "tasks.json", content), "out.json"), cause)
    task["annotations"][0]["result"][2]["to_id"] = "gone"
    assert_refused(cli("data", "convert", write_json(tmp_path / "tasks.json", [task]), "out.json"), "task 1", "gone")


def test_sgdet_annotates_folder_is_the_same_scene(cli):
    assert cli("data", "convert", CASES / "sgdet_annotate", "out.json").status == 0
    (((subject, box, predicate, end, other_box),),) = spelt_out(load_dataset("out.json", with_images=True))
    assert (subject, predicate, end) == ("cup", "on", "table")
    np.testing.assert_allclose([box, other_box], [CUP[1], TABLE[1]], atol=0.2)

    shutil.copytree(CASES / "sgdet_annotate", "output")
    write_json(Path("output/a.json"), json.loads(Path("output/a.json").read_text()) | {"predicates": []})
    assert_refused(cli("data", "convert", "output", "other.json"), "a.json", '0 "predicates"')


@pytest.fixture
def relate(cli, model_folder):
    """The objects that `predict` writes for a 200×100 image 7.png with these flags, and for 8.png."""
    Path("images").mkdir()
    for number in (7, 8):
        Image.new("RGB", (200, 100)).save(f"images/{number}.png")

    def run(*flags):
        result = cli("predict", "images", "--model", model_folder, "--output", "out", "--no-pictures", *flags)
        assert result.status == 0, result.err
        return [
            [(entry["label"], entry["box"], entry["score"]) for entry in record["objects"]]
            for record in read_lines("out/predictions.jsonl")
        ]

    return run


GIVEN = [[("ball", [20, 10, 60, 30], 0.75), ("block", [10, 30, 130, 70], 1)], []]


def test_cocos_results_serve_as_boxes(relate, tmp_path):
    found = [
        {"image_id": 3, "category_id": 5, "bbox": [20, 10, 40, 20], "score": 0.75},
        {"image_id": 3, "category_id": 2, "bbox": [10, 30, 120, 40], "score": 1},
    ]
    names = {
        "images": [{"id": 3, "file_name": "7.png"}],
        "categories": [{"id": 2, "name": "block"}, {"id": 5, "name": "ball"}],
    }
    assert (
        relate("--boxes", write_json(tmp_path / "r.json", found), "--names", write_json(tmp_path / "n.json", names))
        == GIVEN
    )
    assert relate("--boxes", write_json(tmp_path / "whole.json", names | {"annotations": found})) == GIVEN
    by_name = relate("--boxes", write_json(tmp_path / "r.json", [entry | {"image_id": 7} for entry in found]))
    assert [entry[1] for entry in by_name[0]] == [entry[1] for entry in GIVEN[0]]


@pytest.mark.parametrize(
    ("file", "text"), [("labels/classes.txt", "block\r\nball\r\n"), ("data.yaml", "names:\n  0: block\n  1: ball\n")]
)
def test_yolos_text_files_serve_as_boxes(cli, relate, model_folder, file, text):
    Path("labels").mkdir()
    Path(file).write_text(text)
    Path("labels/7.txt").write_text("1 0.2 0.2 0.2 0.2 0.75\n\n0 0.05 0.3 0.65 0.3 0.65 0.7\n")
    assert relate("--boxes", "labels") == GIVEN
    for line, cause in (("1 40 20 40 20", "0..1"), ("2 0.2 0.2 0.2 0.2", "class 2")):
        Path("labels/7.txt").write_text(line)
        run = cli("predict", "images/7.png", "--model", model_folder, "--output", "other", "--boxes", "labels")
        assert (run.status, cause in run.err, "7.txt, line 1" in run.err) == (1, True, True)


@pytest.fixture
def predictions(tmp_path):
    objects = [{"box": box, "label": label, "score": 1} for label, box in (CUP, TABLE)]
    objects += [
        {"box": [150, 5, 170, 25], "label": "<lamp>", "score": 0.9},
        {"box": [150, 50, 170, 70], "label": "ghost", "score": 0.1},
    ]
    records = []
    for name, score in (("sure", 0.9), ("unsure", 0.3), ("middle", 0.6)):
        (tmp_path / "photos").mkdir(exist_ok=True)
        Image.new("RGB", (200, 100)).save(f"photos/{name}.png")
        relations = [
            {"subject": 0, "predicate": "on", "object": 1, "score": score},
            {"subject": 1, "predicate": "on", "object": 0, "score": 0.2},
        ]
        records.append(
            {"file_name": f"photos/{name}.png", "width": 200, "height": 100, "objects": objects, "relations": relations}
        )
    (tmp_path / "out").mkdir()
    return write_lines(tmp_path / "out/predictions.jsonl", records)


def test_predictions_become_annotations_with_the_least_certain_first(cli, predictions, monkeypatch):
    monkeypatch.chdir("photos")
    assert cli("data", "convert", predictions, "../drafts/new.json").status == 0
    dataset = load_dataset("../drafts/new.json", with_images=True)
    assert [Path(graph.file_name).stem for graph in dataset.graphs] == ["unsure", "middle", "sure"]
    assert spelt_out(dataset) == [[(*CUP, "on", *TABLE)]] * 3
    assert [dataset.vocabulary.objects[label] for label in dataset.graphs[0].classes] == ["cup", "table", "<lamp>"]
    assert cli("data", "convert", predictions, "sure.json", "--threshold", 0.5).status == 0
    assert [len(graph.pairs) for graph in load_dataset("sure.json").graphs] == [0, 1, 1]


def test_tasks_that_are_accepted_in_label_studio_come_back_the_same(cli, predictions, tmp_path):
    assert cli("data", "convert", predictions, "tasks.json", "--label-studio").status == 0
    tasks = json.loads(Path("tasks.json").read_text())
    assert [task["predictions"][0]["score"] for task in tasks] == [0.3, 0.6, 0.9]
    assert tasks[0]["data"]["image"] == "/data/local-files/?d=photos/unsure.png"
    assert {"<lamp>", "cup", "on"} <= {tag.get("value") for tag in ElementTree.parse("tasks.xml").iter()}
    done = [task | {"id": number, "annotations": task["predictions"]} for number, task in enumerate(tasks)]
    assert (
        spelt_out(load_dataset(write_json(tmp_path / "away/done.json", done), with_images=True))
        == [[(*CUP, "on", *TABLE)]] * 3
    )
    assert_refused(cli("data", "convert", predictions, "tasks.json", "--label-studio"), "exists already")
