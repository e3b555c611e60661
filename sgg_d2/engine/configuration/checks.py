"""Refusing settings that would have no effect, or that contradict each other."""

from collections.abc import Iterator

import torch
from detectron2.config import CfgNode

from ...config import rescores_detections, tunes_detector, uses_hub_detector
from ...errors import InputError
from ...modeling import RELATION_HEAD_REGISTRY
from .merging import default_config
from .ranges import check_ranges
from .stored import UNTRUSTED
from .yaml_files import flatten


def check_config(cfg: CfgNode) -> None:
    """Raise an `InputError` for the first setting that can't do what it says."""
    settings, defaults = dict(flatten(cfg)), dict(flatten(default_config()))
    check_ranges(settings, defaults)
    changed = [key for key, default in defaults.items() if _plain(settings.get(key, default)) != _plain(default)]
    for prefixes, reason in _unsupported(cfg):
        for key in changed:
            if key.startswith(prefixes) and key != "MODEL.RESNETS.NORM":
                raise InputError(f"{key} {settings[key]!r} is not supported: {reason}")
    for problem in _contradictions(cfg):
        raise InputError(problem)
    _check_device(cfg.MODEL.DEVICE)


def _plain(value: object) -> object:
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple) else value


def _unsupported(cfg: CfgNode) -> Iterator[tuple[tuple[str, ...], str]]:
    """The keys that must keep their defaults in this config, by prefix, and why."""
    model, node = cfg.MODEL, cfg.MODEL.SCENE_GRAPH
    yield ("MODEL.RETINANET.", "MODEL.SEM_SEG_HEAD.", "MODEL.PANOPTIC_FPN."), "it belongs to another meta-architecture"
    yield ("MODEL.ANCHOR_GENERATOR.ANGLES",), "relations take upright boxes"
    yield ("TEST.AUG.",), "the relations of augmented copies can't be merged"
    yield ("GLOBAL.", "VERSION"), "nothing reads it"
    if model.BACKBONE.NAME in ("TimmBackbone", ""):
        yield ("MODEL.BACKBONE.FREEZE_AT",), "a timm backbone is frozen whole, by MODEL.TIMM.FROZEN"
        yield ("MODEL.RESNETS.", "MODEL.FPN."), "it is for detectron2's own backbones, and MODEL.TIMM for timm's"
    if node.DETECTOR != "rcnn" or node.NODES == "proposals":
        shapes = ("MODEL.MASK_ON", "MODEL.KEYPOINT_ON", "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES")
        yield (shapes, "this model has no box head (SCENE_GRAPH.NODES and DETECTOR)")
    elif not (model.MASK_ON or model.KEYPOINT_ON):
        yield ("MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES",), "only masks and keypoints train on the predicted boxes"
    if node.DETECTOR != "rcnn":
        yield ("VIS_PERIOD", "MODEL.LOAD_PROPOSALS"), "this model has no proposals (SCENE_GRAPH.DETECTOR)"
    if tunes_detector(cfg):
        keys = ("MODEL.SCENE_GRAPH.RELABEL_DETECTIONS", "MODEL.SCENE_GRAPH.KEEP_ALL_DETECTIONS")
        yield keys, "it is for a box head's detections (SCENE_GRAPH.DETECTOR rcnn)"
    if node.DETECTOR == "rcnn":
        yield ("MODEL.DETR.WEIGHTS",), "they are for a Hugging Face detector (SCENE_GRAPH.DETECTOR)"
    if not model.LOAD_PROPOSALS:
        yield ("DATASETS.PROPOSAL_FILES_",), "it needs MODEL.LOAD_PROPOSALS True"
    if not model.KEYPOINT_ON:
        yield ("TEST.KEYPOINT_OKS_SIGMAS",), "it needs MODEL.KEYPOINT_ON True"
    if cfg.SOLVER.OPTIMIZER == "AdamW":
        yield ("SOLVER.NESTEROV",), "it needs SOLVER.OPTIMIZER SGD"


def _contradictions(cfg: CfgNode) -> Iterator[str]:
    model, node = cfg.MODEL, cfg.MODEL.SCENE_GRAPH
    if node.DETECTOR == "rcnn" and (model.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals") != model.LOAD_PROPOSALS:
        yield "MODEL.LOAD_PROPOSALS True and MODEL.PROPOSAL_GENERATOR.NAME PrecomputedProposals go together"
    if model.BACKBONE.NAME == "TimmBackbone" and model.RESNETS.NORM not in ("FrozenBN", "BN"):
        yield f"MODEL.RESNETS.NORM must be FrozenBN or BN for a timm backbone, not {model.RESNETS.NORM!r}"
    if node.NODES != "given" and node.DETECTOR != "rcnn":
        yield f"SCENE_GRAPH.NODES {node.NODES!r} needs SCENE_GRAPH.DETECTOR 'rcnn'"
    if uses_hub_detector(cfg) and not node.DETECTOR:
        yield "SCENE_GRAPH.DETECTOR must be 'rcnn', 'none', or a Hugging Face detector's name or folder"
    if rescores_detections(cfg) and (node.NODES == "proposals" or (uses_hub_detector(cfg) and not model.DETR.TUNE)):
        yield (
            "SCENE_GRAPH.RESCORE_DETECTIONS learns from a box head's detections or from a DETR's with "
            "MODEL.DETR.TUNE, and this model has neither: set it to False"
        )
    if cfg.DATALOADER.SAMPLER_TRAIN == "PredicateRepeatSampler" and not cfg.DATALOADER.REPEAT_THRESHOLD:
        yield "PredicateRepeatSampler needs a DATALOADER.REPEAT_THRESHOLD above 0, such as 0.1"
    if 0 in model.RPN.CONV_DIMS:
        yield "MODEL.RPN.CONV_DIMS must be above 0, or -1 for the backbone's width"
    if cfg.SOLVER.NESTEROV and not cfg.SOLVER.MOMENTUM:
        yield "SOLVER.NESTEROV needs a SOLVER.MOMENTUM above 0"
    if node.HEAD_MODULE.startswith(UNTRUSTED) and node.HEAD not in RELATION_HEAD_REGISTRY:
        yield (
            f"the model needs the head {node.HEAD} from {node.HEAD_MODULE.removeprefix(UNTRUSTED)}. A stored config "
            "runs no code: if you trust that module, name it with --head-module, or import it first"
        )


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"MODEL.DEVICE must be a device such as cpu or cuda, not {name!r}") from None
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    is_there = (
        accelerator and accelerator.type == device.type and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not is_there:
        raise InputError(f"MODEL.DEVICE is {name}, but PyTorch finds no such GPU here; set MODEL.DEVICE cpu")
