"""Building a model from a config that may be wrong."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model

from ..config import (
    FROM_DATA,
    get_vocabulary,
    keys_from_data,
    require_chosen_sizes,
    set_vocabulary,
    tunes_detector,
    uses_hub_detector,
)
from ..errors import InputError
from ..modeling import SceneGraphRCNN
from ..modeling.detr.architecture import fits_its_weights
from .checkpoint import Checkpointer, checkpoint_vocabulary, local_path, read_checkpoint
from .configuration import check_config
from .configuration.merging import merge
from .configuration.stored import UNTRUSTED
from .configuration.yaml_files import parse_settings

logger = logging.getLogger(__name__)

_LIBRARIES = {"detectron2", "fvcore", "timm"}


@contextmanager
def refusing_bad_settings() -> Iterator[None]:
    """detectron2 and timm check their arguments as they are built. Turn what they object to into one line."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, KeyError, ValueError, NotImplementedError) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if not _LIBRARIES & set(Path(frame.filename).parts[-5:]):
            raise
        reason = " ".join(str(error).strip('"').split())
        raise InputError(f"a setting doesn't fit {Path(frame.filename).stem}: {reason} ({frame.line})") from None


def completed(cfg: CfgNode) -> CfgNode:
    """A checked copy of `cfg` to work with. A model-zoo config gets the meta-architecture that runs every task."""
    cfg = cfg.clone()
    cfg.defrost()
    node = cfg.MODEL.SCENE_GRAPH
    if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        cfg.MODEL.META_ARCHITECTURE = SceneGraphRCNN.__name__
        node.KEEP_ALL_DETECTIONS = True
    check_config(cfg)
    if cfg.MODEL.DETR.WEIGHTS and uses_hub_detector(cfg) and not (cfg.MODEL.DETR.TUNE and fits_its_weights(cfg)):
        logger.warning(f"{node.DETECTOR} is used as it is, without MODEL.DETR.WEIGHTS")
        cfg.MODEL.DETR.WEIGHTS = ""
        cfg.MODEL.DETR.TUNE = node.RESCORE_DETECTIONS = False
    return cfg


def check_weights_are_trusted(cfg: CfgNode) -> None:
    if cfg.MODEL.WEIGHTS.startswith(UNTRUSTED):
        raise InputError(
            f"the stored config starts from {cfg.MODEL.WEIGHTS.removeprefix(UNTRUSTED)}, which is neither fetched nor "
            "unpickled for it: if you trust it, name it as MODEL.WEIGHTS"
        )


def build_scene_graph_model(cfg: CfgNode) -> SceneGraphRCNN:
    """detectron2's `build_model`, for a config that must describe a scene graph model."""
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in META_ARCH_REGISTRY or not issubclass(META_ARCH_REGISTRY.get(name), SceneGraphRCNN):
        raise InputError(f"the config builds a {name}, which makes no scene graphs; start from a shipped config")
    if cfg.MODEL.ROI_HEADS.NAME in ("StandardROIHeads", "CascadeROIHeads", "Res5ROIHeads"):
        raise InputError(
            f"{cfg.MODEL.ROI_HEADS.NAME} makes no relations: set MODEL.ROI_HEADS.NAME to SceneGraphROIHeads or "
            "CascadeSceneGraphROIHeads"
        )
    require_chosen_sizes(cfg)
    with refusing_bad_settings():
        return build_model(cfg)


def take_trained_vocabulary(cfg: CfgNode) -> None:
    """Set `cfg` to the classes and sizes of its MODEL.WEIGHTS, and to download nothing that they will replace."""
    check_weights_are_trusted(cfg)
    if vocabulary := checkpoint_vocabulary(cfg.MODEL.WEIGHTS) or get_vocabulary(cfg):
        set_vocabulary(cfg, vocabulary)
    if checkpoint_vocabulary(cfg.MODEL.WEIGHTS):
        cfg.MODEL.DETR.WEIGHTS = cfg.MODEL.SCENE_GRAPH.RELATION_WEIGHTS = ""
    cfg.MODEL.TIMM.PRETRAINED &= not cfg.MODEL.WEIGHTS
    cfg.MODEL.DETR.PRETRAINED &= not cfg.MODEL.WEIGHTS
    cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY = False
    filled_by_training = keys_from_data(cfg)
    if tunes_detector(cfg) and not cfg.MODEL.DETR.ARCHITECTURE:
        filled_by_training.append("MODEL.DETR.ARCHITECTURE")
    filled_by_training += ["TEST.SHOW_THRESHOLD"] * (cfg.TEST.SHOW_THRESHOLD == FROM_DATA)
    filled_by_training += [f"TEST.{key}" for key in ("TOGETHER", "TOGETHER_REVERSED") if not cfg.TEST[key]]
    filled_by_training += [f"TEST.CALIBRATION.{task}" for task, curve in cfg.TEST.CALIBRATION.items() if not curve]
    if filled_by_training and cfg.MODEL.WEIGHTS.endswith(".pth"):
        text = read_checkpoint(local_path(cfg.MODEL.WEIGHTS), mapped=True).get("config", "")
        trained = parse_settings(text, cfg.MODEL.WEIGHTS) if text else {}
        merge(cfg, {key: trained[key] for key in filled_by_training if key in trained}, cfg.MODEL.WEIGHTS)
        check_config(cfg)


def with_whole_weights(model: SceneGraphRCNN, cfg: CfgNode) -> SceneGraphRCNN:
    if cfg.MODEL.WEIGHTS:
        Checkpointer(model).load_whole(cfg.MODEL.WEIGHTS)
    return model.eval()
