"""`sgg-d2 evaluate` on prediction files as other systems write them."""

import json

import numpy as np
import pytest
from helpers import coco_content, write_json, write_lines


@pytest.fixture(autouse=True)
def _truth(tmp_path):
    write_json(tmp_path / "gt.json", coco_content())


def record(**changes):
    """Recalls one of the first image's two triplets, so R@50 over both images is 25."""
    return {
        "image_id": 1,
        "objects": [
            {"box": [10, 30, 80, 75], "label": "Horse", "score": 0.9},
            {"box": [30, 10, 50, 50], "label": "person", "score": 0.9},
        ],
        "relations": [{"subject": 1, "predicate": "ride", "object": 0, "score": 0.8}],
    } | changes


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"image_id": "1"},
        {"image_id": 2, "file_name": "C:\\photos\\a.png"},
        {"image_id": None, "file_name": "a.png"},
    ],
)
def test_a_record_finds_its_image_by_file_name_or_else_by_id(cli, tmp_path, changes):
    run = cli("evaluate", "--gt", "gt.json", "--pred", write_lines(tmp_path / "p.jsonl", [record(**changes)]), "--json")
    assert json.loads(run.out)["R@50"] == 25


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.jsonl", "\ufeff" + json.dumps(record()) + "\r\n\r\n"),
        ("p.jsonl", json.dumps([record()], indent=2)),
        ("p.json", json.dumps([record()])),
    ],
)
def test_files_as_people_save_them_score_the_same(cli, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert json.loads(cli("evaluate", "--gt", "gt.json", "--pred", name, "--json").out)["R@50"] == 25


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([record(), record()], "line 2: a second record for image 1"),
        ([record(image_id=9)], "no record for any image"),
        ([record(relations=[{"subject": 2, "predicate": "ride", "object": 0}])], "line 1: relation 0 names an object"),
        ([record(relations=[{"subject": -1, "predicate": "ride", "object": 0}])], "line 1: relation 0 names an object"),
        ([record(relations=[{"subject": 1, "predicate": "rides", "object": 0}])], "uses no predicate of gt.json"),
        ([record(relations=[{"subject": 1, "predicate": "ride", "object": 0, "score": -2}])], "not negative"),
        ([record(objects=[{"box": [0.1, 0.2, 0.5, 0.9], "label": "hat"}] * 2)], "must be in pixels"),
        ([record(objects=[{"box": [50, 50, 10, 10], "label": "hat"}] * 2)], "x0, y0, x1, y1"),
        ([record(width=200, height=160)], "200×160 here and 100×80 in the truth"),
        ([{"image_id": 1, "objects": [], "relationships": []}], "the key 'relations' is missing"),
        ([7], "line 1"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(cli, tmp_path, records, message):
    run = cli("evaluate", "--gt", "gt.json", "--pred", write_lines(tmp_path / "p.jsonl", records), "--json")
    assert (run.status, run.out) == (1, "")
    assert message in run.err


def test_images_of_one_name_in_two_folders_are_told_apart(cli, tmp_path):
    content = coco_content()
    content["images"][0]["file_name"], content["images"][1]["file_name"] = "day/a.png", "night/a.png"
    write_json(tmp_path / "gt.json", content)
    write_lines(tmp_path / "p.jsonl", [record(image_id=7, file_name="/elsewhere/day/a.png")])
    assert json.loads(cli("evaluate", "--gt", "gt.json", "--pred", "p.jsonl", "--json").out)["R@50"] == 25
    write_lines(tmp_path / "p.jsonl", [record(image_id=7, file_name="a.png")])
    assert "2 images are named a.png" in cli("evaluate", "--gt", "gt.json", "--pred", "p.jsonl").err


def test_scene_graph_benchmarks_file_is_streamed_and_mapped_back_to_original_pixels(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sgg_d2.files.MAX_ANNOTATION_BYTES", 2000)
    info = {
        "idx_to_files": ["/their/machine/a.png"],
        "ind_to_classes": ["__background__", "horse", "person", "hat"],
        "ind_to_predicates": ["__background__", "wear", "ride"],
    }
    # A short side of 80 became 600.
    boxes = 7.5 * np.array([[10, 30, 80, 75], [30, 10, 50, 50], [34, 4, 46, 12]])
    prediction = {
        "bbox": boxes.tolist(),
        "bbox_labels": [1, 2, 3],
        "bbox_scores": [0.9, 0.8, 0.7],
        "rel_pairs": [[1, 0], [1, 2]],
        "rel_all_scores": [[0.7, 0.1, 0.2], [0.1, 0.3, 0.6]],
    }
    write_json(tmp_path / "custom_data_info.json", info)
    write_json(tmp_path / "custom_prediction.json", {"0": prediction | {"padding": "x" * 2000}})
    found = json.loads(cli("evaluate", "--gt", "gt.json", "--pred", "custom_prediction.json", "--json").out)
    assert (found["R@50"], found["ngR@50"]) == (25, 50)
    assert (
        "don't fit" in cli("evaluate", "--gt", "gt.json", "--pred", "custom_prediction.json", "--resized", 300, 500).err
    )


def test_the_report_shows_names_as_text(cli, tmp_path):
    content, hostile = coco_content(), "<img src=x onerror=alert(1)>"
    content["rel_categories"][1]["name"] = content["categories"][2]["name"] = hostile
    write_json(tmp_path / "gt.json", content)
    stranger = {"subject": 1, "predicate": "</script>", "object": 0, "score": 0.9}
    write_lines(tmp_path / "p.jsonl", [record(relations=[*record()["relations"], stranger])])
    assert cli("evaluate", "--gt", "gt.json", "--pred", "p.jsonl", "--report", "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert "<img" not in page
    assert "&lt;img src=x" in page
    assert "most often taken for &lt;/script&gt;" in page
