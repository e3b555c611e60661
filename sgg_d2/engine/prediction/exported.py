"""Predicting with a file that `sgg-d2 export` wrote."""

import importlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, check_object_count
from ...structures import NamedGraph, SceneGraph, Vocabulary
from ...structures.view import View
from ...structures.vocabulary import match_names
from ..output_folder import digest_of
from .base import BasePredictor

GIVEN_INPUTS = ("given_boxes", "given_labels", "given_scores")
OUTPUTS = ("boxes", "labels", "scores", "pairs", "predicates", "relation_scores")
#: A further output of a model whose view can show several predicates of a pair.
PROBABILITIES = "probabilities"
_FACTS = ("object_classes", "predicate_classes", "aliases", "short_side", "view")


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f"ONNX files need {name}: install sgg_d2's extra, as in `pip install '.[onnx]'`") from None


class ExportedPredictor(BasePredictor):
    """What `Predictor` is for an ONNX file."""

    def __init__(self, path: str | Path, settings: Sequence[Any] = (), predicates: Sequence[str] | None = None) -> None:
        super().__init__()
        self._path = Path(path).expanduser()
        if settings or predicates is not None:
            raise InputError(f"the settings and predicates of {path} are fixed: give them to `sgg-d2 export`")
        if not self._path.is_file():
            raise InputError(f"{path}: no such file")
        runtime = import_extra("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # Errors are raised, so they need not be printed too.
        try:
            with tempfile.TemporaryDirectory() as nothing:
                # A file may name others to take tensors from. They are looked for in an empty folder.
                options.add_session_config_entry("session.model_external_initializers_file_folder_path", nothing)
                self._session = runtime.InferenceSession(self._path.read_bytes(), options, ["CPUExecutionProvider"])
            stored = self._session.get_modelmeta().custom_metadata_map
            facts = {key: json.loads(stored[key]) for key in _FACTS}
            self.vocabulary = Vocabulary(
                *(tuple(map(str, facts[f"{kind}_classes"])) for kind in ("object", "predicate"))
            )
            self.aliases = [list(map(str, group)) for group in facts["aliases"]]
            self.short_side, view = int(facts["short_side"]), facts["view"]
            lists = (tuple((str(a), str(b)) for a, b in view[key]) for key in ("together", "together_reversed"))
            self.view = View(int(view["top_k"]), float(view["threshold"]), *lists)
        except Exception as error:  # The runtime's errors have no common base.
            raise InputError(f"{path} is not a file that `sgg-d2 export` wrote: {_first_line(error)}") from None
        self.predicates = self.vocabulary.predicates
        self.needs_boxes = len(self._session.get_inputs()) > 1

    def origin(self) -> dict[str, Any]:
        return {"weights": str(self._path), "weights_sha256": digest_of(self._path)}

    def prior(self, subject: str, object: str) -> dict[str, float]:
        raise InputError(f"{self._path} holds no prior: ask the model that it was exported from")

    def predict(self, inputs: list[dict[str, Any]]) -> list[NamedGraph]:
        return list(map(self._predict_one, inputs))

    def _model_input(self, pixels: np.ndarray, where: str) -> Any:
        return np.ascontiguousarray(pixels)

    def _predict_one(self, item: dict[str, Any]) -> NamedGraph:
        image, given, vocabulary = item["image"], item["given"], self.vocabulary
        if (given is not None) != self.needs_boxes:
            raise InputError(f"{self._path} was exported {'with' if self.needs_boxes else 'without'} --given-boxes")
        # A huge image has been reduced as it was read.
        scale = np.tile([item["width"] / image.shape[1], item["height"] / image.shape[0]], 2)
        feed = {"image": image}
        if given is not None:
            check_object_count(len(given.graph.boxes), item["file_name"] or "the image")
            names = self._labels(given)
            vocabulary |= Vocabulary(tuple(filter(None, names)))
            self._report_unknown(vocabulary.objects[len(self.vocabulary.objects) :])
            values = (given.graph.boxes / scale, match_names(names, self.vocabulary.objects), given.graph.object_scores)
            feed |= dict(zip(GIVEN_INPUTS, map(np.asarray, values, ("float32", "int64", "float32")), strict=True))
        try:
            boxes, classes, scores, pairs, predicates, best, *further = self._session.run(None, feed)
            limits = (len(self.vocabulary.objects), len(boxes), len(self.predicates))
            if any((rows >= limit).any() for rows, limit in zip((classes, pairs, predicates), limits, strict=True)):
                raise ValueError("its outputs don't fit its lists of names")
        except Exception as error:
            raise InputError(
                f"{self._path} failed on {item['file_name'] or 'an image'}: {_first_line(error)}"
            ) from None
        if given is not None:
            is_named = given.graph.classes >= 0
            classes = np.where(is_named, match_names(names, vocabulary.objects), classes)
            scores = np.where(is_named, given.graph.object_scores, scores)
        graph = SceneGraph(
            **{key: item[key] for key in ("image_id", "file_name", "width", "height")},
            boxes=boxes * scale if given is None else given.graph.boxes,
            classes=classes,
            object_scores=scores,
            pairs=pairs,
            predicates=predicates,
            predicate_scores=best,
            probabilities=further[0] if further else None,
        )
        return NamedGraph(graph, vocabulary, self.view)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
