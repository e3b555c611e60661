#!/usr/bin/env python
"""Count the shown triplets that join two boxes on one object, or that clash with a better one.

The annotations, not the model's own rules, say which boxes are one object.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2 import SceneGraph
from sgg_d2.data import load_dataset
from sgg_d2.structures.boxes import box_iou

_SAME_IOU = 0.5


def count_faults(record: dict[str, Any], truth: SceneGraph) -> Counter[str]:
    """A box stands for the true one that it overlaps most. A clash is any second fact on the same two objects."""
    boxes = np.array([found["box"] for found in record["objects"]]).reshape(-1, 4)
    labels = [found["label"] for found in record["objects"]]
    overlaps, with_truth = box_iou(boxes, boxes), np.pad(box_iou(boxes, truth.boxes), ((0, 0), (0, 1)))
    # A coat often overlaps its wearer's true box, so two boxes are one object only under one label.
    places = np.where(with_truth.max(axis=1) >= _SAME_IOU, with_truth.argmax(axis=1), -1 - np.arange(len(boxes)))
    objects = list(zip(places.tolist(), labels, strict=True))
    counts, stated = Counter[str](), set()
    for relation in (relation for relation in record["relations"] if relation["shown"]):
        subject, end = relation["subject"], relation["object"]
        ends = frozenset((objects[subject], objects[end]))
        counts["shown"] += 1
        if len(ends) == 1 or (labels[subject] == labels[end] and overlaps[subject, end] >= _SAME_IOU):
            counts["joining duplicates"] += 1
        elif ends in stated:
            counts["clashing"] += 1
        stated.add(ends)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("predictions", type=Path, help="a predictions.jsonl for its images")
    arguments = parser.parse_args()
    truths = {Path(graph.file_name).name: graph for graph in load_dataset(arguments.dataset).graphs}
    records = map(json.loads, arguments.predictions.read_text(encoding="utf-8").splitlines())
    total = sum((count_faults(record, truths[Path(record["file_name"]).name]) for record in records), Counter[str]())
    for name in ("shown", "joining duplicates", "clashing"):
        print(f"{name}: {total[name]} ({total[name] / max(total['shown'], 1):.1%})")
