"""RelTR's layout: plain COCO files named for their splits, and one `rel.json` beside them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from ..builder import BACKGROUND, as_id, name_at
from ..dataset import GraphDataset
from . import coco


def recognises(path: Path, content: Any) -> bool:
    return (
        isinstance(content, dict)
        and "rel_annotations" not in content
        and path.with_name("rel.json").exists()
        and ("annotations" in content or path.name == "rel.json")
    )


def read(path: Path, content: dict[str, Any]) -> GraphDataset:
    if path.name == "rel.json":
        raise InputError(f"{path} holds every split's relations; name train.json, val.json or test.json beside it")
    relations_path = path.with_name("rel.json")
    relations = read_json(relations_path)
    for key, kind in ((path.stem, dict), ("rel_categories", list)):
        if not isinstance(relations, dict) or not isinstance(relations.get(key), kind):
            raise InputError(f'{relations_path}: the key "{key}" is missing')
    predicates = list(relations["rel_categories"])
    if predicates and _starts_with_background(relations, content):
        predicates[0] = BACKGROUND
    builder, _ = coco.read_objects(path, content, predicates)

    # Relations count an image's annotations in file order.
    object_ids = defaultdict(list)
    for annotation in content["annotations"]:
        with builder.record("annotations"):
            object_ids[as_id(annotation["image_id"])].append(as_id(annotation["id"]))
    for image, rows in relations[path.stem].items():
        ids = dict(enumerate(object_ids[as_id(image)]))
        for row in rows:
            with builder.record(f"rel.json, image {image}, relation {row}"):
                subject, end, predicate = row
                subject_id, object_id = (
                    ids.get(int(position), f"at position {position}") for position in (subject, end)
                )
                builder.add_relation(as_id(image), subject_id, name_at(predicates, predicate), object_id)
    return builder.build()


def _starts_with_background(relations: dict[str, Any], content: dict[str, Any]) -> bool:
    """Visual Genome's files number both kinds of class from 1. Open Images' have no background, and begin at 0."""
    splits = (split for split in relations.values() if isinstance(split, dict))
    if any(row[2:] == [0] for split in splits for rows in split.values() for row in rows if isinstance(row, list)):
        return False
    has_class_0 = any(isinstance(entry, dict) and entry.get("id") == 0 for entry in content.get("categories", ()))
    return not has_class_0 or "background" in str(relations["rel_categories"][0]).lower()
