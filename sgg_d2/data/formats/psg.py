"""The boxes and relations of the Panoptic Scene Graph data set (Yang et al., 2022). Masks are not read."""

from pathlib import Path
from typing import Any

from ..builder import DatasetBuilder, as_id, from_xyxy, name_at, resolve_path
from ..dataset import GraphDataset


def recognises(path: Path, content: Any) -> bool:
    keys = ("data", "thing_classes", "stuff_classes", "predicate_classes")
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)


def read(path: Path, content: dict[str, Any]) -> GraphDataset:
    objects, predicates = content["thing_classes"] + content["stuff_classes"], content["predicate_classes"]
    builder = DatasetBuilder(path, objects, predicates)
    test_ids = set(map(as_id, content.get("test_image_ids", ())))
    for position, image in enumerate(content["data"]):
        with builder.record(f"data[{position}]"):
            image_id = as_id(image["image_id"])
            builder.add_image(image_id, resolve_path(path.parent, image["file_name"]), image["width"], image["height"])
            segments = image.get("segments_info") or [{}] * len(image["annotations"])
            for index, (annotation, segment) in enumerate(zip(image["annotations"], segments, strict=True)):
                with builder.record(f"image {image_id}, annotation {index}"):
                    name, box = name_at(objects, annotation["category_id"]), from_xyxy(annotation["bbox"])
                    builder.add_object(image_id, index, name, box, bool(segment.get("iscrowd")))
            rows = image["relations"]
            if image_id in test_ids and len(distinct := list(dict.fromkeys(map(tuple, rows)))) < len(rows):
                builder.note("test images with a repeated triplet, which counts once, as in OpenPSG")
                rows = list(map(list, distinct))
            for row in rows:
                with builder.record(f"image {image_id}, relation {row}"):
                    subject, end, predicate = row
                    builder.add_relation(image_id, as_id(subject), name_at(predicates, predicate), as_id(end))
    dataset = builder.build()
    image_ids = {graph.image_id for graph in dataset.graphs}
    dataset.splits = {"train": image_ids - test_ids, "test": image_ids & test_ids}
    return dataset
