"""The wheel, and the direction of imports."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, coco_content, read_lines, write_json, write_lines


def test_the_wheel_holds_one_package_and_works_outside_the_checkout(tmp_path, train_command, scenes):
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "output", "datasets", "build", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source"], check=True)
    shutil.rmtree("source")
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == {"sgg_d2"}
    metadata = next(name for name in zipfile.ZipFile(wheel).namelist() if name.endswith("/METADATA"))
    required = [line for line in zipfile.ZipFile(wheel).read(metadata).decode().splitlines() if "Requires-Dist" in line]
    # It would be installed over a user's own build.
    assert ["extra" in line for line in required if "opencv" in line] == [True]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", "site", wheel], check=True)

    def installed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(
            [sys.executable, *map(str, arguments)], env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert str(tmp_path / "site") in installed("-c", "import sgg_d2.engine.configuration as c; print(c.STARTER_CONFIG)")
    installed("site/bin/sgg-d2", *train_command("m"))
    assert Path("m/report.html").exists()
    objects = [{"box": [1, 1, 50, 50], "label": "cup"}, {"box": [0, 40, 150, 120], "label": "table"}]
    write_lines(tmp_path / "b.jsonl", [{"file_name": "0000.png", "objects": objects}])
    installed("site/bin/sgg-d2", "predict", "--boxes", "b.jsonl", "--output", "out", scenes.with_name("0000.png"))
    assert len(read_lines("out/predictions.jsonl")[0]["relations"]) > 0


def test_imports_point_one_way():
    levels = {"cli": 4, "engine": 3, "evaluation": 2, "data": 1, "modeling": 1, "visualization": 1, "structures": 0}
    crossings = set()
    for path in (ROOT / "sgg_d2").glob("*/**/*.py"):
        parts = path.relative_to(ROOT / "sgg_d2").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                crossings.add((parts[0], node.module.split(".")[0]))
    assert ("engine", "data") in crossings
    assert [(user, used) for user, used in crossings if used in levels and levels[used] >= levels[user]] == []


@pytest.mark.parametrize("command", ["--help", "data check a.json --no-images", "evaluate --gt a.json --pred a.jsonl"])
def test_commands_that_need_no_model_import_no_pytorch(tmp_path, command):
    write_json(tmp_path / "a.json", coco_content())
    write_lines(tmp_path / "a.jsonl", [{"image_id": 1, "file_name": "a.png", "objects": [], "relations": []}])
    run = subprocess.run(
        [sys.executable, "-m", "sgg_d2", *command.split()],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        check=True,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "sgg_d2.cli" in imported
    assert not {"torch", "detectron2"} & imported


def test_importing_the_package_registers_its_models_and_data_sets():
    program = (
        "import sgg_d2; from detectron2.data import DatasetCatalog as D; from detectron2 import modeling as M;"
        "assert 'vg150_train' in D and 'SceneGraphROIHeads' in M.ROI_HEADS_REGISTRY"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
