"""Building a model from a config that may be wrong."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model

from ..config import get_vocabulary, set_vocabulary
from ..errors import InputError
from ..modeling import SceneGraphRCNN
from .checkpoint import Checkpointer, checkpoint_vocabulary
from .configuration import check_config
from .configuration.stored import UNTRUSTED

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
    if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        cfg.MODEL.META_ARCHITECTURE = SceneGraphRCNN.__name__
        cfg.MODEL.SCENE_GRAPH.KEEP_ALL_DETECTIONS = True
    check_config(cfg)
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
    with refusing_bad_settings():
        return build_model(cfg)


def take_trained_vocabulary(cfg: CfgNode) -> None:
    """Set `cfg` to the classes of its MODEL.WEIGHTS, and to download nothing that those weights will replace."""
    check_weights_are_trusted(cfg)
    if vocabulary := checkpoint_vocabulary(cfg.MODEL.WEIGHTS) or get_vocabulary(cfg):
        set_vocabulary(cfg, vocabulary)
    cfg.MODEL.TIMM.PRETRAINED &= not cfg.MODEL.WEIGHTS
    cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY = False


def with_whole_weights(model: SceneGraphRCNN, cfg: CfgNode) -> SceneGraphRCNN:
    if cfg.MODEL.WEIGHTS:
        Checkpointer(model).load_whole(cfg.MODEL.WEIGHTS)
    return model.eval()
