"""Records that a user has put in detectron2's `DatasetCatalog`."""

from typing import Any

from detectron2.structures import BoxMode

from ...errors import InputError
from ..builder import DatasetBuilder, as_id, from_xyxy, name_at
from ..dataset import GraphDataset

_IMAGE_KEYS = ("image_id", "file_name", "width", "height", "annotations", "relations", "ignore_exif")
_OBJECT_KEYS = ("bbox", "bbox_mode", "category_id", "iscrowd")


def read(name: str, records: list[dict[str, Any]], metadata: Any) -> GraphDataset:
    objects, predicates = metadata.get("thing_classes"), metadata.get("predicate_classes")
    if not (objects and predicates):
        raise InputError(f"{name}: its metadata needs thing_classes and predicate_classes")
    builder = DatasetBuilder(name, objects, predicates)
    for position, record in enumerate(records):
        with builder.record(f"record {position}"):
            image_id = as_id(record.get("image_id", position))
            builder.add_image(
                image_id,
                str(record["file_name"]),
                record.get("width"),
                record.get("height"),
                _others(record, _IMAGE_KEYS),
            )
            for index, entry in enumerate(record["annotations"]):
                box = BoxMode.convert(list(map(float, entry["bbox"])), entry["bbox_mode"], BoxMode.XYXY_ABS)
                label = name_at(objects, int(entry["category_id"]))
                builder.add_object(
                    image_id, index, label, from_xyxy(box), bool(entry.get("iscrowd")), _others(entry, _OBJECT_KEYS)
                )
            for subject, predicate, end in record["relations"]:
                builder.add_relation(image_id, int(subject), name_at(predicates, int(predicate)), int(end))
    dataset = builder.build()
    unrotated = {str(record.get("file_name")) for record in records if not dataset.faults and record.get("ignore_exif")}
    for graph in dataset.graphs:
        graph.ignore_exif = graph.file_name in unrotated
    return dataset


def _others(record: dict[str, Any], ours: tuple[str, ...]) -> dict[str, Any] | None:
    return {key: value for key, value in record.items() if key not in ours} or None
