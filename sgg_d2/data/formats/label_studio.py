"""Label Studio's JSON: its export of annotated tasks, and tasks with predictions for it to import."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

import numpy as np

from ...errors import InputError
from ...files import write_text
from ...structures import SceneGraph, Vocabulary
from ..builder import Box, DatasetBuilder, as_id, as_numbers, resolve_path
from ..dataset import GraphDataset, with_image_keys
from ..images import IMAGE_SUFFIXES

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "labels")


def recognises(path: Path, content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and (isinstance(first.get("data"), dict) or "annotation_id" in first)


def read(path: Path, content: list[Any]) -> GraphDataset:
    if "data" not in content[0]:
        raise InputError(f"{path} is Label Studio's JSON-MIN, which leaves the relations out; export it as JSON")
    builder, is_annotated = DatasetBuilder(path), False
    for position, task in enumerate(content, start=1):
        task_id = task.get("id", position) if isinstance(task, dict) else position
        with builder.record(f"task {task_id}"):
            done = [entry for entry in task.get("annotations") or () if not entry.get("was_cancelled")]
            if not done:
                builder.note("tasks that are skipped or not yet annotated, which are left out")
                continue
            if len(done) > 1:
                builder.note("tasks with several annotations, of which the ground truth or else the latest is used")
            is_annotated = True
            _read_task(builder, path.parent, as_id(task_id), task["data"], max(done, key=_precedence)["result"])
    dataset = builder.build().with_sorted_vocabulary()
    if not is_annotated and len(dataset.faults) == 1:
        raise InputError(f"{path} has no annotated task. Predictions count once they are submitted in Label Studio")
    return dataset


def _precedence(annotation: dict[str, Any]) -> tuple[bool, str, int]:
    changed = annotation.get("updated_at") or annotation.get("created_at") or ""
    return bool(annotation.get("ground_truth")), changed, int(annotation.get("id") or 0)


def _read_task(builder: DatasetBuilder, folder: Path, task: int | str, data: Any, results: list[Any]) -> None:
    # A region drawn with Rectangle and named with Labels has an entry for each, under one id.
    regions: dict[Any, dict[str, Any]] = defaultdict(dict)
    size = (0, 0)
    for entry in results:
        if entry["type"] != "relation" and "original_width" in entry:
            regions[as_id(entry["id"])] |= entry["value"]
            size = (entry["original_width"], entry["original_height"])
    builder.add_image(task, _image_path(folder, data), *size, with_image_keys(data, ("image", "file_name")))
    for region_id, value in regions.items():
        with builder.record(f"task {task}, region {region_id}"):
            if "height" not in value and "points" not in value:
                builder.note("regions that are neither rectangles nor polygons, which are left out")
                continue
            if len(names := [name for key in _LABEL_KEYS for name in value.get(key) or ()]) != 1:
                raise ValueError(f"it has {len(names)} labels, and needs one")
            builder.add_object(task, region_id, names[0], _box(value, np.array(size, float)))
    for entry in (entry for entry in results if entry["type"] == "relation"):
        with builder.record(f"task {task}, relation from {entry.get('from_id')} to {entry.get('to_id')}"):
            forward = (as_id(entry["from_id"]), as_id(entry["to_id"]))
            ways = {"right": [forward], "left": [forward[::-1]], "bi": [forward, forward[::-1]]}
            if (direction := entry.get("direction") or "right") not in ways:
                raise ValueError(f"its direction {direction!r} is not right, left or bi")
            if not (labels := entry.get("labels") or []):
                builder.note("relations with no label, which are left out")
            for predicate in [labels] if isinstance(labels, str) else labels:
                for subject, end in ways[direction]:
                    builder.add_relation(task, subject, predicate, end)


def _box(value: dict[str, Any], size: np.ndarray) -> Box:
    """The upright box around a region given in percent. A rectangle turns clockwise about its first corner."""
    if "points" in value:
        points = np.array([as_numbers(point, 2) for point in value["points"]]) * size / 100
    else:
        origin, extent = (
            np.reshape(as_numbers([value[key] for key in ("x", "y", "width", "height")]), (2, 2)) * size / 100
        )
        angle = math.radians(float(value.get("rotation") or 0))
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * extent
        points = origin + corners @ [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    x0, y0, x1, y1 = np.concatenate([points.min(axis=0), points.max(axis=0)]).round(6).tolist()
    return x0, y0, x1, y1


def _image_path(folder: Path, data: dict[str, Any]) -> str:
    """Where a task's image may be on this machine. No address is ever fetched."""
    if isinstance(own := data.get("file_name"), str) and os.path.isfile(own := resolve_path(folder, own)):
        return own
    for key, text in sorted(data.items(), key=lambda entry: entry[0] != "image"):
        if isinstance(text, str):
            address = urlsplit(text)
            local = parse_qs(address.query).get("d")
            name = "/" + local[0].lstrip("/") if local else unquote(address.path)
            if key == "image" or Path(name).suffix.lower() in IMAGE_SUFFIXES:
                return resolve_path(folder, name)
    raise ValueError('its "data" names no image')


def write(dataset: GraphDataset, path: Path, certainties: Sequence[float] | None = None) -> Path:
    """Write tasks that hold the graphs as predictions, and the labelling config. Returns the images' common folder."""
    files = [Path(os.path.abspath(graph.file_name)) for graph in dataset.graphs]
    # Label Studio serves only the folders inside its document root.
    root, tasks = Path(os.path.commonpath([file.parent.parent for file in files])), []
    for position, (graph, file) in enumerate(zip(dataset.graphs, files, strict=True)):
        if not graph.width:
            raise InputError(f"the size of {graph.file_name} is not known; name its folder with --image-root")
        data = {
            "image": f"/data/local-files/?d={quote(os.fsencode(file.relative_to(root).as_posix()))}",
            "file_name": str(file),
        }
        prediction = {"model_version": "sgg_d2", "result": _results(graph, dataset.vocabulary)}
        tasks.append(
            {"data": data, "predictions": [prediction | ({"score": certainties[position]} if certainties else {})]}
        )
    write_text(path, json.dumps(tasks, ensure_ascii=False))
    write_text(path.with_suffix(".xml"), _labelling_config(dataset.vocabulary))
    return root


def _results(graph: SceneGraph, vocabulary: Vocabulary) -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    percent = (100 * graph.boxes / np.tile([graph.width, graph.height], 2)).clip(0, 100)
    for position, (x0, y0, x1, y1) in enumerate(percent.tolist()):
        name = vocabulary.objects[graph.classes[position]]
        value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0, "rectanglelabels": [name]}
        frame = {"original_width": graph.width, "original_height": graph.height, "image_rotation": 0}
        tags = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        results.append({"id": f"o{position}", "value": value} | tags | frame)
    # It keeps one arrow from one region to another, with any number of labels.
    labels = defaultdict(list)
    for (subject, end), predicate in zip(graph.pairs.tolist(), graph.predicates.tolist(), strict=True):
        labels[f"o{subject}", f"o{end}"].append(vocabulary.predicates[predicate])
    return results + [
        {"type": "relation", "from_id": subject, "to_id": end, "direction": "right", "labels": names}
        for (subject, end), names in labels.items()
    ]


def _labelling_config(vocabulary: Vocabulary) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    objects = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="false")
    predicates = ElementTree.SubElement(view, "Relations", choice="multiple")
    for parent, tag, names in ((objects, "Label", vocabulary.objects), (predicates, "Relation", vocabulary.predicates)):
        parent.extend(ElementTree.Element(tag, value=name) for name in names)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
