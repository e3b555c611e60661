import hashlib
import runpy
import sys
from pathlib import Path

import pytest
from helpers import write_json
from PIL import Image

from sgg_d2.data.formats.vrd import read_split

SCRIPT = str(Path(__file__).parents[1] / "datasets" / "prepare_vrd_subset.py")


def prepare(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
    runpy.run_path(SCRIPT, run_name="__main__")


def test_the_subset_is_cut_by_the_names_hashes_and_scaled_with_its_boxes(tmp_path, monkeypatch):
    download, output = tmp_path / "download", tmp_path / "subset" / "vrd"
    (download / "sg_test_images").mkdir(parents=True)
    names = sorted((f"{number}.jpg" for number in range(1000)), key=lambda n: hashlib.sha256(n.encode()).hexdigest())
    for name in names:
        Image.new("RGB", (1280, 200) if name == names[600] else (16, 16)).save(download / "sg_test_images" / name)
    ends = {"subject": {"category": 0, "bbox": [2, 8, 4, 12]}, "object": {"category": 1, "bbox": [0, 6, 0, 10]}}
    write_json(download / "annotations_test.json", {name: [{"predicate": 0, **ends}] for name in sorted(names)})
    write_json(download / "objects.json", ["cup", "table"])
    write_json(download / "predicates.json", ["on"])

    prepare(monkeypatch, download, output)

    train, test = ({Path(g.file_name).name: g for g in read_split(output, split).graphs} for split in ("train", "test"))
    assert (set(train), set(test)) == (set(names[:600]), set(names[600:800]))
    assert test[names[600]].boxes.tolist() == [[2, 1, 6, 4], [0, 0, 5, 3]]
    assert test[names[601]].boxes.tolist() == [[4, 2, 12, 8], [0, 0, 10, 6]]
    assert [Image.open(test[name].file_name).size for name in names[600:602]] == [(640, 100), (16, 16)]
    with pytest.raises(SystemExit, match="there already"):
        prepare(monkeypatch, download, output)
    with pytest.raises(SystemExit, match="200 test images"):
        prepare(monkeypatch, output, tmp_path / "again")
