"""Scene-Graph-Benchmark's PyTorch files, read without running anything in them."""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ...files import read_json
from ..dataset import GraphDataset
from .sgb_predictions import best_relations

_BOX_LIST = "maskrcnn_benchmark.structures.bounding_box.BoxList"


class _Fields:
    """Takes a `BoxList`'s attributes, and has none of its code."""


def load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with torch.serialization.safe_globals([(_Fields, _BOX_LIST)]):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not loaded: it is damaged, or holds more than tensors, boxes and plain values")
    return content


def read_test_output(path: Path, dataset: GraphDataset) -> Iterator[tuple[str, dict[str, Any]]]:
    """An eval_results.pytorch as records. Its classes are numbered as `dataset`'s, which its own truth confirms.

    The visual_info.json beside it names the images. Without one, they must be `dataset`'s, in that order.
    """
    content, names, info = load(path), dataset.vocabulary, path.with_name("visual_info.json")
    by_name = {Path(graph.file_name).name: graph for graph in dataset.graphs}
    where = str(path)
    try:
        files = (
            [entry["img_file"] for entry in read_json(info)]
            if info.is_file()
            else [graph.file_name for graph in dataset.graphs]
        )
        if len(files) != len(content["predictions"]):
            raise ValueError(
                f"it has {len(content['predictions'])} images, not {len(files)}; it needs its own {info.name}"
            )
        for file, truth, prediction in zip(files, content["groundtruths"], content["predictions"], strict=True):
            where, fields = f"{path}, {Path(file).name}", prediction.extra_fields
            if (ours := by_name.get(Path(file).name)) is not None:
                classes, rows = (truth.extra_fields[key].numpy() - 1 for key in ("labels", "relation_tuple"))
                if not (
                    np.isin(classes, ours.classes).all() and np.isin(rows.reshape(-1, 3)[:, 2], ours.predicates).all()
                ):
                    raise ValueError(f"its truth is not that of {dataset.source}, or numbers the classes otherwise")
            scores, labels = fields["pred_scores"].float().numpy(), fields["pred_labels"].tolist()
            objects = [
                {"box": box, "label": ("", *names.objects)[label] or "background", "score": score}
                for box, label, score in zip(prediction.bbox.tolist(), labels, scores.tolist(), strict=True)
            ]
            pairs, probabilities = fields["rel_pair_idxs"].numpy(), fields["pred_rel_scores"].float().numpy()
            relations = best_relations(pairs, probabilities, scores, ["", *names.predicates])
            size = dict(zip(("width", "height"), prediction.size, strict=True))
            yield where, {"file_name": file, "objects": objects, "relations": relations} | size
    except KeyError as error:
        raise InputError(f"{where}: the key {error} is missing") from None
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{where}: {error}") from None
