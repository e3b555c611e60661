"""Preparing NYU Depth v2: from the authors' MATLAB files to images and COCO with relations."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from tqdm import tqdm

from ...errors import InputError
from ...files import read_text
from ...structures import support
from ..builder import Box, DatasetBuilder
from ..dataset import GraphDataset
from . import coco

# The part of each frame that has depth: rows 45 to 471 and columns 41 to 601, counted from 1.
_CROP = np.s_[44:471, 40:601]
_MIN_REGION_PIXELS = 10
_HIDDEN, _GROUND = -1, 0
_SUPPORT_TYPES = {1: support.FROM_BELOW, 2: support.FROM_BEHIND}
_CLASS_MAP_FILE = "get_object_to_structure_class_map.m"
_ASSIGNMENT = re.compile(r"^[^%\n]*?\(\s*'((?:[^'\n]|'')+)'\s*\)\s*=\s*(?:\w+\.)?(\w+)", re.MULTILINE)


def prepare(folder: Path) -> list[GraphDataset]:
    """Write `train.json`, `test.json` and `images/` beside the downloads in `folder`."""
    structure_of = _read_structure_classes(folder)
    support_rows = _read_mat(folder / "support_labels.mat", "supportLabels")
    source = _existing(folder / "nyu_depth_v2_labeled.mat")
    (folder / "images").mkdir(exist_ok=True)
    datasets = []
    with h5py.File(source) as file:
        names = ["".join(map(chr, file[reference][:].ravel())) for reference in file["names"][:].ravel()]
        classes = ["unlabelled", *(structure_of.get(name, "prop") for name in names)]
        for split in ("train", "test"):
            builder = DatasetBuilder(source, support.STRUCTURE_CLASSES, support.SUPPORT_PREDICATES)
            numbers = _read_mat(folder / "splits.mat", f"{split}Ndxs").tolist()
            for number in tqdm(numbers, desc=split, unit="image", disable=None):
                with builder.record(f"image {number}"):
                    # HDF5 shows MATLAB's axes in reverse.
                    image, labels, instances = (
                        file[key][number - 1].T[_CROP] for key in ("images", "labels", "instances")
                    )
                    path = folder / "images" / f"{number:04d}.png"
                    Image.fromarray(image).save(path, compress_level=1)
                    builder.add_image(number, str(path), image.shape[1], image.shape[0])
                    regions = [(classes[label], box) for label, box in _regions(labels, instances)]
                    _add_graph(builder, number, regions, support_rows[number - 1])
            datasets.append(builder.build())
            datasets[-1].raise_faults()
            coco.write(datasets[-1], folder / f"{split}.json")
    return datasets


def _regions(labels: np.ndarray, instances: np.ndarray) -> list[tuple[int, Box]]:
    """Each region's class number and box, in the order in which the support labels count them."""
    keys, index, sizes = np.unique(labels.astype(np.int64) << 16 | instances, return_inverse=True, return_counts=True)
    extents = ndimage.find_objects(index.reshape(labels.shape) + 1)
    return [
        (key >> 16, (columns.start, rows.start, columns.stop, rows.stop))
        for key, size, (rows, columns) in zip(keys.tolist(), sizes, extents, strict=True)
        if key and size >= _MIN_REGION_PIXELS
    ]


def _add_graph(builder: DatasetBuilder, image_id: int, regions: list[tuple[str, Box]], rows: np.ndarray) -> None:
    for number, (name, box) in enumerate(regions, start=1):
        builder.add_object(image_id, number, name, box)
    seen = set()
    for region, supporter, kind in rows.reshape(-1, 3).astype(np.int64).tolist():
        if (region, supporter) in seen:
            builder.note("further rows for one region and supporter, left out: the first one's type is what counts")
        elif supporter == _HIDDEN:
            builder.add_relation(image_id, region, support.HIDDEN, region)
        elif supporter != _GROUND:
            builder.add_relation(image_id, region, _SUPPORT_TYPES.get(kind, "supported by"), supporter)
        elif regions[region - 1][0] != support.FLOOR:
            # Evaluation gives every floor the ground, so only other regions need it said.
            builder.add_relation(image_id, region, support.GROUND, region)
        seen.add((region, supporter))


def _read_structure_classes(folder: Path) -> dict[str, str]:
    path = _existing(next(folder.rglob(_CLASS_MAP_FILE), folder / _CLASS_MAP_FILE))
    spellings = {
        spelling: name
        for number, name in enumerate(support.STRUCTURE_CLASSES, start=1)
        for spelling in (str(number), name, f"{name}s")
    }
    classes = {
        name.replace("''", "'"): spellings[value.lower()]
        for name, value in _ASSIGNMENT.findall(read_text(path))
        if value.lower() in spellings
    }
    if missing := set(support.STRUCTURE_CLASSES[:3]) - set(classes.values()):
        raise InputError(f"{path} maps no name to {min(missing)}; lines like `map('wall') = 2;` are expected")
    return classes


def _read_mat(path: Path, variable: str) -> Any:
    try:
        return loadmat(str(_existing(path)))[variable].ravel()
    except (KeyError, MatReadError, NotImplementedError) as error:
        raise InputError(f"{path}: the variable {variable} can't be read ({error})") from None


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} is missing; datasets/README.md says where to download it")
    return path
