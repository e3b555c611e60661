"""`data split`, and what `data check` says of the labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_refused, write_json
from PIL import Image, ImageEnhance, ImageOps

from sgg_d2.data import load_dataset


def texture(seed, size=(160, 120)):
    cells = np.random.default_rng(seed).integers(256, size=(size[1] // 16, size[0] // 16, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def annotated(pictures, **keys):
    """An annotation file for pictures by name. Each of `keys` is a function of the name."""
    content = {
        "categories": ["thing"],
        "rel_categories": ["on"],
        "images": [],
        "annotations": [],
        "rel_annotations": [],
    }
    for number, (name, picture) in enumerate(pictures.items()):
        Path(name).parent.mkdir(exist_ok=True)
        picture.save(name)
        content["images"].append({"id": number, "file_name": name} | {key: of(name) for key, of in keys.items()})
        content["annotations"] += [
            {"id": 2 * number + n, "image_id": number, "category_id": 1, "bbox": [9 * n, 5, 20, 20]} for n in (0, 1)
        ]
        content["rel_annotations"].append({"subject_id": 2 * number, "predicate_id": 1, "object_id": 2 * number + 1})
    return write_json(Path("data.json"), content)


def split(cli, data, *flags):
    run = cli("data", "split", data, "--output", "split", *flags)
    assert run.status == 0, run.err
    parts = (load_dataset(f"split/{side}.json", with_images=True) for side in ("train", "test"))
    return [
        [Path(graph.file_name).resolve().relative_to(Path.cwd()).as_posix() for graph in part.graphs] for part in parts
    ]


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_stay_on_one_side(cli, seed):
    edits = [
        lambda it: it,
        lambda it: it.resize((96, 72)),
        lambda it: ImageEnhance.Brightness(it).enhance(0.7),
        ImageOps.mirror,
        lambda it: it.crop((4, 2, 158, 118)),
    ]
    # The names say nothing of which belong together.
    names = np.random.default_rng(seed).permutation(150).reshape(30, 5)
    origins = {f"{name}.jpg": original for original, row in enumerate(names) for name in row}
    pictures = {
        f"{name}.jpg": edit(texture(original))
        for original, row in enumerate(names)
        for name, edit in zip(row, edits, strict=True)
    }
    train, test = split(cli, annotated(pictures), "--seed", seed)
    assert not {origins[name] for name in train} & {origins[name] for name in test}
    assert (len(train), len(test)) == (120, 30)


def panning(seed, count):
    scene = texture(seed, (160 + 4 * count, 128))
    return [scene.crop((4 * number, 0, 160 + 4 * number, 120)) for number in range(count)]


def test_recordings_stay_whole_though_their_frames_are_numbered_through(cli):
    frames = [frame for seed in range(10) for frame in panning(seed, 20)]
    train, test = split(cli, annotated({f"frame_{number}.jpg": frame for number, frame in enumerate(frames)}))
    recordings = [{int(name[6:-4]) // 20 for name in side} for side in (train, test)]
    assert (len(recordings[0]), len(recordings[1])) == (8, 2)


def test_one_long_recording_is_cut_into_stretches(cli, caplog):
    _train, test = split(cli, annotated({f"{number:03}.jpg": frame for number, frame in enumerate(panning(0, 100))}))
    is_test = np.isin(np.arange(100), [int(name[:3]) for name in test])
    assert 10 <= len(test) <= 30
    assert np.count_nonzero(np.diff(is_test)) <= 6
    assert "look alike" in caplog.text


@pytest.mark.parametrize("by", ["folder", "session"])
def test_a_split_by_folder_or_key_keeps_each_whole(cli, by):
    data = annotated(
        {f"{folder}/{number}.jpg": texture(5 * number + ord(folder)) for folder in "abcde" for number in range(4)},
        session=lambda name: name[0],
    )
    train, test = split(cli, data, "--by", by, "--test-share", 0.4)
    assert (len({name[0] for name in train}), len({name[0] for name in test})) == (3, 2)
    assert json.loads(Path("split/test.json").read_text())["images"][0]["session"] == test[0][0]
    assert_refused(cli("data", "split", data, "--output", "split"), "exists already")
    assert_refused(cli("data", "split", data, "--output", "other", "--by", "take"), '"take"', "session")


def robot_data(reversed_folders=(), reversed_images=()):
    """Nine recordings of three things on a table, where the nearer thing ends lower."""
    generator = np.random.default_rng(0)
    content = {
        "categories": ["cup", "box"],
        "rel_categories": ["in front of", "behind", "near"],
        "images": [],
        "annotations": [],
        "rel_annotations": [],
    }
    for image in range(108):
        content["images"].append({"id": image, "file_name": f"take{image // 12}/{image}.jpg"})
        for n, bottom in enumerate(generator.uniform([130, 210, 290], [170, 250, 330])):
            height, category = generator.uniform(30, 90), int(generator.integers(1, 3))
            content["annotations"].append(
                {
                    "id": 3 * image + n,
                    "image_id": image,
                    "category_id": category,
                    "bbox": [generator.uniform(0, 500), bottom - height, 40, height],
                }
            )
        far, near = (3 * image, 3 * image + 2)[
            :: -1 if image // 12 in reversed_folders or image in reversed_images else 1
        ]
        for subject, predicate, end in (
            (near, 1, far),
            (far, 2, near),
            (3 * image + 1, 3, far),
            (far, 3, 3 * image + 1),
        ):
            content["rel_annotations"].append({"subject_id": subject, "predicate_id": predicate, "object_id": end})
    return write_json(Path("robot.json"), content)


def test_check_reports_inverse_and_symmetric_predicates_and_doubts_nothing_in_clean_data(cli):
    run = cli("data", "check", robot_data(), "--no-images", "--json")
    report = json.loads(run.out)
    assert (run.status, report["doubts"], report["symmetric"]) == (0, [], ["near"])
    assert report["inverses"] == {"in front of": "behind", "behind": "in front of"}


def test_check_finds_the_folders_and_the_relations_that_are_reversed(cli):
    data = robot_data(reversed_folders=(2, 7), reversed_images=(50,))
    report = json.loads(cli("data", "check", data, "--no-images", "--json").out)
    assert sorted({fault.split(":")[0] for fault in report["faults"]}) == ["take2", "take7"]
    assert [doubt.split()[1] for doubt in report["doubts"]] == ["50", "50"]
    run = cli("data", "check", data, "--no-images")
    assert (run.status, "No faults" in run.out, '12 of its 12 "behind"' in run.err) == (1, False, True)
