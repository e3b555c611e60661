"""The VRD 600/200 subset, on which this project's figures are measured."""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from ...errors import InputError
from ...files import read_json
from ..images import read_image
from .vrd import find_image, read_split

SPLITS = {"train": slice(600), "test": slice(600, 800)}
_LONG_SIDE = 640


def write_subset(download: Path, output: Path) -> dict[str, int]:
    """Write the new folder `output` in VRD's own layout, and return each split's number of images."""
    if output.exists():
        raise InputError(f"{output} is there already; name a new folder")
    if (count := len(read_split(download, "test").graphs)) < SPLITS["test"].stop:
        raise InputError(f"{download} has {count} test images, and the public download has 1,000")
    annotations = read_json(download / "annotations_test.json")
    names = sorted(annotations, key=lambda name: hashlib.sha256(name.encode()).digest())
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent) as scratch:
        folder = Path(scratch, output.name)
        for split, part in SPLITS.items():
            (images := folder / f"sg_{split}_images").mkdir(parents=True)
            rows = {}
            for name in names[part]:
                path = images / Path(name).with_suffix(".jpg").name
                scale = _write_reduced(find_image(download / "sg_test_images", name), path)
                rows[path.name] = [_scaled(relation, scale) for relation in annotations[name]]
            (folder / f"annotations_{split}.json").write_text(json.dumps(rows, sort_keys=True))
        for name in ("objects.json", "predicates.json"):
            shutil.copyfile(download / name, folder / name)
        folder.rename(output)
    return {split: len(names[part]) for split, part in SPLITS.items()}


def _write_reduced(source: str, path: Path) -> float:
    image = Image.fromarray(read_image(source, ignore_exif=True))
    scale = min(_LONG_SIDE / max(image.size), 1)
    size = (round(image.width * scale), round(image.height * scale))
    image.resize(size, Image.Resampling.LANCZOS).save(path, quality=90)
    return scale


def _scaled(relation: dict[str, Any], scale: float) -> dict[str, Any]:
    return relation | {
        end: relation[end] | {"bbox": [round(value * scale) for value in relation[end]["bbox"]]}
        for end in ("subject", "object")
    }
