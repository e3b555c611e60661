"""COCO with `rel_categories` and `rel_annotations`: the native format."""

import difflib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import write_text
from ..builder import DatasetBuilder, as_id, from_xywh, id_order, resolve_path
from ..dataset import IMAGE_KEYS, GraphDataset, with_image_keys
from .coco_shapes import shapes_from_coco, shapes_to_coco

_KEYS = ("images", "annotations", "categories", "rel_annotations", "rel_categories")


def recognises(path: Path, content: Any) -> bool:
    return isinstance(content, dict) and any(key in content for key in _KEYS)


def read(path: Path, content: dict[str, Any]) -> GraphDataset:
    predicates = read_names(path, content, "rel_categories")
    builder, image_of = read_objects(path, content, list(predicates.values()))
    for name, relation in _records(path, content, "rel_annotations", "relation"):
        with builder.record(name):
            subject_id, object_id = as_id(relation["subject_id"]), as_id(relation["object_id"])
            image_id = as_id(relation["image_id"]) if "image_id" in relation else image_of.get(subject_id)
            if image_id is None:
                raise ValueError(f"its subject {subject_id} is not one annotation's id")
            predicate = _name(predicates, relation["predicate_id"], "rel_categories")
            builder.add_relation(image_id, subject_id, predicate, object_id)
    dataset = builder.build()
    unrotated = {as_id(image["id"]) for image in content["images"] if not dataset.faults and image.get("ignore_exif")}
    for graph in dataset.graphs:
        graph.ignore_exif = graph.image_id in unrotated
    named = (entry.get("keypoints") for entry in content["categories"] if isinstance(entry, dict))
    dataset.keypoint_names = next((tuple(map(str, names)) for names in named if names and isinstance(names, list)), ())
    return dataset


def read_objects(
    path: Path, content: dict[str, Any], predicates: list[str]
) -> tuple[DatasetBuilder, dict[int | str, int | str | None]]:
    """A builder that holds the file's images and boxes, and each annotation id's image, if it has just one."""
    categories = read_names(path, content, "categories")
    builder = DatasetBuilder(path, categories.values(), predicates)
    for name, image in _records(path, content, "images", "image"):
        with builder.record(name):
            file_name = resolve_path(path.parent, image["file_name"])
            extras = with_image_keys(image, ("id", "file_name", "width", "height", "ignore_exif"))
            builder.add_image(as_id(image["id"]), file_name, image.get("width"), image.get("height"), extras)
    image_of: dict[int | str, int | str | None] = {}
    for name, annotation in _records(path, content, "annotations", "annotation"):
        with builder.record(name):
            object_id, image_id = as_id(annotation["id"]), as_id(annotation["image_id"])
            image_of[object_id] = None if object_id in image_of else image_id
            category = _name(categories, annotation["category_id"], "categories")
            crowd = annotation.get("iscrowd") not in (None, 0, "0", "")
            builder.add_object(
                image_id, object_id, category, from_xywh(annotation["bbox"]), crowd, shapes_from_coco(annotation)
            )
    return builder, image_of


def read_names(path: Path, content: dict[str, Any], key: str) -> dict[int | str, str]:
    """Names by id, in ascending order of id. Bare strings are numbered from 1."""
    names: dict[int | str, str] = {}
    for position, (where, entry) in enumerate(_records(path, content, key, key), start=1):
        try:
            identifier, name = (position, entry) if isinstance(entry, str) else (as_id(entry["id"]), entry["name"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f'{path}: {where}: it needs an "id" and a "name"') from None
        if names.setdefault(identifier, name) != name:
            raise InputError(f"{path}: {key}: the id {identifier} is both {names[identifier]!r} and {name!r}")
    return {identifier: names[identifier] for identifier in sorted(names, key=id_order)}


def write(dataset: GraphDataset, path: Path) -> None:
    """Write `dataset`, with image paths relative to `path`."""
    content: dict[str, list[dict[str, Any]]] = {key: [] for key in _KEYS}
    for key, names in (("categories", dataset.vocabulary.objects), ("rel_categories", dataset.vocabulary.predicates)):
        content[key] = [{"id": number, "name": name} for number, name in enumerate(names, start=1)]
    for category in content["categories"] if dataset.keypoint_names else ():
        category["keypoints"] = list(dataset.keypoint_names)
    annotations, relations = content["annotations"], content["rel_annotations"]
    folder = path.parent.resolve()
    for graph in dataset.graphs:
        file_name = Path(os.path.relpath(graph.file_name, folder)).as_posix()
        image = {"id": graph.image_id, "file_name": file_name}
        image |= {"width": graph.width, "height": graph.height} if graph.width else {}
        image = image | (graph.extras or {}).get(IMAGE_KEYS, {}) | image
        content["images"].append(image | ({"ignore_exif": True} if graph.ignore_exif else {}))
        first_id = len(annotations) + 1
        for position, (x0, y0, x1, y1) in enumerate(graph.boxes.tolist()):
            annotations.append(
                {
                    "id": first_id + position,
                    "image_id": graph.image_id,
                    "category_id": int(graph.classes[position]) + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": int(graph.crowd is not None and graph.crowd[position]),
                }
                | shapes_to_coco(None if graph.object_extras is None else graph.object_extras[position])
            )
        for (subject, end), predicate in zip(graph.pairs.tolist(), graph.predicates.tolist(), strict=True):
            relations.append(
                {
                    "id": len(relations) + 1,
                    "image_id": graph.image_id,
                    "subject_id": first_id + subject,
                    "predicate_id": predicate + 1,
                    "object_id": first_id + end,
                }
            )
    write_text(path, json.dumps(content, ensure_ascii=False))


def _records(path: Path, content: dict[str, Any], key: str, kind: str) -> Iterator[tuple[str, Any]]:
    """Each record under `key`, with the name by which a fault calls it."""
    if key not in content:
        others = [other for other in content if other not in _KEYS]
        similar = difflib.get_close_matches(key, others, n=1, cutoff=0.4)
        raise InputError(f'{path}: the key "{key}" is missing' + (f'; is it "{similar[0]}"?' if similar else ""))
    if not isinstance(content[key], list):
        raise InputError(f'{path}: "{key}" must be a list')
    for position, record in enumerate(content[key]):
        has_id = isinstance(record, dict) and "id" in record
        yield f"{kind} {record['id']}" if has_id else f"{key}[{position}]", record


def _name(names: dict[int | str, str], identifier: Any, key: str) -> str:
    if (name := names.get(as_id(identifier))) is None:
        raise ValueError(f"the id {identifier} is not in {key}")
    return name
