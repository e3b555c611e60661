"""RelTR's layout: plain COCO files named for their splits, and one `rel.json` beside them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from ..builder import as_id, name_at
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
    # Position 0 is background, whatever it is called.
    predicates = ["__background__", *relations["rel_categories"][1:]]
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
