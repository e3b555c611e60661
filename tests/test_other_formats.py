"""The two graphs of `coco_content`, written in each other JSON format."""

import pytest
from helpers import COCO_TRIPLETS, coco_content, spelt_out, write_json
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.data import load_dataset

NAMES, PREDICATES = ["person", "horse", "hat"], ["ride", "wear", "on"]
# For each image, objects as (class, x, y, width, height) and relations as (subject, object, predicate).
IMAGES = {
    1: ([(0, 30, 10, 20, 40), (1, 10, 30, 70, 45), (2, 34, 4, 12, 8)], [(0, 1, 0), (0, 2, 1)]),
    2: ([(2, 5, 5, 10, 10), (1, 2, 12, 60, 60)], [(0, 1, 2)]),
}


def write_vrd(folder):
    def end(label, x, y, width, height):
        return {"category": label, "bbox": [y, y + height, x, x + width]}

    write_json(folder / "objects.json", NAMES)
    write_json(folder / "predicates.json", PREDICATES)
    content = {
        f"{number}.png": [{"predicate": p, "subject": end(*objects[s]), "object": end(*objects[o])} for s, o, p in rows]
        for number, (objects, rows) in IMAGES.items()
    }
    return write_json(folder / "annotations_test.json", content)


def write_reltr(folder):
    content = coco_content()
    del content["rel_annotations"], content["rel_categories"]
    for annotation in content["annotations"]:
        annotation["id"] = 100 - annotation["id"]  # Positions follow the file, not the ids.
    rows = {str(number): [[s, o, p + 1] for s, o, p in rows] for number, (_, rows) in IMAGES.items()}
    write_json(folder / "rel.json", {"val": rows, "train": {}, "rel_categories": ["__background__", *PREDICATES]})
    return write_json(folder / "val.json", content)


def write_psg(folder):
    data = [
        {
            "image_id": str(number),
            "file_name": f"val2017/{number}.jpg",
            "width": 100,
            "height": 80,
            "segments_info": [{"iscrowd": 0}] * len(objects),
            "annotations": [
                {"bbox": [x, y, x + w, y + h], "bbox_mode": 0, "category_id": c} for c, x, y, w, h in objects
            ],
            "relations": rows,
        }
        for number, (objects, rows) in IMAGES.items()
    ]
    names = {"thing_classes": NAMES[:2], "stuff_classes": NAMES[2:], "predicate_classes": PREDICATES}
    return write_json(folder / "psg.json", {"data": data, "test_image_ids": ["2"]} | names)


def write_gqa(folder):
    content = {}
    for number, (objects, rows) in IMAGES.items():
        entries = {}
        for index, (label, *box) in enumerate(objects):
            edges = [{"name": PREDICATES[p], "object": f"7{o}"} for s, o, p in rows if s == index]
            edges = edges if number == 1 else dict(enumerate(edges))
            entries[f"7{index}"] = {"name": NAMES[label], "relations": edges} | dict(zip("xywh", box, strict=True))
        content[str(number)] = {"width": 100, "height": 80, "objects": entries}
    return write_json(folder / "val_sceneGraphs.json", content)


def vg_objects(objects):
    return [
        {"object_id": 50 + n, "names": [NAMES[label].title()]} | dict(zip("xywh", box, strict=True))
        for n, (label, *box) in enumerate(objects)
    ]


def write_vg_scene_graphs(folder):
    content = [
        {
            "image_id": number,
            "objects": vg_objects(objects),
            "relationships": [
                {"predicate": PREDICATES[p].upper(), "subject_id": 50 + s, "object_id": 50 + o} for s, o, p in rows
            ],
        }
        for number, (objects, rows) in IMAGES.items()
    ]
    return write_json(folder / "scene_graphs.json", content)


def write_vg_relationships(folder):
    listed, related = [], []
    for number, (objects, rows) in IMAGES.items():
        entries = vg_objects(objects)
        # The first object is missing from the list, and is embedded with `name` in place of `names`.
        listed.append({"image_id": number, "objects": entries[1:]})
        entries[0]["name"] = entries[0].pop("names")[0]
        related.append(
            {
                "image_id": number,
                "relationships": [
                    {"predicate": PREDICATES[p], "subject": entries[s], "object": entries[o]} for s, o, p in rows
                ],
            }
        )
    write_json(folder / "objects.json", listed[::-1])
    return write_json(folder / "relationships.json", related)


@pytest.mark.parametrize(
    "write", [write_vrd, write_reltr, write_psg, write_gqa, write_vg_scene_graphs, write_vg_relationships]
)
def test_each_format_gives_the_same_graphs_before_and_after_conversion(cli, tmp_path, write):
    path = write(tmp_path)
    dataset = load_dataset(path)
    assert spelt_out(dataset) == COCO_TRIPLETS
    assert [len(graph.boxes) for graph in dataset.graphs] == [3, 2]
    assert cli("data", "convert", path, "native.json").status == 0
    assert spelt_out(load_dataset("native.json")) == COCO_TRIPLETS


def test_psgs_splits_are_named_after_the_file(tmp_path):
    path = write_psg(tmp_path)
    assert [spelt_out(load_dataset(f"{path}[{split}]")) for split in ("train", "test")] == [
        COCO_TRIPLETS[:1],
        COCO_TRIPLETS[1:],
    ]


def test_a_top_n_vocabulary_reports_what_it_leaves_out(cli, tmp_path, caplog):
    assert (
        cli(
            "data", "convert", write_vg_scene_graphs(tmp_path), "top.json", "--top-objects", 2, "--top-predicates", 1
        ).status
        == 0
    )
    dataset = load_dataset("top.json")
    assert (dataset.vocabulary.objects, dataset.vocabulary.predicates) == (("hat", "horse"), ("on",))
    assert spelt_out(dataset) == [[], COCO_TRIPLETS[1]]
    assert "2 of 3 relations are left out" in caplog.text


def test_vrd_by_name_finds_a_png_saved_as_jpeg_and_ignores_exif(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    write_vrd(tmp_path / "vrd")
    (images := tmp_path / "vrd" / "sg_test_images").mkdir()
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (100, 80)).save(images / "1.jpg", exif=exif)
    Image.new("RGB", (100, 80)).save(images / "2.png")
    assert [(graph.width, graph.height) for graph in load_dataset("vrd_test", with_images=True).graphs] == [
        (100, 80)
    ] * 2


@pytest.mark.parametrize("name", ["vrd_train", "vg150_test", "nyu_support_train"])
def test_a_missing_data_set_says_what_to_download_and_where_to_put_it(tmp_path, monkeypatch, name):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match=rf"(?i)download.*https://.*{tmp_path}"):
        load_dataset(name)
