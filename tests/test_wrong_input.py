"""Input that can't be what the user meant is refused, and ordinary files are read rightly."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from helpers import (
    CASES,
    GRAPH,
    assert_refused,
    changed_copy,
    coco_content,
    read_lines,
    tiny_config,
    write_json,
    write_lines,
)
from PIL import Image

from sgg_d2 import InputError, NamedGraph, Predictor, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data import SceneGraphMapper, load_dataset, read_image
from sgg_d2.data.dataset import to_dataset_dict
from sgg_d2.data.images import read_reduced_image
from sgg_d2.data.mirror import mirrored_classes
from sgg_d2.data.shapes import write_scenes
from sgg_d2.engine import load_config
from sgg_d2.engine.prediction.video import read_frames


@pytest.fixture
def predict(cli, model_folder):
    return lambda *arguments: cli("predict", "--model", model_folder, "--output", "out", "--no-pictures", *arguments)


def true_records(scenes):
    dataset = load_dataset(str(scenes))
    return [NamedGraph(graph, dataset.vocabulary).to_record() for graph in dataset.graphs]


def mapped_epochs(path, epochs=8, **options):
    """Each training target of the data set, with its vocabulary and whether it was mirrored."""
    dataset, cfg = load_dataset(str(path)), tiny_config(**{"DATASETS.TRAIN": path})
    set_vocabulary(cfg, dataset.vocabulary)
    mapper = SceneGraphMapper(cfg, True, **options)
    for graph in dataset.graphs * epochs:
        instances = mapper(to_dataset_dict(graph))["instances"]
        yield instances, dataset.vocabulary, instances.gt_boxes.tensor.tolist() != graph.boxes.tolist()


@pytest.mark.parametrize(
    ("left", "right", "is_flipped"),
    [
        ("al lado izquierdo de", "al lado derecho de", True),
        ("vasemmalla", "oikealla", False),
        ("lefthand", "righthand", True),
        ("left of", "right of", True),
    ],
)
@pytest.mark.parametrize("options", [{}, {"augmentations": [T.RandomFlip(prob=1)]}], ids=["config", "augmentations"])
def test_a_flip_never_makes_a_sided_predicate_false(scenes, tmp_path, left, right, is_flipped, options):
    def rename(content):
        content["rel_categories"][2]["name"], content["rel_categories"][3]["name"] = left, right

    flips = []
    for instances, vocabulary, flipped in mapped_epochs(changed_copy(scenes, tmp_path / "copy", rename), **options):
        relations, flips = instances.gt_relations, [*flips, flipped]
        subjects, objects = instances.gt_boxes.get_centers()[relations.pairs, 0].T
        assert (subjects < objects)[relations.predicates == vocabulary.predicates.index(left)].all()
        assert (subjects > objects)[relations.predicates == vocabulary.predicates.index(right)].all()
    assert any(flips) == is_flipped


def test_classes_that_keep_to_their_sides_are_not_flipped_and_others_are(tmp_path):
    path = write_scenes(tmp_path / "many", count=40, seed=1)
    assert 0.3 < np.mean([flipped for _, _, flipped in mapped_epochs(path, 2)]) < 0.7

    def add_hands(content):
        for number, (name, x) in enumerate((("vasen käsi", 5), ("oikea käsi", 150)), start=5):
            content["categories"].append({"id": number, "name": name})
            for image in range(40):
                content["annotations"].append(
                    {"id": 1000 * number + image, "image_id": image, "category_id": number, "bbox": [x, 2, 9, 9]}
                )

    assert not any(flipped for _, _, flipped in mapped_epochs(changed_copy(path, tmp_path / "hands", add_hands), 1))


def test_a_side_inside_a_word_counts_only_with_its_partner():
    assert mirrored_classes(["lefthand", "upright", "righthand", "leftover"], [("left", "right")]).tolist() == [
        2,
        1,
        0,
        3,
    ]


@pytest.mark.parametrize("first", [[], [T.ResizeShortestEdge(64)]])
def test_random_augmentations_are_drawn_afresh(scenes, first):
    mapper = SceneGraphMapper(tiny_config(), True, augmentations=[*first, T.RandomBrightness(0.2, 0.9)])
    record = to_dataset_dict(load_dataset(str(scenes)).graphs[0])
    record["relations"] = []
    assert len({mapper(record | {"mine": 1})["image"].sum().item() for _ in range(4)}) == 4
    assert mapper(record | {"mine": 1})["mine"] == 1


@pytest.mark.parametrize("as_copies", [False, True])
def test_photographs_in_both_training_and_test_are_counted(cli, train_command, scenes, tmp_path, as_copies):
    other = write_scenes(tmp_path / "other", count=4, seed=9)
    assert "also in the training data" not in cli(*train_command("a", **{"DATASETS.TEST": other})).out
    for name in ("0001.png", "0002.png"):
        shutil.copy(scenes.with_name(name), other.with_name(name))
    run = cli(*train_command("b", **{"DATASETS.TEST": other if as_copies else scenes}))
    assert ("2 of the 4" if as_copies else "5 of the 5") + " test images" in run.out


def test_an_image_never_changes_sides_as_the_data_grow(tmp_path):
    def parts(count):
        images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)]
        path = write_json(
            tmp_path / "a.json", coco_content() | {"images": images, "annotations": [], "rel_annotations": []}
        )
        return [{graph.image_id for graph in load_dataset(path + part).graphs} for part in ("[:80%]", "[80%:]")]

    (train, test), (more_train, more_test) = parts(600), parts(1000)
    assert (train < more_train, test < more_test, more_train & more_test) == (True, True, set())
    assert (len(more_train), len(more_train | more_test)) == (pytest.approx(800, abs=40), 1000)


@pytest.mark.parametrize(
    ("recorded", "is_refused"),
    [
        ("train/images/0000.png", True),
        ("/coco/train2017/0000.png", True),
        ("data/photos/0000.png", False),
        ("/elsewhere/train/images/0000.png", True),
        ("other/0000.png", True),
        ("test/images/0000.png", False),
        ("images/0000.png", False),
        ("C:\\data\\test\\images\\0000.png", False),
        ("copy/0000.png", False),
    ],
)
def test_a_record_for_another_photograph_of_the_same_name_is_refused(cli, predict, scenes, recorded, is_refused):
    shutil.copytree(scenes.parent, "test/images")
    shutil.copytree(scenes.parent, "copy")
    write_scenes(Path("other"), count=1, seed=5)
    write_lines(Path("p.jsonl"), [true_records(scenes)[0] | {"file_name": recorded}])
    for run in (
        cli("evaluate", "--gt", "test/images/annotations.json", "--pred", "p.jsonl"),
        predict("--boxes", "p.jsonl", "test/images/0000.png"),
    ):
        assert (run.status, "which is not test/images/0000.png" in run.err) == (is_refused, is_refused)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w, h: [x * 1000 / 192, y * 1000 / 128, w * 1000 / 192, h * 1000 / 128], "0..1000"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "corners"),
    ],
    ids=["thousandths", "corners"],
)
@pytest.mark.parametrize("has_sizes", [True, False])
def test_annotations_in_another_frame_are_refused(cli, scenes, tmp_path, change, cause, has_sizes):
    def spoil(content):
        for annotation in content["annotations"]:
            annotation["bbox"] = change(*annotation["bbox"])
        for image in () if has_sizes else content["images"]:
            del image["width"], image["height"]

    assert_refused(cli("data", "check", changed_copy(scenes, tmp_path / "copy", spoil)), cause)


@pytest.mark.parametrize(
    ("field", "change", "cause", "also_as_boxes"),
    [
        ("box", lambda box: (np.array(box) * 1000 / [192, 128, 192, 128]).tolist(), "0..1000", True),
        ("box", lambda box: [side / 2 for side in box], "resized", False),
        ("score", lambda _: 87.5, "percent", True),
        ("label", lambda name: f"n{len(name)}", "no object class", False),
    ],
    ids=["thousandths", "halved", "percent", "names"],
)
def test_predictions_that_cant_be_meant_are_refused(cli, predict, scenes, field, change, cause, also_as_boxes):
    records = true_records(scenes)
    for entry in (entry for record in records for entry in record["objects"]):
        entry[field] = change(entry[field])
    write_lines(Path("p.jsonl"), records)
    assert_refused(cli("evaluate", "--gt", scenes, "--pred", "p.jsonl"), cause)
    if also_as_boxes:
        run = predict("--boxes", "p.jsonl", scenes.with_name("0000.png"))
        assert (run.status, cause in run.err) == (1, True)


def test_a_slightly_larger_frame_is_refused_and_unclipped_boxes_are_not(cli, predict, scenes):
    records = true_records(scenes)
    for record in records:
        record["objects"].append({"box": [0, 100, 192, 128], "label": "block", "score": 1})
        for entry in record["objects"]:
            entry["box"] = [1.2 * side for side in entry["box"]]
    assert_refused(cli("evaluate", "--gt", scenes, "--pred", write_lines(Path("p.jsonl"), records)), "1.20 times")
    for boxes in ([[0, 20, 115, 143], [58, 25, 182, 147]], [[150, 20, 250, 60]]):
        write_lines(Path("b.jsonl"), [{"file_name": "0000.png", "objects": [{"box": box} for box in boxes]}])
        assert predict("--boxes", "b.jsonl", scenes.with_name("0000.png")).status == 0


def test_images_of_one_name_in_many_folders_are_still_divided(tmp_path):
    images = [{"id": number, "file_name": f"scene{number}/rgb.png"} for number in range(100)]
    path = write_json(
        tmp_path / "a.json", coco_content() | {"images": images, "annotations": [], "rel_annotations": []}
    )
    assert 65 < len(load_dataset(f"{path}[:80%]").graphs) < 95
    assert len(load_dataset(f"{path}[:80% by rank]").graphs) == 80


def test_a_truth_with_no_relation_is_refused(cli, train_command, scenes, tmp_path):
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["rel_annotations"].clear())
    assert_refused(cli("evaluate", "--gt", path, "--pred", write_lines(Path("p.jsonl"), [])), "no relation")
    assert_refused(cli(*train_command("m", **{"DATASETS.TEST": path})), "no relation")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL:\n  DEVICE: cpu\nSEED: 1\nMODEL:\n  MASK_ON: false\n", "line 4: MODEL is repeated from line 1"),
        ("SOLVER:\n  BASE_LR: 0.1\nSOLVER.BASE_LR: 0.2\n", "SOLVER.BASE_LR is set twice"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(10)),
            "aliases",
        ),
        ("a: &a [*a]", "aliases"),
    ],
    ids=["repeated", "dotted", "nested anchors", "circular"],
)
def test_a_yaml_file_that_would_lose_a_key_or_explode_is_refused(cli, text, message):
    Path("c.yaml").write_text(text)
    assert_refused(cli("train", "--config-file", "c.yaml"), message)


def test_names_that_look_like_other_values_stay_names(cli, train_command, scenes, tmp_path):
    Path("c.yaml").write_text("MODEL:\n  SCENE_GRAPH:\n    PREDICATE_CLASSES: [on, inside, no, 010, 1.50, null]\n")
    assert load_config("c.yaml").MODEL.SCENE_GRAPH.PREDICATE_CLASSES == ["on", "inside", "no", "010", "1.50", "null"]
    assert load_config("demo", [f"{GRAPH}.PREDICATE_CLASSES", "[on, inside]"]).MODEL.SCENE_GRAPH.PREDICATE_CLASSES == [
        "on",
        "inside",
    ]
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["categories"][0].update(name=10))
    assert cli(*train_command("m", **{"DATASETS.TRAIN": path, "DATASETS.TEST": "()"})).status == 0
    assert (Predictor("m").vocabulary.objects[0], Predictor("m").vocabulary.predicates[0]) == ("10", "on")


def test_merged_spellings_and_a_file_under_two_ids_are_named(cli, tmp_path):
    content = coco_content()
    content["categories"] += [{"id": 7, "name": "K"}, {"id": 8, "name": "k"}]
    content["images"][1]["file_name"] = "a.png"
    printed = cli("data", "check", "--no-images", write_json(tmp_path / "a.json", content)).out
    assert "'K' and 'k'" in printed
    assert "a.png as 1 and 2" in printed


@pytest.mark.parametrize("name", ["12bit.png", "float.tif", "int32.tif"])
def test_deep_images_use_the_range_of_8_bits(name):
    pixels, values = read_image(CASES / "images" / name)[..., 0], np.asarray(Image.open(CASES / "images" / name))
    assert pixels.max() > 127
    assert np.corrcoef(pixels.ravel(), values.ravel())[0, 1] > 0.999


def test_deep_colour_is_read_and_values_that_are_no_brightness_are_refused():
    cv2.imwrite("deep.png", np.full((4, 4, 3), [16, 2048, 4095], np.uint16))
    assert read_image("deep.png")[0, 0].tolist() == [255, 128, 1]
    Image.fromarray(np.array([[-3.0, np.nan]], np.float32)).save("depth.tif")
    with pytest.raises(InputError, match="no brightnesses"):
        read_image("depth.tif")


@pytest.mark.parametrize(
    ("peak", "dtype", "stray"),
    [(3, np.float32, 3), (1, np.float32, 40), (1, np.float32, -0.002), (4095, np.uint16, 65535)],
)
def test_a_stray_pixel_doesnt_set_a_deep_images_scale(peak, dtype, stray):
    values = np.linspace(0, peak, 6400).reshape(80, 80).astype(dtype)
    values[5, 5] = stray
    Image.fromarray(values).save("a.tif")
    assert read_image("a.tif").mean() == pytest.approx(127, abs=2)


def test_a_huge_jpeg_is_decoded_near_the_size_needed_and_keeps_its_coordinates(model_folder, scenes):
    Image.open(scenes.with_name("0000.png")).resize((7680, 5120), Image.Resampling.NEAREST).save("huge.jpg")
    pixels, size = read_reduced_image("huge.jpg", 128)
    assert (size, 256 <= len(pixels) < 512) == ((7680, 5120), True)
    graph = Predictor(model_folder)("huge.jpg").graph
    assert (graph.width, graph.height, graph.boxes.max() > 2000) == (7680, 5120, True)
    truth = load_dataset(str(scenes)).graphs[0]
    record = to_dataset_dict(truth) | {"file_name": "huge.jpg", "width": 7680, "height": 5120}
    for annotation in record["annotations"]:
        annotation["bbox"] = [40 * side for side in annotation["bbox"]]
    mapped = SceneGraphMapper(tiny_config(), False)(record)["instances"].gt_boxes.tensor
    torch.testing.assert_close(mapped, torch.tensor(truth.boxes).float())


def write_video(name, frames, rate):
    writer = cv2.VideoWriter(name, cv2.VideoWriter_fourcc(*"MJPG"), rate, (64, 48))
    for _ in range(frames):
        writer.write(np.random.randint(256, size=(48, 64, 3), dtype=np.uint8))
    writer.release()


@pytest.mark.parametrize(("name", "seconds"), [("recorder_10s.webm", 10), ("vfr_12s.mp4", 13)])
def test_a_video_gives_a_frame_each_second_by_its_timestamps(name, seconds):
    capture, stamps = cv2.VideoCapture(str(CASES / "video" / name)), []
    while capture.grab():
        stamps.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    assert [int(stamps[number] + 0.002) for number, *_ in read_frames(CASES / "video" / name, 1)] == list(
        range(seconds)
    )


def test_a_rate_that_doesnt_divide_the_videos_is_kept_and_a_cut_file_is_reported(predict):
    write_video("clip.avi", 100, 10)
    assert len(list(read_frames(Path("clip.avi"), 4))) == 40
    Path("cut.avi").write_bytes(Path("clip.avi").read_bytes()[: Path("clip.avi").stat().st_size * 3 // 10])
    run = predict("cut.avi")
    assert (run.status, "cut short" in run.err, len(read_lines("out/predictions.jsonl"))) == (1, True, 3)


@pytest.mark.parametrize("name", ["vfr_12s.mp4", "recorder_10s.webm", "portrait_phone.mp4"])
def test_a_whole_video_is_never_called_cut_short_whatever_its_header_counts(name, monkeypatch):
    class Overcounting:
        def __init__(self, path, opened=cv2.VideoCapture):
            self.capture = opened(path)

        def __getattr__(self, name):
            return getattr(self.capture, name)

        def get(self, which):
            return 1e6 if which == cv2.CAP_PROP_FRAME_COUNT else self.capture.get(which)

    monkeypatch.setattr(cv2, "VideoCapture", Overcounting)
    assert len(list(read_frames(CASES / "video" / name, 1))) > 0


def test_a_phones_portrait_video_is_upright(monkeypatch):
    def turning_off(path, opened=cv2.VideoCapture):
        capture = opened(path)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return capture

    monkeypatch.setattr(cv2, "VideoCapture", turning_off)
    *_, frame = next(read_frames(CASES / "video" / "portrait_phone.mp4", 1))
    assert frame.shape[0] > frame.shape[1]


def test_a_linked_subfolder_is_read_once(predict, scenes):
    Path("in").mkdir()
    Path("in/linked").symlink_to(scenes.parent)
    Path("in/loop").symlink_to(".")
    assert predict("in").status == 0
    assert len(read_lines("out/predictions.jsonl")) == 5


def test_a_tilde_in_a_config_is_the_home_folder(cli, train_command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert cli(*train_command("~/x", **{"DATASETS.TEST": "()"})).status == 0
    assert (Path("home/x/model_final.pth").exists(), Path("~").exists()) == (True, False)


def test_names_reach_the_terminal_as_text(cli, train_command, scenes, tmp_path):
    hostile = "\x1b]0;owned\x07"
    path = changed_copy(scenes, tmp_path / "copy", lambda content: content["categories"][0].update(name=f"a{hostile}"))
    trained = cli(*train_command("m", **{"DATASETS.TEST": path}))
    write_lines(Path("p.jsonl"), true_records(Path(path)))
    command = [sys.executable, "-m", "sgg_d2", "evaluate", "--gt", scenes, "--pred", "p.jsonl"]
    for printed in (trained.out, subprocess.run(command, capture_output=True, text=True, check=True).stderr):
        assert ("\\x1b]0;owned" in printed, hostile in printed) == (True, False)


def test_open_images_predicate_0_is_a_predicate():
    dataset = load_dataset(str(CASES / "reltr_oi" / "test.json"))
    assert NamedGraph(dataset.graphs[0], dataset.vocabulary).predicate_names() == ["at", "holds"]


def test_openpsgs_images_are_found_and_a_repeated_test_triplet_counts_once(cli):
    truth = f"{CASES}/psg/data/psg/psg.json[test]"
    assert Path(load_dataset(truth, with_images=True).graphs[0].file_name) == CASES / "psg/data/coco/val2017/1.jpg"
    assert json.loads(cli("evaluate", "--gt", truth, "--pred", CASES / "psg/pred.jsonl", "--json").out)["R@50"] == 50


@pytest.mark.parametrize(
    "written", ["/data/upload/1/a.png", "../../label-studio/media/upload/1/a.png", "images/1/a.png"]
)
def test_cvats_and_label_studios_images_are_found(cli, tmp_path, written):
    source = CASES / "cvat/annotations/instances_Train.json"
    assert cli("data", "check", source).status == 0
    content = json.loads(source.read_text())
    content["images"][0]["file_name"] = written
    shutil.copytree(CASES / "cvat/images/Train", "export/images")
    assert cli("data", "check", write_json(tmp_path / "export/result.json", content)).status == 0


def test_image_root_serves_every_command_that_takes_a_data_set(cli, train_command, scenes):
    Path("labels").mkdir()
    path, root = shutil.copy(scenes, "labels/a.json"), ["--image-root", scenes.parent]
    write_lines(Path("p.jsonl"), true_records(scenes))
    assert cli("data", "check", path).status == 1
    assert_refused(cli("data", "check", path, "--image-root", "labels"), "holds no image")
    for command in (
        ["data", "check", path, *root],
        ["data", "show", path, "--limit", 1, *root],
        ["data", "convert", path, "b.json", *root],
        ["data", "check", "b.json"],
        ["evaluate", "--gt", path, "--pred", "p.jsonl", *root],
        train_command("m", *root, **{"DATASETS.TRAIN": path, "DATASETS.TEST": path}),
    ):
        assert cli(*command).status == 0


def test_raw_visual_genomes_corrupt_images_are_left_out(tmp_path):
    box = {"object_id": 1, "names": ["cat"], "x": 1, "y": 1, "w": 9, "h": 9}
    content = [{"image_id": number, "objects": [box], "relationships": []} for number in (1592, 1722, 4616, 4617, 5)]
    assert [graph.image_id for graph in load_dataset(write_json(tmp_path / "scene_graphs.json", content)).graphs] == [5]


def test_a_model_folder_that_asks_for_a_huge_image_is_refused(cli, model_folder, scenes):
    shutil.copytree(model_folder, "m")
    Path("m/config.yaml").write_text(
        Path("m/config.yaml").read_text().replace("MIN_SIZE_TEST: 128", "MIN_SIZE_TEST: 20000")
    )
    assert_refused(cli("predict", "--model", "m", "--output", "out", scenes.with_name("0000.png")), "MIN_SIZE_TEST")


def test_the_frequency_table_grows_with_the_triples_seen(cli, train_command, scenes, tmp_path):
    def widen(content):
        content["categories"] += [{"id": number, "name": f"c{number}"} for number in range(5, 701)]
        content["rel_categories"] += [{"id": number, "name": f"p{number}"} for number in range(5, 501)]

    settings = {"DATASETS.TRAIN": changed_copy(scenes, tmp_path / "copy", widen), f"{GRAPH}.HEAD": "FrequencyHead"}
    assert cli(*train_command("m", **settings)).status == 0
    assert Path("m/model_final.pth").stat().st_size < 3e6
    assert Predictor("m").vocabulary - Vocabulary() == load_dataset(settings["DATASETS.TRAIN"]).vocabulary


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.DEVICE", "cuda:99"),
        ("MODEL.BACKBONE.NAME", "Nope"),
        ("SOLVER.LR_SCHEDULER_NAME", "Nope"),
        ("MODEL.TIMM.STAGES", [9]),
        ("SOLVER.IMS_PER_BATCH", 0),
        ("SOLVER.BASE_LR", -0.1),
        ("SOLVER.MAX_ITER", -1),
        (f"{GRAPH}.PAIRS_PER_IMAGE", 0),
    ],
)
def test_a_value_that_cant_work_gets_one_line(cli, train_command, key, value):
    assert_refused(cli(*train_command("m", **{key: value})), value if value == "Nope" else key)


def test_an_empty_last_checkpoint_gets_one_line(cli, train_command):
    Path("m").mkdir()
    Path("m/last_checkpoint").touch()
    assert_refused(cli(*train_command("m", "--resume")), "last_checkpoint")


@pytest.mark.parametrize(
    "content", [{"state_dict": {}}, {"other.weight": torch.zeros(1)}, None], ids=["nested", "foreign", "pickle"]
)
def test_weights_that_would_load_nothing_get_one_line(cli, train_command, content):
    Path("w.pkl").write_text("<html>Not found</html>")
    torch.save(content, "w.pth")
    assert_refused(cli(*train_command("m", **{"MODEL.WEIGHTS": "w.pth" if content else "w.pkl"})))


def test_a_section_with_nothing_left_in_it_changes_nothing():
    Path("c.yaml").write_text("_BASE_: demo.yaml\nSOLVER:\n  # BASE_LR: 0.5\n")
    assert load_config("c.yaml") == load_config("demo")
