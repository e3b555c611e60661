"""The native format: as people save it, and with each fault."""

import json
import random
from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from helpers import COCO_TRIPLETS, REAL_DATA, coco_content, needs_real_data, spelt_out, write_json
from PIL import Image

from sgg_d2 import InputError, files
from sgg_d2.data import load_dataset

ID_KEYS = ("id", "image_id", "category_id", "subject_id", "object_id", "predicate_id")


def respelt(content, rng):
    """The same data with other ids, in another order, with extra keys."""
    spell = rng.choice([lambda n: n - 1, lambda n: 7 * n, lambda n: str(n), lambda n: f"id-{n}", float])
    result = {"info": {"year": 2020}}
    for key in rng.sample(list(content), len(content)):
        result[key] = [
            {
                name: spell(record[name]) if name in ID_KEYS else record[name]
                for name in rng.sample(list(record), len(record))
            }
            | {"extra": None}
            for record in rng.sample(content[key], len(content[key]))
        ]
    return result


@pytest.mark.parametrize("seed", range(15))
def test_ids_order_extra_keys_and_encoding_change_nothing(tmp_path, seed):
    rng = random.Random(seed)
    text = json.dumps(respelt(coco_content(), rng), indent=1).replace("\n", rng.choice(["\n", "\r\n"]))
    (tmp_path / "my data.json").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    dataset = load_dataset("my data.json")
    assert spelt_out(dataset) == COCO_TRIPLETS
    assert dataset.vocabulary.objects == ("person", "horse", "hat")


def test_windows_paths_and_other_scripts_find_their_images(tmp_path):
    content = coco_content()
    content["images"][0]["file_name"], content["categories"][1]["name"] = "été 2020\\馬.png", "лошадь"
    (tmp_path / "été 2020").mkdir()
    for name in ("été 2020/馬.png", "b.png"):
        Image.new("RGB", (100, 80)).save(name)
    assert spelt_out(load_dataset(write_json(tmp_path / "a.json", content), with_images=True))[1][0][3] == "лошадь"


def test_background_is_known_by_its_name_and_bare_predicates_count_from_one(tmp_path):
    content = coco_content()
    content["categories"].append({"id": 0, "name": "__background__"})
    content["rel_categories"] = ["ride", "wear", "on"]
    dataset = load_dataset(write_json(tmp_path / "a.json", content))
    assert (spelt_out(dataset), len(dataset.vocabulary.objects)) == (COCO_TRIPLETS, 3)


@pytest.mark.parametrize(
    ("key", "changes", "message"),
    [
        ("rel_annotations", {"subject_id": 99}, "relation 1: its subject 99 is not an object of image 1"),
        ("rel_annotations", {"subject_id": 21}, "relation 1: its subject 21 is not an object of image 1"),
        ("rel_annotations", {"predicate_id": 0}, "relation 1: the id 0 is not in rel_categories"),
        ("annotations", {"bbox": [0.3, 0.1, 0.2, 0.5]}, r"annotation 11: .* is in 0\.\.1"),
        ("annotations", {"bbox": [30, 10, -20, 40]}, "annotation 11: .*negative size"),
        ("annotations", {"bbox": [30, 10, 20]}, "annotation 11: a box is a list of 4"),
        ("annotations", {"bbox": [30, 10, 20, float("nan")]}, "annotation 11: .*not finite"),
        ("annotations", {"category_id": 8}, "annotation 11: the id 8 is not in categories"),
        ("annotations", {"image_id": 8}, "annotation 11: there is no image with the id 8"),
        ("annotations", {"id": 12}, "annotation 12: another object"),
        ("images", {"id": 2}, "image 2: another image"),
        ("categories", {"id": 2}, "categories: the id 2 is both"),
    ],
)
def test_a_fault_names_its_file_and_record(tmp_path, key, changes, message):
    content = coco_content()
    content[key][0] |= changes
    with pytest.raises(InputError, match=rf"bad\.json: {message}"):
        load_dataset(write_json(tmp_path / "bad.json", content))


def test_relations_under_a_misspelt_key_are_never_an_empty_graph(tmp_path):
    content = coco_content()
    content["rel_anotations"] = content.pop("rel_annotations")
    with pytest.raises(InputError, match='"rel_annotations" is missing; is it "rel_anotations"'):
        load_dataset(write_json(tmp_path / "bad.json", content))


@pytest.mark.parametrize("seed", range(40))
def test_any_spoilt_value_is_read_or_refused_but_never_a_crash(cli, tmp_path, seed):
    rng, content = random.Random(seed), coco_content()
    records = content[rng.choice(list(content))]
    position, junk = rng.randrange(len(records)), rng.choice([None, [], {}, "x", -1, 1e400, True, [[1]]])
    records[position] = records[position] | {rng.choice(list(records[position])): junk} if seed % 4 else junk
    run = cli("data", "check", write_json(tmp_path / "a.json", content), "--no-images", "--json")
    assert "a.json" in run.err if run.status else json.loads(run.out)["relations"] == 3


def test_check_counts_and_lists_every_fault(cli, tmp_path):
    content = coco_content()
    content["rel_annotations"] += [content["rel_annotations"][0], content["rel_annotations"][0] | {"object_id": 11}]
    content["rel_annotations"] += [content["rel_annotations"][0] | {"id": 50 + n, "object_id": 90} for n in range(12)]
    Image.new("RGB", (100, 80)).save("a.png")
    run = cli("data", "check", write_json(tmp_path / "a.json", content), "--json")
    report = json.loads(run.out)
    assert [report[key] for key in ("images", "objects", "relations", "self_relations")] == [2, 5, 5, 1]
    assert report["predicates"] == {"ride": 3, "wear": 1, "on": 1}
    assert (run.status, len(report["faults"])) == (1, 13)
    assert "b.png: no such image" in report["faults"][-1]


def test_limits_on_objects_and_file_size_are_refusals(tmp_path, monkeypatch):
    content = coco_content()
    content["annotations"] += [content["annotations"][0] | {"id": 100 + n} for n in range(498)]
    with pytest.raises(InputError, match="image 1: it has 501 objects; the limit is 500"):
        load_dataset(write_json(tmp_path / "a.json", content))
    with open("huge.json", "wb") as file:
        file.truncate(files.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 2 GiB"):
        load_dataset("huge.json")


def test_parts_of_a_data_set_divide_it(scenes):
    first, rest = ({graph.image_id for graph in load_dataset(f"{scenes}[{part}]").graphs} for part in (":80%", "80%:"))
    assert (len(first), first | rest, first & rest) == (3, set(range(5)), set())


def test_a_data_set_registered_with_detectron2_is_read():
    boxes = [{"bbox": [1, 2, 3, 4], "bbox_mode": BoxMode.XYWH_ABS, "category_id": label} for label in (1, 0)]
    DatasetCatalog.register(
        "own_records", lambda: [{"file_name": "a.png", "annotations": boxes, "relations": [[0, 0, 1]]}]
    )
    MetadataCatalog.get("own_records").set(thing_classes=["mat", "cat"], predicate_classes=["on"])
    assert spelt_out(load_dataset("own_records")) == [[("cat", (1, 2, 4, 6), "on", "mat", (1, 2, 4, 6))]]


def test_convert_keeps_the_images_in_reach_and_overwrites_nothing(cli, scenes):
    assert cli("data", "convert", scenes, "far/away.json").status == 0
    assert spelt_out(load_dataset("far/away.json", with_images=True)) == spelt_out(load_dataset(str(scenes)))
    assert "exists already" in cli("data", "convert", scenes, scenes).err


def test_show_draws_graphs_with_and_without_their_images(cli, tmp_path):
    Image.new("RGB", (100, 80)).save("a.png")
    assert cli("data", "show", write_json(tmp_path / "a.json", coco_content()), "--output", "out").status == 0
    assert sorted(path.name for path in Path("out").glob("*.jpg")) == ["a.overlay.jpg", "b.overlay.jpg"]


@needs_real_data
@pytest.mark.parametrize(
    ("name", "images", "relations"),
    [
        ("vrd/annotations_train.json", 600, 4483),
        ("vrd/annotations_test.json", 200, 1655),
        ("graphs/vrd_train.json", 3780, 30355),
        ("graphs/vg_sample.json", 4408, 41324),
        ("formats/vg_raw/relationships.json", 15, None),
        ("formats/vg_raw/objects.json", 15, None),
    ],
)
def test_real_files_load_and_survive_conversion(cli, name, images, relations):
    dataset = load_dataset(str(REAL_DATA / name))
    if relations is None:
        raw = json.loads((REAL_DATA / "formats/vg_raw/relationships.json").read_text())
        relations = sum(len(image["relationships"]) for image in raw)
    assert (len(dataset.graphs), len(dataset.triples())) == (images, relations)
    assert cli("data", "convert", REAL_DATA / name, "copy.json").status == 0
    copy = load_dataset("copy.json")
    assert (spelt_out(copy), copy.vocabulary) == (spelt_out(dataset), dataset.vocabulary)
