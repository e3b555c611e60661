"""The config of a model folder, which is data: it never chooses code to run, a place to write or a file to fetch."""

import re
from pathlib import Path

from detectron2.config import CfgNode

from ...modeling.hub import CACHED_ONLY
from ..checkpoint import last_checkpoint
from .yaml_files import Settings

CONFIG_FILE = "config.yaml"
WEIGHTS_FILE = "model_final.pth"
_LONGEST_TYPED = 150
_GRAPH = "MODEL.SCENE_GRAPH"
_HUB_KEYS = (f"{_GRAPH}.DETECTOR", f"{_GRAPH}.SCHEMATA.TEXT_ENCODER", f"{_GRAPH}.NAMES.TEXT_ENCODER")
#: Marks a module or weights that only a stored config names, so that they are never loaded.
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
    """Whether a config file may have come with a model: it is longer than anyone types, or stands beside weights."""
    patterns = ("*.pth", "*.pkl", "*/*.pth") if path.name == CONFIG_FILE else ("model_*.pth",)
    return len(settings) > _LONGEST_TYPED or any(any(path.parent.glob(pattern)) for pattern in patterns)


def is_a_runs_own(path: Path, settings: Settings) -> bool:
    """Whether it is the config of a training output folder."""
    return path.name == CONFIG_FILE and (len(settings) > _LONGEST_TYPED or (path.parent / WEIGHTS_FILE).exists())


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
    # Its parts were cut by rank. Today's cut would move some of its training images into its test part.
    for key in ("DATASETS.TRAIN", "DATASETS.TEST", "DATASETS.IMAGE_FREE"):
        if isinstance(names := kept.get(key), list):
            kept[key] = [re.sub(r"(%:?)]$", r"\1 by rank]", str(name)) for name in names]
    return kept | {"SOLVER.WEIGHT_DECAY_BIAS": 0.0, f"{_GRAPH}.IMP.NORMALIZE": False}


def disarmed(settings: Settings) -> Settings:
    """Stored settings that import, unpickle, fetch and cache nothing, unless the user names it too."""
    weights = str(settings.get("MODEL.WEIGHTS") or "")
    settings = settings | {"MODEL.FEATURE_CACHE.DIR": "", "MODEL.TIMM.DOWNLOAD": False}
    # A URL would be fetched, and a pickle runs code.
    if "://" in weights or weights.endswith(".pkl"):
        settings["MODEL.WEIGHTS"] = UNTRUSTED + weights
    for key in _HUB_KEYS:
        if isinstance(name := settings.get(key), str) and name not in ("", "rcnn", "none"):
            settings[key] = CACHED_ONLY + name
    if module := settings.get(f"{_GRAPH}.HEAD_MODULE"):
        settings[f"{_GRAPH}.HEAD_MODULE"] = f"{UNTRUSTED}{module}"
    for key in ("MODEL.DEVICE", "DATASETS.PROPOSAL_FILES_TRAIN", "DATASETS.PROPOSAL_FILES_TEST"):
        settings.pop(key, None)
    return settings


def weights_in(folder: Path) -> Path | None:
    """The checkpoint that a run's folder stands for: the final one, or else the best or the last."""
    if (folder / WEIGHTS_FILE).is_file():
        return folder / WEIGHTS_FILE
    best, others = folder / "model_best.pth", sorted(folder.glob("model_*.pth"))
    return best if best.is_file() else last_checkpoint(folder) or (others[0] if len(others) == 1 else None)


def own_weights(checkpoint: Path) -> Settings:
    """The settings that load `checkpoint` and nothing else."""
    return {
        "MODEL.WEIGHTS": _full_name(checkpoint),
        "MODEL.TIMM.PRETRAINED": False,
        "MODEL.DETR.PRETRAINED": False,
        "MODEL.DETR.WEIGHTS": "",
        f"{_GRAPH}.RELATION_WEIGHTS": "",
    }


def _full_name(checkpoint: Path) -> str:
    # A link is not followed: it could turn a checkpoint's name into a pickle's.
    return str(checkpoint.parent.resolve() / checkpoint.name)


def dump_config(cfg: CfgNode, *, finished: bool) -> str:
    """The text of the output folder's config. A `finished` one loads the folder's own weights."""
    cfg = cfg.clone()
    cfg.defrost()
    node = cfg.MODEL.SCENE_GRAPH
    if finished:
        cfg.MODEL.WEIGHTS = _full_name(Path(cfg.OUTPUT_DIR, WEIGHTS_FILE))
        cfg.MODEL.TIMM.PRETRAINED = cfg.MODEL.DETR.PRETRAINED = node.NEW_VOCABULARY = False
        node.RELATION_WEIGHTS = cfg.MODEL.DETR.WEIGHTS = ""
    cfg.MODEL.TIMM.DOWNLOAD = True
    node.DETECTOR = node.DETECTOR.removeprefix(CACHED_ONLY)
    for head in (node.SCHEMATA, node.NAMES):
        head.TEXT_ENCODER = head.TEXT_ENCODER.removeprefix(CACHED_ONLY)
    node.HEAD_MODULE = node.HEAD_MODULE.removeprefix(UNTRUSTED)
    # The machine that loads the model chooses its own device.
    del cfg.MODEL["DEVICE"]
    return cfg.dump()
