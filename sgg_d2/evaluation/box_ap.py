"""Average precision of the predicted boxes, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..structures import SceneGraph


def box_rows(graph: SceneGraph, image: int) -> np.ndarray:
    """(N, 8) image, class, x, y, width, height, score and crowd flag: all that AP needs of a graph."""
    count = len(graph.boxes)
    rows = np.empty((count, 8), np.float32)
    rows[:, 0], rows[:, 1] = image, graph.classes
    rows[:, 2:4], rows[:, 4:6] = graph.boxes[:, :2], graph.boxes[:, 2:] - graph.boxes[:, :2]
    rows[:, 6] = 1 if graph.object_scores is None else graph.object_scores
    rows[:, 7] = 0 if graph.crowd is None else graph.crowd
    return rows


def box_ap(truths: Sequence[SceneGraph], detections: np.ndarray) -> dict[str, float]:
    """COCO's AP and AP50 in percent, for `box_rows` whose images are positions in `truths`."""
    true_rows = np.concatenate([box_rows(graph, image) for image, graph in enumerate(truths)])
    # A class at a time, so that only its boxes are ever held as dictionaries.
    precisions = [
        _class_precision(true_rows[true_rows[:, 1] == label], detections[detections[:, 1] == label])
        for label in np.unique(true_rows[true_rows[:, 7] == 0, 1])
    ]
    by_threshold = 100 * np.mean(precisions, axis=0) if precisions else np.zeros(1)
    return {"AP": float(by_threshold.mean()), "AP50": float(by_threshold[0])}


def _class_precision(truths: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """(10,) average precision at each IoU threshold."""
    with contextlib.redirect_stdout(io.StringIO()):
        images = np.union1d(truths[:, 0], detections[:, 0]).astype(int).tolist()
        evaluation = COCOeval(_as_coco(truths, images), _as_coco(detections, images), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, 0, 0].mean(axis=1)


def _as_coco(rows: np.ndarray, images: list[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 0}],
        "annotations": [
            {
                "id": number,
                "image_id": int(image),
                "category_id": 0,
                "bbox": box,
                "area": box[2] * box[3],
                "score": score,
                "iscrowd": int(crowd),
            }
            for number, (image, _, *box, score, crowd) in enumerate(rows.tolist(), start=1)
        ],
    }
    coco.createIndex()
    return coco
