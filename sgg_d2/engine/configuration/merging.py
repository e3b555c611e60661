"""Putting settings into a config, with the types that their keys take."""

import contextlib
import difflib
import os
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, get_cfg

from ...config import add_sgg_config
from ...errors import InputError
from .user_modules import ConfigAdder, add_keys
from .yaml_files import Settings, flatten, parse_settings

_OPEN_NODE = "MODEL.SCENE_GRAPH.HEAD_OPTIONS."
_FILE_LISTS = ("DATASETS.TRAIN", "DATASETS.TEST", "DATASETS.IMAGE_FREE", "DATASETS.PROPOSAL_FILES_")
_PATHS = ("OUTPUT_DIR", "WEIGHTS", "FEATURE_CACHE.DIR", "SPLIT_FILE", "IMAGE_ROOT", "DETECTOR", "TEXT_ENCODER")
#: Keys that detectron2 has gained since its 0.6 release. At these values, a config may hold them anywhere.
NEWER_DETECTRON2_DEFAULTS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


def default_config(add_config: Sequence[ConfigAdder] = ()) -> CfgNode:
    cfg = get_cfg()
    add_sgg_config(cfg)
    for adder in add_config:
        add_keys(cfg, adder)
    return cfg


def as_settings(overrides: Sequence[Any]) -> Settings:
    """KEY, VALUE, ... as on a command line."""
    if len(overrides) % 2:
        raise InputError(f"settings come in KEY VALUE pairs, after all flags: {' '.join(map(str, overrides))}")
    return dict(flatten(dict(zip(overrides[::2], overrides[1::2], strict=True))))


def merge(cfg: CfgNode, settings: Settings, source: str) -> None:
    known = dict(flatten(cfg))
    for key, given in settings.items():
        if key.startswith(_OPEN_NODE):
            cfg.MODEL.SCENE_GRAPH.HEAD_OPTIONS[key.removeprefix(_OPEN_NODE)] = _decoded(key, given, None)
        elif key in known:
            *parents, leaf = key.split(".")
            node = cfg
            for parent in parents:
                node = node[parent]
            node[leaf] = _coerce(key, _decoded(key, given, known[key]), known[key], source)
        elif given is None and any(name.startswith(f"{key}.") for name in known):
            continue  # A section whose keys have all been removed.
        elif key not in NEWER_DETECTRON2_DEFAULTS or given != NEWER_DETECTRON2_DEFAULTS[key]:
            similar = "".join(f"; is it {name}?" for name in difflib.get_close_matches(key.upper(), known, n=1))
            raise InputError(f"{source}: there is no key {key}{similar or '.'} Another plugin's keys need --add-config")


def _decoded(key: str, value: Any, default: Any) -> Any:
    """Text is read as a Python literal, as everywhere in detectron2, unless the key holds text."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    with contextlib.suppress(TypeError, MemoryError, RecursionError):
        value = CfgNode._decode_cfg_value(value)
    if isinstance(value, str) and value.startswith("[") and isinstance(default, list | tuple):
        # A list with no quotation marks, which a shell removes.
        with contextlib.suppress(InputError):
            return parse_settings(f"{key}: {value}", key)[key]
    return value


def _coerce(key: str, value: Any, default: Any, source: str) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if key.startswith(_FILE_LISTS) and isinstance(value, str):
        return (value,)
    if key.endswith("_CLASSES") and isinstance(value, list | tuple):
        value = [str(name) if type(name) is int else name for name in value]
    if isinstance(default, list | tuple) and isinstance(value, list | tuple):
        return type(default)(value)
    if isinstance(default, bool) and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    if type(default) is float and type(value) is int and abs(value) < 1e300:
        return float(value)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    # A key whose default is None takes one plain value.
    fits = (
        not isinstance(value, dict | list | tuple)
        if default is None or key.endswith("DECAY_BIAS")
        else type(value) is type(default)
    )
    if not fits:
        raise InputError(f"{source}: {key} takes a value like {default!r}, not {value!r:.80}")
    return os.path.expanduser(value) if key.endswith(_PATHS) and isinstance(value, str) else value
