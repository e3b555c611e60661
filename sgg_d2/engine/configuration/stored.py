"""The config of a model folder, which is data: it never chooses code to run, a place to write or a file to fetch."""

import logging
from pathlib import Path

from detectron2.config import CfgNode

from ...modeling.hub import CACHED_ONLY
from .yaml_files import Settings

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
WEIGHTS_FILE = "model_final.pth"
_GRAPH = "MODEL.SCENE_GRAPH"
_HUB_KEYS = (f"{_GRAPH}.DETECTOR", f"{_GRAPH}.SCHEMATA.TEXT_ENCODER")
#: Marks a module that only a stored config names, so that it is never imported.
UNTRUSTED = "untrusted:"

# Stock keys that 0.1.0 accepted and ignored, so that its models were trained with their defaults.
_IGNORED_IN_FORMAT_1 = (
    "MODEL.MASK_ON",
    "MODEL.KEYPOINT_ON",
    "MODEL.LOAD_PROPOSALS",
    "MODEL.RETINANET.",
    "MODEL.SEM_SEG_HEAD.",
    "MODEL.PANOPTIC_FPN.",
    "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES",
    "DATASETS.PROPOSAL_FILES_",
    "SOLVER.AVERAGE_LAST",
    "SOLVER.BIAS_LR_FACTOR",
    "SOLVER.CLIP_GRADIENTS.",
    "SOLVER.WEIGHT_DECAY_",
    "TEST.AUG.",
    "TEST.EXPECTED_RESULTS",
    "TEST.KEYPOINT_OKS_SIGMAS",
    "TEST.PRECISE_BN.",
    "VIS_PERIOD",
    "GLOBAL.",
)


def is_stored(path: Path, settings: Settings) -> bool:
    """Whether a config file is a whole dump, or a model folder's by its name and place."""
    is_dump = {"GLOBAL.HACK", "MODEL.ANCHOR_GENERATOR.ANGLES"} <= set(settings)
    return is_dump or (path.name == CONFIG_FILE and any(path.parent.glob("*.pth")))


def migrated(settings: Settings) -> Settings:
    """A dump's settings with today's keys and meanings."""
    if "SOLVER.AVERAGE_LAST" not in settings:
        return settings
    ignored: tuple[str, ...] = _IGNORED_IN_FORMAT_1
    if settings.get("MODEL.BACKBONE.NAME") == "TimmBackbone":
        ignored += ("MODEL.BACKBONE.FREEZE_AT", "MODEL.FPN.", "MODEL.RESNETS.")
    if settings.get("SOLVER.OPTIMIZER") == "AdamW":
        ignored += ("SOLVER.MOMENTUM", "SOLVER.NESTEROV")
    kept = {key: value for key, value in settings.items() if not key.startswith(ignored) or key == "MODEL.RESNETS.NORM"}
    return kept | {"SOLVER.WEIGHT_DECAY_BIAS": 0.0, f"{_GRAPH}.IMP.NORMALIZE": False}


def disarmed(settings: Settings, folder: Path) -> Settings:
    """Stored settings that mean the folder they are in now, and reach nothing else unless the user names it too."""
    weights = str(settings.get("MODEL.WEIGHTS") or "")
    settings = settings | {
        "OUTPUT_DIR": str(folder),
        "MODEL.FEATURE_CACHE.DIR": "",
        "MODEL.TIMM.PRETRAINED": bool(settings.get("MODEL.TIMM.PRETRAINED")),
        # A URL would be fetched, and a pickle runs code.
        "MODEL.WEIGHTS": weights
        if weights.endswith(".pth") and "://" not in weights
        else weights and UNTRUSTED + weights,
    }
    settings.pop("MODEL.DEVICE", None)
    for key in _HUB_KEYS:
        if isinstance(name := settings.get(key), str) and name not in ("", "rcnn", "none"):
            settings[key] = CACHED_ONLY + name
    if module := settings.get(f"{_GRAPH}.HEAD_MODULE"):
        settings[f"{_GRAPH}.HEAD_MODULE"] = f"{UNTRUSTED}{module}"
    for key in ("DATASETS.PROPOSAL_FILES_TRAIN", "DATASETS.PROPOSAL_FILES_TEST"):
        settings.pop(key, None)
    if (folder / WEIGHTS_FILE).exists():
        settings |= own_weights(folder / WEIGHTS_FILE)
    return settings


def own_weights(checkpoint: Path) -> Settings:
    """The settings that load `checkpoint` and nothing else."""
    return {
        "MODEL.WEIGHTS": str(checkpoint.resolve()),
        "MODEL.TIMM.PRETRAINED": False,
        f"{_GRAPH}.RELATION_WEIGHTS": "",
    }


def dump_config(cfg: CfgNode, *, finished: bool) -> str:
    """The text of the output folder's config. A `finished` one loads the folder's own weights."""
    cfg = cfg.clone()
    cfg.defrost()
    node = cfg.MODEL.SCENE_GRAPH
    if finished:
        cfg.MODEL.WEIGHTS = str(Path(cfg.OUTPUT_DIR, WEIGHTS_FILE).resolve())
        cfg.MODEL.TIMM.PRETRAINED, node.RELATION_WEIGHTS, node.NEW_VOCABULARY = False, "", False
    node.DETECTOR = node.DETECTOR.removeprefix(CACHED_ONLY)
    node.SCHEMATA.TEXT_ENCODER = node.SCHEMATA.TEXT_ENCODER.removeprefix(CACHED_ONLY)
    node.HEAD_MODULE = node.HEAD_MODULE.removeprefix(UNTRUSTED)
    # The machine that loads the model chooses its own device.
    del cfg.MODEL["DEVICE"]
    return cfg.dump()
