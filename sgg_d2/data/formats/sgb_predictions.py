"""The `custom_prediction.json` that Scene-Graph-Benchmark writes for a folder of images."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import read_json, read_json_items

FILE_NAME = "custom_prediction.json"
# The unconstrained metrics read 100 triplets, and per-predicate recall five predicates a pair.
_BEST_TRIPLETS, _BEST_PER_PAIR = 100, 5
_RELATION_KEYS = ("rel_pairs", "rel_all_scores", "bbox_scores")


def resized_size(width: int, height: int, short_side: int, long_limit: int) -> tuple[int, int]:
    """The width and height that Scene-Graph-Benchmark gives an image, with its own rounding."""
    short, long = sorted((width, height))
    if long / short * short_side > long_limit:
        short_side = round(long_limit * short / long)
    long_side = int(short_side * long / short)
    return (short_side, long_side) if width < height else (long_side, short_side)


def read_records(
    path: Path, size_of: Callable[[str], tuple[int, int] | None], resize: tuple[int, int]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Records in our own layout. `size_of` gives a file's original size, or None for an unknown image.

    The file's boxes are in the resized frame and it stores no size, so `resize` must be the MIN_SIZE_TEST
    and MAX_SIZE_TEST of the run that wrote it.
    """
    info = read_json(path.with_name("custom_data_info.json"))
    for key, entry in read_json_items(path):
        where = f"{path}, image {key}"
        try:
            file_name = info["idx_to_files"][int(key)]
            if (size := size_of(file_name)) is None:
                yield where, {"file_name": file_name, "objects": [], "relations": []}
                continue
            boxes = _original_boxes(np.array(entry["bbox"], dtype=np.float64).reshape(-1, 4), size, resize)
            objects = [
                {"box": box, "label": info["ind_to_classes"][label], "score": score}
                for box, label, score in zip(boxes.tolist(), entry["bbox_labels"], entry["bbox_scores"], strict=True)
            ]
            pairs, probabilities, scores = (np.array(entry[key]) for key in _RELATION_KEYS)
            relations = best_relations(pairs, probabilities, scores, info["ind_to_predicates"])
        except KeyError as error:
            raise InputError(f"{where}: the key {error} is missing") from None
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"{where}: {error}") from None
        yield where, {"file_name": file_name, "objects": objects, "relations": relations}


def _original_boxes(boxes: np.ndarray, size: tuple[int, int], resize: tuple[int, int]) -> np.ndarray:
    frame = np.array(resized_size(*size, *resize))
    if (boxes[:, 2:] > frame + 1).any():
        raise ValueError(
            f"its boxes don't fit the {frame[0]}×{frame[1]} frame that --resized {resize[0]} {resize[1]} implies; "
            "pass the MIN_SIZE_TEST and MAX_SIZE_TEST of the run that wrote them"
        )
    return boxes * np.tile(size / frame, 2)


def best_relations(
    pairs: np.ndarray, probabilities: np.ndarray, object_scores: np.ndarray, names: list[str]
) -> list[dict[str, Any]]:
    """What the metrics read of (E, 2) `pairs`. Their (E, 1 + P) `probabilities` and `names` have background first."""
    if not len(pairs):
        return []
    probabilities = probabilities[:, 1:]
    scores = probabilities * object_scores[pairs].prod(axis=1, keepdims=True)
    kept = scores >= np.sort(scores, axis=None)[-_BEST_TRIPLETS:][0]
    kept |= probabilities >= np.sort(probabilities, axis=1)[:, -_BEST_PER_PAIR:][:, :1]
    return [
        {
            "subject": pairs[row, 0],
            "predicate": names[column + 1],
            "object": pairs[row, 1],
            "score": probabilities[row, column],
        }
        for row, column in np.argwhere(kept).tolist()
    ]
