"""GQA's scene graphs (Hudson and Manning, 2019): objects by id, each with its outgoing relations."""

from pathlib import Path
from typing import Any

from ..builder import DatasetBuilder, as_id, from_xywh
from ..dataset import GraphDataset


def recognises(path: Path, content: Any) -> bool:
    return isinstance(content, dict) and any(
        isinstance(image, dict) and "objects" in image for image in content.values()
    )


def read(path: Path, content: dict[str, Any]) -> GraphDataset:
    builder = DatasetBuilder(path)
    for key, image in content.items():
        with builder.record(f"image {key}"):
            image_id = as_id(key)
            builder.add_image(image_id, str(path.parent / "images" / f"{key}.jpg"), image["width"], image["height"])
            for object_id, entry in image["objects"].items():
                with builder.record(f"image {key}, object {object_id}"):
                    box = from_xywh([entry[side] for side in "xywh"])
                    builder.add_object(image_id, as_id(object_id), entry["name"], box)
            for object_id, entry in image["objects"].items():
                relations = entry.get("relations", [])
                # The field table says a list, and the official example shows a dictionary.
                for relation in relations.values() if isinstance(relations, dict) else relations:
                    with builder.record(f"image {key}, a relation of object {object_id}"):
                        builder.add_relation(image_id, as_id(object_id), relation["name"], as_id(relation["object"]))
    return builder.build().with_sorted_vocabulary()
