import json
import logging

import pytest
from detectron2.data import DatasetCatalog
from helpers import write_json
from layouts import vg_image, write_vg150

from sgg_d2 import InputError
from sgg_d2.data import load_dataset
from sgg_d2.data.low_label import split_by_file


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path / "vg"


def ids(name):
    return [graph.image_id for graph in load_dataset(name).graphs]


@pytest.mark.parametrize(
    "layout", [{}, {"name": "VG-SGG-with-attri.h5", "image_folders": ["VG_100K"]}, {"image_folders": ["."]}]
)
def test_a_portrait_images_boxes_decode_to_the_right_corners(folder, layout):
    # The scale is 2.048: x' = 204, w' = 103 (odd), y' = 409, h' = 410.
    portrait = vg_image(7, 2, size=(375, 500), boxes=[(3, 101, 201, 50, 200), (9, 1, 1, 375, 500)])
    write_vg150(folder, [vg_image(90), vg_image(8, 2), portrait], **layout)
    dataset = load_dataset("vg150_test", with_images=True)
    graph = dataset.graphs[1]
    assert graph.boxes.tolist() == [[side / 2.048 for side in (204, 409, 307, 819)], [0, 0, 375, 500]]
    assert [dataset.vocabulary.objects[label] for label in graph.classes] == ["class 3", "class 9"]
    assert (graph.pairs.tolist(), dataset.vocabulary.predicates[graph.predicates[0]]) == ([[1, 0]], "predicate 50")


def test_the_filters_come_first_and_then_5000_validation_images(folder, caplog):
    images = [vg_image(10_000 + row) for row in range(5005)] + [
        vg_image(30, 2),
        vg_image(20, 2, relations=[]),
        vg_image(10, 2),
    ]
    images[0] |= {"boxes": [], "relations": []}
    images[1] |= {"relations": []}
    write_vg150(folder, images, image_folders=())
    caplog.set_level(logging.INFO)
    assert ids("vg150_val") == list(range(10_002, 15_002))
    assert ids("vg150_train") == [15_002, 15_003, 15_004]
    assert ids("vg150_detection_train") == [10_001, 15_002, 15_003, 15_004]
    assert ids("vg150_test") == ids(f"{folder / 'VG-SGG.h5'}[test]") == [30, 10]
    assert "of 5005 training images, 1 have no box and 1 more have no relation" in caplog.text


def test_a_missing_image_is_named_and_shifts_no_row(folder):
    write_vg150(folder, [vg_image(n, 2, relations=[(0, n, 1)]) for n in (5, 3, 9)])
    (folder / "VG_100K_2" / "3.jpg").unlink()
    assert [(graph.image_id, graph.predicates[0] + 1) for graph in load_dataset("vg150_test").graphs] == [
        (5, 5),
        (3, 3),
        (9, 9),
    ]
    with pytest.raises(InputError, match=r"3\.jpg: no such image"):
        load_dataset("vg150_test", with_images=True)


def test_a_wrong_recorded_size_gives_way_to_the_images(folder):
    write_vg150(folder, [vg_image(1, 2), vg_image(2, 2, recorded_size=(500, 333))])
    right, corrected = DatasetCatalog.get("vg150_test")
    assert (corrected["width"], corrected["height"], corrected["relations"]) == (64, 48, [[1, 49, 0]])
    assert corrected["annotations"][1]["bbox"] == pytest.approx(right["annotations"][1]["bbox"]) == [10, 8, 50, 38]


def test_image_records_that_do_not_line_up_with_the_rows_are_refused(folder):
    write_vg150(folder, [vg_image(1), vg_image(2)])
    write_json(folder / "image_data.json", json.loads((folder / "image_data.json").read_text())[2:])
    with pytest.raises(InputError, match="lists 1 usable images, but the HDF5 file has 2 rows"):
        load_dataset("vg150_train")


def test_the_schemata_authors_split_files_choose_the_labelled_images(folder):
    write_vg150(folder, [vg_image(n) for n in (4, 8, 6)])
    write_json(folder / "split.json", {"rel_parallel_set": [8], "rel_disjoint_set": [4, 6], "det_parallel_set": [8, 9]})
    parts = split_by_file(load_dataset("vg150_train"), folder / "split.json")
    assert [[graph.image_id for graph in part.graphs] for part in parts] == [[8], [4, 6]]
    write_json(folder / "split.json", {"rel_parallel_set": [8, 9]})
    with pytest.raises(InputError, match="1 of its 2 images, such as 9"):
        split_by_file(load_dataset("vg150_train"), folder / "split.json")
