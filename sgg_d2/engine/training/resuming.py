"""Whether a run may start in a folder, or continue the one that is there. Nothing is changed before it is decided."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ...errors import InputError
from ...files import read_text
from ..checkpoint import LAST_CHECKPOINT, last_checkpoint
from ..configuration.merging import NEWER_DETECTRON2_DEFAULTS, default_config
from ..configuration.stored import CONFIG_FILE, WEIGHTS_FILE, dump_config, migrated
from ..configuration.yaml_files import parse_settings
from ..evaluation.results import claim_result_files
from ..output_folder import OutputFolder
from .hooks import RECENT

# What a resumed run may change: how long it is, where it runs, what it began from, and what it is scored on.
_FREE_KEYS = (
    "CUDNN_BENCHMARK",
    "DATALOADER.NUM_WORKERS",
    "DATASETS.IMAGE_ROOT",
    "DATASETS.PROPOSAL_FILES_",
    "DATASETS.TEST",
    "MODEL.DETR.PRETRAINED",
    "MODEL.DETR.WEIGHTS",
    "MODEL.DEVICE",
    "MODEL.FEATURE_CACHE.",
    "MODEL.SCENE_GRAPH.HEAD_MODULE",
    "MODEL.SCENE_GRAPH.NEW_VOCABULARY",
    "MODEL.SCENE_GRAPH.PAIR_PROPOSAL.",
    "MODEL.SCENE_GRAPH.RELATION_WEIGHTS",
    "MODEL.SCENE_GRAPH.WEIGHTS_CLASSES",
    "MODEL.TIMM.PRETRAINED",
    "MODEL.WEIGHTS",
    "OUTPUT_DIR",
    "SOLVER.AMP.",
    "SOLVER.CHECKPOINT_",
    "SOLVER.EPOCHS",
    "SOLVER.MAX_ITER",
    "SOLVER.MIN_ITER",
    "TEST.CALIBRATION.",
    "TEST.EACH_STEP",
    "TEST.EVAL_PERIOD",
    "TEST.EXPECTED_RESULTS",
    "TEST.FILTER_REPEATS",
    "TEST.MEAN_OVER_VOCABULARY",
    "TEST.PREDICATES",
    "TEST.SHOW_",
    "TEST.TASKS",
    "TEST.TOGETHER",
    "VIS_PERIOD",
)
_DATA_KEYS = ("DATASETS.TRAIN", "DATASETS.IMAGE_FREE", "DATASETS.LOW_LABEL.SPLIT_FILE")
# Its weights decide the first, and it stored the others cut to its length. Its data are known only by their names.
_FREE_IN_FORMAT_1 = ("MODEL.SCENE_GRAPH.IMP.NORMALIZE", "SOLVER.WARMUP_ITERS", "SOLVER.STEPS")
_RUN_FILES = (CONFIG_FILE, "metrics.json")


def checkpoint_to_resume(folder: str, *, resume: bool) -> Path | None:
    """The checkpoint to continue from, or None for a new run. A new run may not replace a model."""
    last = last_checkpoint(folder)
    if last and not resume:
        raise InputError(f"{folder} already holds a model. Pass --resume to continue it, or set another OUTPUT_DIR")
    if not last and Path(folder, WEIGHTS_FILE).exists():
        # A kill between saving the final model and naming it as the last.
        if resume and Path(folder, ".sgg_d2").is_dir() and Path(folder, "metrics.json").exists():
            return Path(folder, WEIGHTS_FILE)
        raise InputError(f"{folder} already holds a model, and no run to resume. Set another OUTPUT_DIR")
    return last


def require_on_every_rank(last: Path | None, folder: str) -> None:
    names = comm.all_gather(last and last.name)
    if len(set(names)) > 1:
        rank = next(rank for rank, name in enumerate(names) if name != names[0])
        raise InputError(
            f"rank 0 would resume from {names[0] or 'nothing'} and rank {rank} from {names[rank] or 'nothing'}: "
            f"every machine needs the same {folder}"
        )


def claim_folder(folder: OutputFolder, given: CfgNode, *, is_resuming: bool) -> None:
    """Refuse a folder in which the run would replace someone's file."""
    if is_resuming:
        # The checkpoint proves that this is a run's folder, also one from before there were journals.
        ours = (*_RUN_FILES, *(path.name for path in folder.path.glob("model_*.pth")), LAST_CHECKPOINT)
        folder.adopt(name for name in ours if not folder.has_written(name))
    else:
        # detectron2's `default_setup` has dumped this very config.
        if (path := folder.path / CONFIG_FILE).is_file() and path.read_bytes() == given.dump().encode():
            folder.adopt([CONFIG_FILE])
        folder.require_free(
            [*_RUN_FILES, *(path.name for path in folder.path.glob(f"model_{'[0-9]' * 7}.pth")), f"{RECENT}.pth"]
        )
    claim_result_files(folder)
    folder.appendable("metrics.json")


def require_same_run(cfg: CfgNode, data_digest: str, checkpoint: dict[str, Any], path: Path) -> None:
    """Refuse to continue `checkpoint` with other settings or data."""
    if "trainer" not in checkpoint or "format_version" not in checkpoint:
        raise InputError(f"{path} is not from sgg_d2's trainer: start from it as MODEL.WEIGHTS, in another OUTPUT_DIR")
    stored_config = path.with_name(CONFIG_FILE)
    text = checkpoint.get("config") or read_text(stored_config)
    stored, ours = (_settings(config, str(stored_config)) for config in (text, dump_config(cfg, finished=False)))
    free = _FREE_KEYS + (_DATA_KEYS if "data_digest" in checkpoint else _FREE_IN_FORMAT_1)
    advice = f"Resume with --config-file {stored_config}, or start from these weights in another OUTPUT_DIR"
    if checkpoint.get("data_digest", data_digest) != data_digest:
        raise InputError(
            f"{path.parent} was trained on other data than DATASETS.TRAIN and IMAGE_FREE now hold. {advice}"
        )
    for key in sorted(stored.keys() | ours.keys()):
        if stored.get(key) != ours.get(key) and not key.startswith(free):
            then, now = _where_they_differ(repr(stored.get(key)), repr(ours.get(key)))
            raise InputError(f"{path.parent} was trained with {key} {then}, not {now}. {advice}")
    if (done := checkpoint["trainer"]["iteration"] + 1) > cfg.SOLVER.MAX_ITER:
        raise InputError(
            f"{path.parent} has trained for {done} steps, past SOLVER.MAX_ITER {cfg.SOLVER.MAX_ITER}. {advice}"
        )


def _where_they_differ(*texts: str) -> list[str]:
    """At most 80 characters of each. Two long lists may begin alike."""
    shared = next((at for at, (one, other) in enumerate(zip_longest(*texts)) if one != other), 0)
    start = max(shared - 40, 0)
    return ["..." * bool(start) + text[start : start + 80] for text in texts]


def _settings(text: str, source: str) -> dict[str, Any]:
    """A dump's settings, with defaults for the keys that it predates, and lists for tuples."""
    defaults = NEWER_DETECTRON2_DEFAULTS | parse_settings(default_config().dump(), "the defaults")
    return defaults | migrated(parse_settings(text, source))
