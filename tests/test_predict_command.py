"""`sgg-d2 predict` and `Predictor`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import read_lines, write_lines
from PIL import Image

from sgg_d2 import InputError, NamedGraph, Predictor
from sgg_d2.data import load_dataset, read_image


@pytest.fixture
def predict(cli, model_folder):
    return lambda *arguments: cli("predict", "--model", model_folder, "--output", "out", *arguments)


@pytest.fixture
def photo(scenes):
    return scenes.with_name("0000.png")


def test_a_moved_model_folder_predicts_by_name_with_no_data_set(cli, model_folder, photo):
    Path("moved").mkdir()
    for name in ("config.yaml", "model_final.pth"):
        Path("moved", name).write_bytes((model_folder / name).read_bytes())
    config = Path("moved/config.yaml")
    config.write_text(config.read_text().replace("annotations.json", "gone.json").replace(str(model_folder), "/gone"))
    run = cli("predict", "--model", "moved", "--output", "out", "--top-k", 2, photo)
    (record,) = read_lines("out/predictions.jsonl")
    assert (record["width"], record["height"], len(record["relations"])) == (192, 128, 2)
    assert f" - {record['relations'][0]['predicate']} - " in run.out
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".sgg_d2",
        "0000.dot",
        "0000.graph.png",
        "0000.overlay.jpg",
        "index.html",
        "predictions.jsonl",
    ]


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_scoring_the_written_file_gives_the_trainers_recalls(cli, predict, model_folder, scenes, tmp_path, task):
    dataset = load_dataset(str(scenes))
    records = [NamedGraph(graph, dataset.vocabulary).to_record() for graph in dataset.graphs]
    for entry in (entry for record in records for entry in record["objects"] if task == "sgcls"):
        del entry["label"]
    boxes = [] if task == "sgdet" else ["--boxes", write_lines(tmp_path / "boxes.jsonl", records)]
    assert predict("--no-pictures", *boxes, scenes.parent).status == 0
    found = json.loads(cli("evaluate", "--gt", scenes, "--pred", "out/predictions.jsonl", "--json").out)
    expected = json.loads((model_folder / "results.json").read_text())[str(scenes)][task]
    compared = [name for name in expected if "top5" not in name and "zR" not in name and "AP" not in name]
    assert {name: found[name] for name in compared} == pytest.approx({name: expected[name] for name in compared})


def test_an_unreadable_file_fails_alone_and_a_stray_one_is_skipped(predict, photo):
    Path("in").mkdir()
    shutil.copy(photo, "in/z.PNG")
    Path("in/notes.txt").write_text("hello")
    run = predict("in")
    assert (run.status, "notes.txt is skipped" in run.err) == (0, True)
    Path("in/a.jpg").write_text("not a JPEG")
    Path("in/b.mp4").write_text("not a video")
    run = predict("in")
    assert run.status == 1
    assert "a.jpg can't be read" in run.err
    assert "b.mp4 can't be read" in run.err
    assert [record["file_name"] for record in read_lines("out/predictions.jsonl")] == ["in/z.PNG"]


def test_no_output_replaces_another_or_an_input(predict, photo):
    for name in ("x/a.png", "y/a.png", "y/A.webp", "out/a.graph.png"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(photo, name)
    assert predict("x", "y", "out/a.graph.png").status == 0
    assert len({path.name.lower() for path in Path("out").glob("*.overlay.jpg")}) == 4
    assert Path("out/a.graph.png").read_bytes() == photo.read_bytes()
    assert "is an input" in predict("--boxes", "out/predictions.jsonl", "x").err


@pytest.mark.parametrize("folder", [".", "out"])
def test_a_second_run_does_not_read_the_first_ones_pictures(predict, photo, folder):
    Path("out").mkdir()
    shutil.copy(photo, f"{folder}/a.png")
    for _ in range(2):
        assert predict(folder).status == 0
    assert len(read_lines("out/predictions.jsonl")) == 1


def test_a_rotated_phone_picture_gives_the_upright_pictures_graph(predict, photo):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(read_image(photo))).save("phone.png", exif=exif)
    predict("--no-pictures", photo, "phone.png")
    upright, phone = read_lines("out/predictions.jsonl")
    assert (phone["objects"], phone["relations"]) == (upright["objects"], upright["relations"])


def test_a_video_is_read_at_the_asked_rate(predict, photo):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (192, 128))
    for _ in range(12):
        writer.write(cv2.imread(str(photo)))
    writer.release()
    assert predict("--fps", 2, "clip.avi").status == 0
    assert [record["file_name"] for record in read_lines("out/predictions.jsonl")] == [
        f"clip.avi#frame={n}" for n in (0, 5, 10)
    ]


def test_the_threshold_limits_what_is_written(predict, model_folder, photo):
    graph = Predictor(model_folder)(photo).graph
    scores = np.sort(graph.probabilities * graph.object_scores[graph.pairs].prod(axis=1, keepdims=True), None)[::-1]
    predict("--threshold", (scores[2] + scores[3]) / 2, "--no-pictures", photo)
    assert len(read_lines("out/predictions.jsonl")[0]["relations"]) == 3
    predict("--threshold", 0, "--no-pictures", photo)
    assert len(read_lines("out/predictions.jsonl")[0]["relations"]) == len(scores)


def test_a_record_of_boxes_serves_only_the_image_in_its_own_folder(predict, photo, tmp_path):
    for folder in ("cam1", "cam2"):
        Path(folder).mkdir()
        shutil.copy(photo, f"{folder}/a.png")
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "cam1/a.png", "objects": []}])
    assert "no records for cam2/a.png" in predict("--boxes", boxes, "cam1", "cam2").err
    assert [record["file_name"] for record in read_lines("out/predictions.jsonl")] == ["cam1/a.png"]


def test_images_can_be_left_at_their_own_size(model_folder, photo):
    assert (
        Predictor(model_folder, ["INPUT.MIN_SIZE_TEST", 0])(photo).triplets()
        == Predictor(model_folder)(photo).triplets()
    )


def test_a_python_call_keeps_the_given_boxes_and_labels(model_folder, photo, caplog):
    boxes = np.array([[10.5, 20, 60, 90], [50, 20, 300, 90], [7, 7, 7, 7]])
    result = Predictor(model_folder)(photo, boxes, ["Ball", "forklift", None])
    assert result.graph.boxes.tolist() == boxes.tolist()
    assert result.labels()[:2] == ["ball", "forklift"]
    assert len(result.triplets()) == 6
    assert "no class forklift" in caplog.text
    with pytest.raises(InputError, match="2 boxes, 1 labels"):
        Predictor(model_folder)(photo, boxes[:2], ["ball"])


def test_boxes_for_another_size_or_no_record_fail_that_image(predict, scenes, photo, tmp_path):
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "0000.png", "width": 128, "height": 192, "objects": []}])
    run = predict("--boxes", boxes, photo, scenes.with_name("0001.png"))
    assert "EXIF" in run.err
    assert "has no records for" in run.err


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("trap", ["pickle", "yaml", "base", "module"])
def test_a_strangers_folder_runs_nothing(cli, model_folder, photo, trap):
    shutil.copytree(model_folder, "gift")
    config = Path("gift/config.yaml")
    code = "X: !!python/object/apply:os.mkdir [sprung]\n"
    Path("gift/base.yaml").write_text(code)
    Path("gift/evil.py").write_text("open('sprung', 'w')")
    if trap == "pickle":
        torch.save({"model": Trap()}, "gift/model_final.pth")
    else:
        text = config.read_text()
        module = text.replace("HEAD_MODULE: ''", "HEAD_MODULE: gift/evil.py").replace("HEAD: IMPHead", "HEAD: Evil")
        config.write_text({"yaml": code + text, "base": "_BASE_: base.yaml\n" + text, "module": module}[trap])
    run = cli("predict", "--model", "gift", "--output", "out", photo)
    assert (run.status, len(run.err.splitlines())) == (1, 1)
    assert not Path("sprung").exists()
