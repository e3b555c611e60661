"""Raw Visual Genome (Krishna et al., 2017): `scene_graphs.json`, or `relationships.json` with `objects.json`."""

from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from ...structures.vocabulary import name_key
from ..builder import DatasetBuilder, as_id, from_xywh
from ..dataset import GraphDataset
from .vg150 import CORRUPT_IMAGE_IDS, image_finder


def recognises(path: Path, content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(image, dict) and "image_id" in image and ("relationships" in image or "objects" in image)
        for image in content[:100]
    )


def read(path: Path, content: list[Any]) -> GraphDataset:
    images: dict[int | str, dict[str, Any]] = {}
    builder = DatasetBuilder(path)
    for records in (content, *_companions(path, content)):
        seen = set()
        for position, record in enumerate(records):
            with builder.record(f"record {position}"):
                if (image_id := as_id(record["image_id"])) in seen:
                    raise ValueError(f"image {image_id} is listed twice")
                seen.add(image_id)
                images.setdefault(image_id, {}).update(record)

    find_image = image_finder(path.parent)
    for image_id, image in images.items():
        with builder.record(f"image {image_id}"):
            if image_id in CORRUPT_IMAGE_IDS:
                builder.note("images whose published files are corrupt, left out")
                continue
            builder.add_image(image_id, find_image(image_id))
            _add_graph(builder, image_id, image)
    return builder.build().with_sorted_vocabulary()


def _companions(path: Path, content: list[Any]) -> list[Any]:
    """The content of the file beside `path` that holds the other half of its graphs."""
    keys = {key for image in content if isinstance(image, dict) for key in image}
    if "relationships" not in keys and not path.with_name("relationships.json").exists():
        raise InputError(f"{path} lists objects only; their relations belong in relationships.json beside it")
    missing = [path.with_name(f"{key}.json") for key in ("objects", "relationships") if key not in keys]
    return [read_json(other) for other in missing if other.exists()]


def _add_graph(builder: DatasetBuilder, image_id: int | str, image: dict[str, Any]) -> None:
    aliases: dict[int | str, int | str] = {}
    nameless = set()

    def add(entry: dict[str, Any]) -> int | str:
        object_id = aliases.get(as_id(entry["object_id"]), as_id(entry["object_id"]))
        if builder.has_object(image_id, object_id) or object_id in nameless:
            return object_id
        if name := name_key(entry["name"] if "name" in entry else next(iter(entry["names"]), "")):
            builder.add_object(image_id, object_id, name, from_xywh([entry[side] for side in "xywh"]))
        else:
            nameless.add(object_id)
            builder.note("objects with no name, left out")
        return object_id

    for entry in image.get("objects", []):
        with builder.record(f"image {image_id}, object {entry.get('object_id')}"):
            add(entry)
    for entry in image.get("objects", []):
        merged = map(as_id, entry.get("merged_object_ids", []))
        aliases |= {old: as_id(entry["object_id"]) for old in merged if not builder.has_object(image_id, old)}

    for relation in image.get("relationships", []):
        with builder.record(f"image {image_id}, relationship {relation.get('relationship_id')}"):
            # An end is embedded whole, and may be absent from the object list, or is given by its id.
            ends = [
                add(relation[role]) if role in relation else as_id(relation[f"{role}_id"])
                for role in ("subject", "object")
            ]
            subject_id, object_id = (aliases.get(end, end) for end in ends)
            predicate = name_key(relation["predicate"])
            if predicate and builder.has_object(image_id, subject_id) and builder.has_object(image_id, object_id):
                builder.add_relation(image_id, subject_id, predicate, object_id)
            else:
                # The published files have these, so they can't be faults.
                builder.note("relations with no predicate or with an end that has no box and name, left out")
