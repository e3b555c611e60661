"""Reading a config from a file, a shipped name or a model folder. It runs no code from them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import detectron2
from detectron2.config import CfgNode

from ...errors import InputError
from .merging import as_settings, default_config, merge
from .stored import CONFIG_FILE, WEIGHTS_FILE, disarmed, is_a_runs_own, is_stored, migrated, own_weights, weights_in
from .user_modules import ConfigAdder
from .yaml_files import Settings, read_settings

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[2]
# Inside an installed package, or beside the package in a checkout.
_SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_ZOO_CONFIGS = Path(detectron2.__file__).parent / "model_zoo" / "configs"
STARTER_CONFIG = _SHIPPED_CONFIGS / "starter.yaml"


def load_config(path: str | Path, overrides: Sequence[Any] = (), *, add_config: Sequence[ConfigAdder] = ()) -> CfgNode:
    """The config in a YAML file, or by name a shipped one or one of detectron2's model zoo.

    Args:
        overrides: KEY, VALUE, ... changes to it.
        add_config: functions that add other plugins' keys.
    """
    cfg = default_config(add_config)
    merge(cfg, _read_with_bases(_find_config(Path(path).expanduser())), str(path))
    merge(cfg, as_settings(overrides), "the command line")
    return cfg


def load_model_config(
    model: str | Path, overrides: Sequence[Any] = (), *, add_config: Sequence[ConfigAdder] = ()
) -> CfgNode:
    """The config of a training output folder, or of a checkpoint in one, set to load those weights alone."""
    model, changes = Path(model).expanduser(), as_settings(overrides)
    folder = model.parent if model.is_file() else model
    if not (folder / CONFIG_FILE).is_file():
        raise InputError(f"{folder} is not a training output folder: it has no {CONFIG_FILE}")
    settings = disarmed(migrated(read_settings(folder / CONFIG_FILE)))
    weights = Path(str(changes.get("MODEL.WEIGHTS") or "")).expanduser()
    if not weights.name:
        weights = model if model.suffix == ".pth" and model.is_file() else _weights_in(folder)
    cfg = default_config(add_config)
    merge(cfg, settings | own_weights(weights) | {"MODEL.FEATURE_CACHE.GIGABYTES": 0.0}, str(folder / CONFIG_FILE))
    merge(cfg, {key: value for key, value in changes.items() if key != "MODEL.WEIGHTS"}, "the command line")
    return cfg


def _weights_in(folder: Path) -> Path:
    if not (found := weights_in(folder)):
        raise InputError(f"{folder} has no {WEIGHTS_FILE}; name one of its checkpoints, if it has any")
    if found.name != WEIGHTS_FILE:
        logger.warning(f"{folder} holds a run that did not finish; its weights are taken from {found.name}")
    return found


def _find_config(path: Path) -> Path:
    name = path.as_posix().removeprefix("configs/")
    candidates = [folder / f"{name}{suffix}" for folder in (_SHIPPED_CONFIGS, _ZOO_CONFIGS) for suffix in ("", ".yaml")]
    for candidate in (path, *candidates):
        if candidate.is_file():
            if candidate.suffix == ".py":
                raise InputError(f"{path} is a LazyConfig: run it with detectron2's lazyconfig_train_net.py")
            return candidate
    names = ", ".join(sorted(file.stem for file in _SHIPPED_CONFIGS.glob("*.yaml")))
    raise InputError(f"{path}: no such config file. The shipped ones are {names}")


def _read_with_bases(path: Path, *, are_others: bool = False, children: tuple[Path, ...] = ()) -> Settings:
    """`_BASE_` may also name a shipped config, wherever that is installed."""
    if path.resolve() in children:
        raise InputError(f"{path} is its own _BASE_")
    own, inherited = migrated(read_settings(path)), {}
    is_run = is_a_runs_own(path, own)
    are_others |= is_stored(path, own)
    if base := own.pop("_BASE_", None):
        base = Path(str(base).replace("\\", "/")).expanduser()
        found = path.parent / base if (path.parent / base).is_file() else _find_config(base)
        inherited = _read_with_bases(found, are_others=are_others, children=(*children, path.resolve()))
    is_shipped = any(path.resolve().is_relative_to(folder.resolve()) for folder in (_SHIPPED_CONFIGS, _ZOO_CONFIGS))
    if are_others and not is_shipped:
        own = disarmed(own)
    if is_run:
        # It means the folder that it is in now, wherever it was trained.
        own |= {"OUTPUT_DIR": str(path.parent)} | (own_weights(weights) if (weights := weights_in(path.parent)) else {})
    return inherited | own
