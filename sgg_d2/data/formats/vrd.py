"""Visual Relationship Detection (Lu et al., 2016): relations by file name, with boxes inside them."""

from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from ..builder import DatasetBuilder, as_numbers, name_at, resolve_path
from ..dataset import GraphDataset


def recognises(path: Path, content: Any) -> bool:
    return isinstance(content, dict) and bool(content) and all(isinstance(rows, list) for rows in content.values())


def read_split(folder: Path, split: str) -> GraphDataset:
    path = folder / f"annotations_{split}.json"
    if not path.exists():
        raise InputError(
            f"{path} is missing. Download json_dataset.zip and sg_dataset.zip from "
            f"https://cs.stanford.edu/people/ranjaykrishna/vrd/ and put the four JSON files and the folders "
            f"sg_train_images and sg_test_images in {folder}, or set DETECTRON2_DATASETS to the folder above yours"
        )
    return read(path, read_json(path))


def read(path: Path, content: dict[str, Any]) -> GraphDataset:
    objects, predicates = (_read_names(path, kind) for kind in ("objects", "predicates"))
    builder = DatasetBuilder(path, objects, predicates)
    folder = path.parent / f"sg_{path.stem.removeprefix('annotations_')}_images"
    folder = folder if folder.is_dir() else path.parent
    for image_id, (file_name, relations) in enumerate(sorted(content.items())):
        builder.add_image(image_id, find_image(folder, file_name))
        for position, relation in enumerate(relations):
            with builder.record(f"{file_name}, relation {position}"):
                ends = []
                for end in (relation["subject"], relation["object"]):
                    y0, y1, x0, x1 = as_numbers(end["bbox"])
                    # There are no instance ids: one class at one place is one object.
                    key = (name_at(objects, end["category"]), (x0, y0, x1, y1))
                    if not builder.has_object(image_id, key):
                        builder.add_object(image_id, key, *key)
                    ends.append(key)
                builder.add_relation(image_id, ends[0], name_at(predicates, relation["predicate"]), ends[1])
    dataset = builder.build()
    for graph in dataset.graphs:
        # VRD's boxes were drawn on the pixels as stored; one test image has a rotation that they ignore.
        graph.ignore_exif = True
    return dataset


def _read_names(path: Path, kind: str) -> list[str]:
    names_path = path.with_name(f"{kind}.json")
    if not names_path.exists() or not isinstance(names := read_json(names_path), list):
        raise InputError(f"{path} looks like VRD's layout, which needs a list of names in {names_path}")
    return names


def find_image(folder: Path, file_name: str) -> str:
    # In the public copy, one image listed as a PNG is a JPEG on disk.
    path = Path(resolve_path(folder, file_name))
    return str(path.with_suffix(".jpg") if not path.exists() and path.with_suffix(".jpg").exists() else path)
