"""Other detectors' boxes: COCO's results and YOLO's text files. Neither holds its classes' names."""

import logging
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from ...data.builder import as_id, from_xywh
from ...data.formats.coco import read_names
from ...data.predictions import Record
from ...errors import InputError
from ...files import read_json, read_lines, read_text

logger = logging.getLogger(__name__)

_USUAL_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")


class BoxNames:
    """Class names by number, and file names by image id if `path` is a COCO file. With no file, a usual one is sought.

    Args:
        near: the folder of the boxes.
    """

    def __init__(self, path: Path | None, near: Path) -> None:
        folders = [near, *near.absolute().parents[:2]]
        usual = (folder / name for folder in folders for name in _USUAL_NAME_FILES if (folder / name).is_file())
        self.path, self._has_warned = path or next(usual, None), False
        self.files: dict[int | str, str] = {}
        try:
            self._classes = self._read(self.path) if self.path else {}
        except (KeyError, TypeError, AttributeError, yaml.YAMLError):
            raise InputError(
                f'{self.path} is no COCO file, YAML file with "names", or list of one name a line'
            ) from None

    def __call__(self, number: Any) -> str | None:
        if self.path is None:
            if not self._has_warned:
                logger.warning(
                    "The boxes' classes are numbers, so the model labels them itself. To keep them, pass --names"
                )
            self._has_warned = True
            return None
        if as_id(number) not in self._classes:
            raise ValueError(f"the class {number} is not among the {len(self._classes)} of {self.path}")
        return self._classes[as_id(number)]

    def _read(self, path: Path) -> dict[int | str, str]:
        if path.suffix.lower() == ".json":
            content = read_json(path)
            self.files = {as_id(image["id"]): image["file_name"] for image in content.get("images", ())}
            return read_names(path, content, "categories")
        if path.suffix.lower() not in (".yaml", ".yml"):
            return dict(enumerate(line.strip() for _, line in read_lines(path)))
        # This loader leaves "on" and "no" as text.
        names = yaml.load(read_text(path), yaml.BaseLoader)["names"]
        return dict(enumerate(names)) if isinstance(names, list) else {as_id(key): name for key, name in names.items()}


def is_coco(record: Any) -> bool:
    return isinstance(record, dict) and "objects" not in record and ("bbox" in record or "annotations" in record)


def coco_records(path: Path, entries: list[tuple[str, Any]], names: Path | None, inputs: list[Path]) -> list[Record]:
    """For a list of results, or one whole annotation file. An id that names no file must be an input's name."""
    if "annotations" in entries[0][1]:
        entries, names = (
            [(f"{path}, annotation {n}", row) for n, row in enumerate(entries[0][1]["annotations"], 1)],
            names or path,
        )
    known, objects, by_stem = BoxNames(names, path.parent), defaultdict(list), defaultdict(list)
    for file in inputs:
        by_stem[as_id(file.stem)].append(file.name)
    for where, entry in entries:
        try:
            image_id = as_id(entry["image_id"])
            label = entry.get("category_name") or known(entry["category_id"])
            file_name = entry.get("file_name") or (
                known.files.get(image_id) if known.files else next(iter(by_stem[image_id]), None)
            )
            found = {"box": from_xywh(entry["bbox"]), "label": label, "score": entry.get("score", 1.0)}
        except KeyError as error:
            raise InputError(f"{where}: the key {error} is missing") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{where}: {error}") from None
        if file_name:
            objects[image_id, file_name].append(found)
    if not {PureWindowsPath(name).name for _, name in objects} & {file.name for file in inputs}:
        raise InputError(f"{path} has boxes for none of the images; if its ids are a COCO file's, pass that as --names")
    return [{"image_id": image_id, "file_name": name, "objects": rows} for (image_id, name), rows in objects.items()]


def yolo_files(path: Path) -> list[Path]:
    files = sorted(path.rglob("[!.]*.txt")) if path.is_dir() else [path]
    return [file for file in files if file.name not in _USUAL_NAME_FILES]


def yolo_record(path: Path, names: BoxNames, size: tuple[int, int]) -> Record:
    """Each line is a class, then a centre and a size or a polygon, in shares of the image, then perhaps a score."""
    objects = []
    for number, line in read_lines(path):
        try:
            label, *words = line.split()
            values = np.array(words, float)
            if len(values) < 4 or not ((values > -0.5) & (values < 1.5)).all():
                raise ValueError("a line is a class, a centre and a size in 0..1, and perhaps a score")
            points = values[: len(values) // 2 * 2].reshape(-1, 2) * size
            if len(points) == 2:
                points = points[0] + points[1] / 2 * [[-1], [1]]
            box = [*points.min(axis=0), *points.max(axis=0)]
            objects.append({"box": box, "label": names(float(label)), "score": values[-1] if len(values) % 2 else 1.0})
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return {"objects": objects}
