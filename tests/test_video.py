"""Ids and intervals, on generated clips of moving objects."""

import itertools
import json
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import assert_refused, python_block, read_lines, write_lines
from PIL import Image, ImageDraw

from sgg_d2 import InputError, NamedGraph, Predictor, SceneGraph, VideoPredictor, Vocabulary
from sgg_d2.data import load_dataset

NAMES = Vocabulary(("cup", "box", "ball"), ("left of", "right of", "near"))


class _Names:
    predicates = NAMES.predicates


def paths(generator, seconds):
    """(T, 6, 4) boxes that glide and swing across a 640×480 frame, crossing each other."""
    start, speed = generator.uniform([150, 60], [490, 420], (6, 2)), generator.uniform(-25, 25, (6, 2))
    swing = 40 * np.sin(seconds[:, None, None] * generator.uniform(0.5, 1.5, (6, 2)))
    centres, halves = start + seconds[:, None, None] * speed + swing, generator.uniform(15, 35, (6, 2))
    return np.concatenate([centres - halves, centres + halves], axis=2)


def as_detected(generator, boxes, classes):
    """What a fair model gives: jitter, misses, wrong labels, second boxes, and lapses in the relations."""
    things = generator.permutation(np.flatnonzero(generator.random(6) > 0.03))
    things = np.append(things, things[: generator.integers(2)])
    labels = np.where(generator.random(len(things)) < 0.02, (classes[things] + 1) % 3, classes[things])
    pairs = np.array(list(itertools.permutations(range(len(things)), 2)))
    is_left = (centres := boxes[things, ::2].mean(axis=1))[pairs[:, 0]] < centres[pairs[:, 1]]
    graph = SceneGraph(
        boxes=boxes[things] + generator.normal(0, 1, (len(things), 4)),
        classes=labels,
        object_scores=generator.uniform(0.8, 0.99, len(things)),
    )
    # A fact and its inverse take turns at scoring higher.
    scores = generator.uniform(0.75, 0.9, len(pairs)) * (generator.random(len(pairs)) > 0.02)
    return NamedGraph(graph.with_relations(pairs, 1 * ~is_left, scores), NAMES), things


@pytest.mark.parametrize("rate", [5, 10, 30])
def test_ids_last_and_intervals_match_the_truth(rate):
    lasting, errors = [], []
    for seed in range(8):
        generator, seconds = np.random.default_rng(seed), np.arange(0, 4, 1 / rate)
        truth, classes = paths(generator, seconds), np.arange(6) % 3
        video, ids = VideoPredictor(_Names()), [set() for _ in range(6)]
        for at, boxes in zip(seconds, truth, strict=True):
            frame, things = as_detected(generator, boxes, classes)
            for thing, object_id in zip(things, video.follow(frame, at).graph.object_ids, strict=True):
                ids[thing] |= {object_id} - {-1}
        found = {}
        for row in video.intervals():
            key = (row.subject_id, row.object_id)[:: 1 if row.predicate == "left of" else -1]
            found.setdefault(key, []).append(np.array([row.start, row.end]) * rate)
        main_ids = [min(own) for own in ids]
        lasting += [main_ids.count(min(own)) == 1 and len(own) == 1 for own in ids]
        centres = truth[..., ::2].mean(axis=2)
        for first, second in itertools.permutations(range(6), 2):
            changes = np.flatnonzero(np.diff(np.r_[False, centres[:, first] < centres[:, second], False])).reshape(
                -1, 2
            ) - [0, 1]
            for span in changes[np.diff(changes)[:, 0] >= rate]:
                errors.append(
                    min(
                        (np.abs(span - own).max() for own in found.get((main_ids[first], main_ids[second]), [])),
                        default=99,
                    )
                )
    assert np.mean(lasting) >= 0.95
    assert np.mean(np.array(errors) <= 2.01) >= 0.95


def test_a_blip_makes_no_interval_and_frames_must_come_in_order():
    video, objects = (
        VideoPredictor(_Names()),
        SceneGraph(boxes=np.array([[0, 0, 9, 9], [50, 0, 70, 9.0]]), classes=np.array([0, 1])),
    )
    for number, predicate in enumerate([0, 0, 0, 2, 0, 0, 1, 1, 1]):
        graph = objects.with_relations(np.array([[0, 1]]), np.array([predicate]), np.array([0.9]))
        held = video.follow(NamedGraph(graph, NAMES), number / 2)
        assert held.predicate_names() == ["left of" if number < 7 else "right of"]
    assert list(map(str, video.intervals())) == [
        "cup 1 left of box 2, from 0.0 to 2.5 s",
        "cup 1 right of box 2, from 3.0 to 4.0 s",
    ]
    with pytest.raises(InputError, match="in order"):
        video.follow(held, 1.0)


@pytest.fixture
def clip():
    """Two seconds at 10 frames a second, in which a ball rolls towards a block, and each frame's boxes."""
    records = []
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=10, width=192, height=128)
        for number in range(20):
            picture, boxes = (
                Image.new("RGB", (192, 128), "white"),
                [[10 + 3 * number, 86, 40 + 3 * number, 116], [140, 80, 176, 116]],
            )
            ImageDraw.Draw(picture).ellipse(boxes[0], fill="red")
            ImageDraw.Draw(picture).rectangle(boxes[1], fill="blue")
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
            objects = [{"box": box, "label": label} for box, label in zip(boxes, ("ball", "block"), strict=True)]
            records.append({"file_name": f"clip.mp4#frame={number}", "objects": objects[:: 1 if number % 4 else -1]})
        container.mux(stream.encode())
    return ["clip.mp4", "--boxes", write_lines(Path("boxes.jsonl"), records), "--fps", 5, "--threshold", 0]


def test_the_command_writes_ids_intervals_and_a_video_whose_frames_can_be_annotated(cli, model_folder, clip):
    run = cli("predict", *clip, "--model", model_folder, "--output", "out", "--video", "--no-pictures")
    records, intervals = read_lines("out/predictions.jsonl"), json.loads(Path("out/intervals.json").read_text())
    assert [record["timestamp"] for record in records] == pytest.approx(np.arange(10) / 5)
    assert {(entry["label"], entry["id"]) for record in records for entry in record["objects"]} == {
        ("block", 1),
        ("ball", 2),
    }
    assert (intervals[0]["video"], intervals[0]["start"], intervals[-1]["end"]) == ("clip.mp4", 0, 1.8)
    assert "from 0.0 to " in run.out
    with av.open("out/clip.annotated.mp4") as container:
        assert [frame.time for frame in container.decode()] == pytest.approx(np.arange(10) / 5)

    assert cli("data", "convert", "out", "drafts.json").status == 0
    for graph in load_dataset("drafts.json", with_images=True).graphs:
        x0, y0, _x1, y1 = graph.boxes[graph.boxes[:, 0].argmin()]
        assert Image.open(graph.file_name).getpixel((x0 + 3, (y0 + y1) / 2))[1] < 90


def test_without_the_tracker_a_video_is_still_predicted(cli, model_folder, clip, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "trackers", None)
    assert cli("predict", *clip, "--model", model_folder, "--output", "out", "--no-pictures").status == 0
    assert (len(read_lines("out/predictions.jsonl")), "no ids" in caplog.text) == (10, True)
    assert_refused(cli("predict", *clip, "--model", model_folder, "--output", "out", "--video"), "trackers")


def test_the_docs_camera_loop_runs(model_folder, clip, capsys):
    code = (
        python_block("video.md")
        .replace("Predictor()", f"Predictor({str(model_folder)!r})")
        .replace("Capture(0)", 'Capture("clip.mp4")')
    )
    exec(code, names := {})
    assert isinstance(names["video"].predictor, Predictor)
    assert len(names["frame"].graph.object_ids) == len(names["frame"].labels())
