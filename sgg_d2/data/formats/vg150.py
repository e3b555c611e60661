"""VG150 (Xu et al., 2017) in its own HDF5 file, with the splits and filters of Zellers et al. (2018)."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import read_json
from ...structures import SceneGraph, Vocabulary
from ..dataset import GraphDataset

logger = logging.getLogger(__name__)

# image_data.json lists these four, whose files are corrupt; the HDF5 file has no row for them.
CORRUPT_IMAGE_IDS = (1592, 1722, 4616, 4617)
_VALIDATION_IMAGES = 5000
_TRAINING_IMAGES_WITH_RELATIONS = 62723
_IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images")
_ARRAYS = (
    "split",
    "img_to_first_box",
    "img_to_last_box",
    "img_to_first_rel",
    "img_to_last_rel",
    "boxes_1024",
    "labels",
    "relationships",
    "predicates",
)


def read_split(folder: Path, split: str) -> GraphDataset:
    """Read "train", "val", "test", or "detection_train", which adds the training images with only boxes."""
    return read(_find(folder, "VG-SGG.h5", "VG-SGG-with-attri.h5"), split)


def read(path: Path, split: str | None = None) -> GraphDataset:
    """One split of the file, or every image that has a box."""
    arrays = _read_arrays(path)
    vocabulary = _read_vocabulary(_find(path.parent, "VG-SGG-dicts.json", "VG-SGG-dicts-with-attri.json"))
    # The graphs of a file that is named alone can be counted, and trained on with no images.
    is_bare = split is None and not path.with_name("image_data.json").exists()
    images = [(row, 0, 0) for row in range(len(arrays["split"]))]
    if not is_bare:
        images = _read_image_records(_find(path.parent, "image_data.json"), len(images))
    classes, predicates = arrays["labels"].ravel() - 1, arrays["predicates"].ravel() - 1
    for kind, values, names in (
        ("labels", classes, vocabulary.objects),
        ("predicates", predicates, vocabulary.predicates),
    ):
        if len(values) and not 0 <= values.min() <= values.max() < len(names):
            raise InputError(f"{path}: its {kind} don't lie in 1..{len(names)}, the range of the dictionary file")
    centres, sizes = np.hsplit(arrays["boxes_1024"], 2)
    # Integer division undoes the writer's rounding exactly.
    corners = np.hstack([centres - sizes // 2, centres - sizes // 2 + sizes])

    dataset = GraphDataset(source=str(path), vocabulary=vocabulary, graphs=[], sizes_are_hints=True)
    if is_bare:
        dataset.notes["file with no image_data.json, so its ids are rows and its long sides 1024"].append(path.name)
    splits = _split_rows(path, arrays)
    if split is None:
        dataset.splits = {name: {images[row][0] for row in rows} for name, rows in splits.items()}
    find_image = image_finder(path.parent)
    ranges = np.column_stack([arrays[name] for name in _ARRAYS[1:5]])
    for row in np.flatnonzero(ranges[:, 0] >= 0) if split is None else splits[split]:
        image_id, width, height = images[row]
        first_box, last_box, first_relation, last_relation = ranges[row].tolist()
        objects = slice(first_box, last_box + 1)
        relations = slice(first_relation, last_relation + 1) if first_relation >= 0 else slice(0)
        pairs = arrays["relationships"][relations] - first_box
        if len(pairs) and not 0 <= pairs.min() <= pairs.max() <= last_box - first_box:
            dataset.faults.append(f"{path}: image {image_id} (row {row}): a relation names another image's box")
        dataset.graphs.append(
            SceneGraph(
                image_id=image_id,
                file_name=f"row {row} without image_data.json" if is_bare else find_image(image_id),
                width=width,
                height=height,
                boxes=corners[objects] * (max(width, height) / 1024 or 1),
                classes=classes[objects],
                pairs=pairs,
                predicates=predicates[relations],
                ignore_exif=True,
            )
        )
    return dataset


def image_finder(folder: Path) -> Callable[[int | str], str]:
    """Maps an image id to its file, whether the two archives were merged or not."""
    folders = [str(folder / name) for name in _IMAGE_FOLDERS if (folder / name).is_dir()] + [str(folder)]
    location = {file_name: place for place in reversed(folders) for file_name in os.listdir(place)}
    return lambda image_id: os.path.join(location.get(f"{image_id}.jpg", folders[0]), f"{image_id}.jpg")


def _split_rows(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    has_boxes = arrays["img_to_first_box"] >= 0
    has_relations = has_boxes & (arrays["img_to_first_rel"] >= 0)
    is_train, is_test = arrays["split"] == 0, arrays["split"] == 2
    for name, rows in (("training", is_train), ("test", is_test)):
        logger.info(
            f"{path}: of {rows.sum()} {name} images, {(rows & ~has_boxes).sum()} have no box and "
            f"{(rows & has_boxes & ~has_relations).sum()} more have no relation; they are left out"
        )
    train = np.flatnonzero(is_train & has_relations)
    count = _VALIDATION_IMAGES
    if len(train) <= count:
        # A file too small for the standard split gives validation the standard share.
        count = len(train) * count // _TRAINING_IMAGES_WITH_RELATIONS
    logger.info(f"{path}: the first {count} training images that remain are the validation split")
    return {
        "val": train[:count],
        "train": train[count:],
        "test": np.flatnonzero(is_test & has_relations),
        "detection_train": np.setdiff1d(np.flatnonzero(is_train & has_boxes), train[:count]),
    }


def _find(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).exists():
            return folder / name
    raise InputError(
        f"{folder / names[0]} is missing. VG150 needs VG-SGG.h5 and VG-SGG-dicts.json (download them through "
        "https://github.com/danfeiX/scene-graph-TF-release), and image_data.json with the image folders VG_100K "
        f"and VG_100K_2 (https://homes.cs.washington.edu/~ranjay/visualgenome/api.html). Put them in {folder}, "
        "or set DETECTRON2_DATASETS to the folder above yours"
    )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    import h5py

    try:
        with h5py.File(path) as file:
            return {name: file[name][:].astype(np.int64) for name in _ARRAYS}
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole VG-SGG file: {error}") from None


def _read_vocabulary(path: Path) -> Vocabulary:
    content = read_json(path)
    try:
        tables = content["idx_to_label"], content["idx_to_predicate"]
        objects, predicates = (tuple(table[str(n)] for n in range(1, max(map(int, table)) + 1)) for table in tables)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not VG150's dictionary file: {error} is missing") from None
    return Vocabulary(objects, predicates)


def _read_image_records(path: Path, rows: int) -> list[tuple[Any, int, int]]:
    """The id, width and height for each HDF5 row. A missing image file never shifts them."""
    content = read_json(path)
    try:
        records = [(int(image["image_id"]), int(image["width"]), int(image["height"])) for image in content]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: each record needs an image_id, a width and a height ({error})") from None
    if len(records) != rows:
        records = [record for record in records if record[0] not in CORRUPT_IMAGE_IDS]
    if len(records) != rows:
        raise InputError(f"{path} lists {len(records)} usable images, but the HDF5 file has {rows} rows")
    return records
