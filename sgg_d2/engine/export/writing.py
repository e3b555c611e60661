"""Tracing a model into an ONNX file, which is kept only if it predicts as the model does."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ...errors import InputError
from ...files import replacing
from ...modeling.meta_arch.box_sources import HubBoxes
from ..prediction.exported import GIVEN_INPUTS, OUTPUTS, PROBABILITIES, ExportedPredictor, import_extra
from ..prediction.predictor import Predictor
from .checking import EXACT, ROUNDED, Agreement, compare, example_boxes, example_images
from .operators import OPSET, further_operators
from .quantizing import quantize
from .whole_model import WholeModel


def export(
    predictor: Predictor, path: Path, *, given_boxes: bool = False, int8: bool = False, images: Sequence[Path] = ()
) -> Agreement:
    """Write `path`, and say how closely it follows PyTorch on `images`, or else on a few stock ones."""
    _require_exportable(predictor, path, given_boxes)
    onnx, _ = import_extra("onnx"), import_extra("onnxruntime")
    pictures = example_images(images)
    predictor.model.set_extra_classes((), with_detector=False)
    predictor.model.precision = "fp32"
    with replacing(path) as scratch:
        feeds = [_feed(predictor, picture, given_boxes) for picture in pictures]
        _trace(predictor, feeds[0], scratch)
        if int8:
            quantize(onnx.load(scratch, format="protobuf"), scratch, feeds)
        model = onnx.load(scratch, format="protobuf")
        onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in _metadata(predictor).items()})
        onnx.save(model, scratch, format="protobuf")
        try:
            agreement = compare(predictor, ExportedPredictor(scratch), pictures, ROUNDED if int8 else EXACT)
        except InputError as error:
            raise InputError(f"this model can't be exported: {error}") from None
        if not agreement.is_close:
            raise InputError(f"{path} is not written, since it would not predict as the model does: {agreement}")
    return agreement


def _require_exportable(predictor: Predictor, path: Path, given_boxes: bool) -> None:
    model = predictor.model
    if path.suffix.lower() != ".onnx":
        raise InputError(f"--output needs a name that ends in .onnx, not {path}")
    if path.exists():
        raise InputError(f"{path} exists already; remove it or choose another name")
    if model.device.type != "cpu" or model.precision not in ("fp32", "auto"):
        raise InputError("a model is exported with MODEL.DEVICE cpu and TEST.PRECISION fp32")
    if not given_boxes and (isinstance(model.box_source, HubBoxes) or not model.box_source.needs_only_pixels):
        raise InputError("this model holds no detector of its own, so export it with --given-boxes")
    if not model.relation_branch.head.is_traceable:
        raise InputError(f"{type(model.relation_branch.head).__name__} can't be traced, so it can't be exported")


def _feed(predictor: Predictor, image: np.ndarray, given_boxes: bool) -> dict[str, np.ndarray]:
    boxes = dict(zip(GIVEN_INPUTS, example_boxes(predictor, image, 4), strict=True)) if given_boxes else {}
    return {"image": image} | boxes


def _trace(predictor: Predictor, feed: dict[str, np.ndarray], path: Path) -> None:
    inputs = {name: torch.from_numpy(values) for name, values in feed.items()}
    axes = {name: {0: "objects"} for name in (*list(inputs)[1:], *OUTPUTS[:3])} | {"image": {0: "height", 1: "width"}}
    with warnings.catch_warnings(), further_operators(), torch.no_grad():
        # The tracer warns of every check on a size. The comparison afterwards shows whether any mattered.
        warnings.simplefilter("ignore")
        whole = WholeModel(predictor)
        outputs = [*OUTPUTS, *[PROBABILITIES] * whole.has_probabilities]
        whole(*inputs.values())  # What a model works out at first use is then a constant of the file.
        try:
            # The newer exporter can't follow `Instances`, whose length depends on the data.
            torch.onnx.export(
                whole,
                tuple(inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes | {name: {0: "relations"} for name in outputs[3:]},
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"this model can't be exported: {str(error).splitlines()[0]:.300}") from None


def _metadata(predictor: Predictor) -> dict[str, object]:
    return {
        "object_classes": predictor.vocabulary.objects,
        "predicate_classes": predictor.predicates,
        "aliases": predictor.aliases,
        "short_side": predictor.short_side,
        "view": asdict(predictor.view),
    }
