"""The record of what produced a result."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.events import get_event_storage

from .checkpoint import local_path
from .configuration.merging import default_config
from .configuration.yaml_files import flatten
from .output_folder import digest_of


def origin_of(cfg: CfgNode) -> dict[str, Any]:
    """The time, the weights, and the settings that differ from the defaults."""
    defaults = dict(flatten(default_config()))
    settings = {key: value for key, value in flatten(cfg) if value != defaults.get(key) and "_CLASSES" not in key}
    origin: dict[str, Any] = {"time": datetime.now(UTC).isoformat(timespec="seconds")}
    try:
        origin["trained_steps"] = min(get_event_storage().iter + 1, cfg.SOLVER.MAX_ITER)
    except AssertionError:  # There is no storage outside training.
        path = Path(local_path(cfg.MODEL.WEIGHTS))
        origin |= {"weights": cfg.MODEL.WEIGHTS, "weights_sha256": digest_of(path) if path.is_file() else None}
    return origin | {"settings": settings}
