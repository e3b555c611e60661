"""Reading a config safely, and saving one that makes a training output folder a whole model."""

import difflib
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from ..config import add_sgg_config
from ..errors import InputError
from ..files import read_text, write_text

CONFIG_FILE = "config.yaml"
WEIGHTS_FILE = "model_final.pth"
_OPEN_NODE = "MODEL.SCENE_GRAPH.HEAD_OPTIONS."
_DATASET_KEYS = ("DATASETS.TRAIN", "DATASETS.TEST", "DATASETS.IMAGE_FREE")
_PACKAGE = Path(__file__).parents[1]
# Inside an installed package, or beside the package in a checkout.
_SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
STARTER_CONFIG = _SHIPPED_CONFIGS / "starter.yaml"


def load_config(path: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config in a YAML file, or a shipped one by name, with KEY VALUE `overrides`. It runs no code."""
    cfg = _default_config()
    _merge(cfg, _read_with_bases(_find_config(Path(path))), str(path))
    if Path(path).name == CONFIG_FILE and (folder := Path(path).parent).joinpath(WEIGHTS_FILE).exists():
        # A finished model's config means the folder that it is in now, wherever it was trained.
        _point_at_weights(cfg, folder)
        cfg.OUTPUT_DIR = str(folder)
    _override(cfg, overrides)
    return cfg


def load_model_config(folder: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config of a training output folder, set to load that folder's weights and nothing else."""
    folder = Path(folder)
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a finished training output folder: it has no {name}")
    cfg = _default_config()
    device = cfg.MODEL.DEVICE
    _merge(cfg, _read_yaml(folder / CONFIG_FILE), str(folder / CONFIG_FILE))
    _point_at_weights(cfg, folder)
    cfg.MODEL.DEVICE = device
    cfg.MODEL.FEATURE_CACHE.GIGABYTES = 0.0
    _override(cfg, overrides)
    return cfg


def save_config(cfg: CfgNode, *, finished: bool) -> None:
    """Write the output folder's config. A `finished` one loads the folder's own weights."""
    folder, cfg = Path(cfg.OUTPUT_DIR), cfg.clone()
    cfg.defrost()
    if finished:
        _point_at_weights(cfg, folder)
    # The machine that loads the model chooses its own device.
    del cfg.MODEL["DEVICE"]
    write_text(folder / CONFIG_FILE, cfg.dump())


def import_head_module(name: str) -> None:
    """Import the module or .py file that registers a user's head."""
    if not name.endswith(".py"):
        if name and importlib.util.find_spec(name.partition(".")[0]) is None:
            raise InputError(f"the head's module {name!r} is not installed")
        if name:
            importlib.import_module(name)
        return
    path = Path(name).resolve()
    if not path.is_file():
        raise InputError(f"the head's file {name} doesn't exist")
    if any(getattr(module, "__file__", None) == str(path) for module in list(sys.modules.values())):
        return
    spec = importlib.util.spec_from_file_location(f"sgg_d2_head_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _default_config() -> CfgNode:
    cfg = get_cfg()
    add_sgg_config(cfg)
    return cfg


def _point_at_weights(cfg: CfgNode, folder: Path) -> None:
    cfg.MODEL.WEIGHTS = str((folder / WEIGHTS_FILE).resolve())
    cfg.MODEL.TIMM.PRETRAINED = False
    cfg.MODEL.SCENE_GRAPH.RELATION_WEIGHTS = ""


def _find_config(path: Path) -> Path:
    shipped = _SHIPPED_CONFIGS / path.as_posix().removeprefix("configs/")
    for candidate in (path, shipped, shipped.with_name(f"{shipped.name}.yaml")):
        if candidate.is_file():
            return candidate
    names = ", ".join(sorted(file.stem for file in _SHIPPED_CONFIGS.glob("*.yaml")))
    raise InputError(f"{path}: no such config file. The shipped ones are {names}")


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a config: it must map keys to values")
    return content


def _read_with_bases(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Flat `{"A.B": value}` settings. `_BASE_` may also name a shipped config, wherever that is installed."""
    if path.resolve() in children:
        raise InputError(f"{path} is its own _BASE_")
    content = _read_yaml(path)
    settings = {}
    if base := content.pop("_BASE_", None):
        base = Path(str(base).replace("\\", "/")).expanduser()
        found = path.parent / base if (path.parent / base).is_file() else _find_config(base)
        settings = _read_with_bases(found, (*children, path.resolve()))
    return settings | dict(_flatten(content))


def _flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _override(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    if len(overrides) % 2:
        raise InputError(f"settings come in KEY VALUE pairs, after all flags: {' '.join(map(str, overrides))}")
    _merge(cfg, dict(zip(overrides[::2], overrides[1::2], strict=True)), "the command line")


def _merge(cfg: CfgNode, settings: dict[str, Any], source: str) -> None:
    known = dict(_flatten(cfg))
    for key, given in _flatten(settings):
        # Text is read as a Python literal, as everywhere in detectron2, unless the key holds text.
        value = (
            given if isinstance(known.get(key), str) and isinstance(given, str) else CfgNode._decode_cfg_value(given)
        )
        if key.startswith(_OPEN_NODE):
            cfg.MODEL.SCENE_GRAPH.HEAD_OPTIONS[key.removeprefix(_OPEN_NODE)] = value
            continue
        if key not in known:
            similar = difflib.get_close_matches(key.upper(), known, n=1)
            raise InputError(f"{source}: there is no key {key}" + (f"; is it {similar[0]}?" if similar else ""))
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node[parent]
        node[leaf] = _coerce(key, value, known[key], source)


def _coerce(key: str, value: Any, default: Any, source: str) -> Any:
    if key in _DATASET_KEYS and isinstance(value, str):
        return (value,)
    if isinstance(default, list | tuple) and isinstance(value, list | tuple):
        return type(default)(value)
    if isinstance(default, bool) and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    if type(default) is float and type(value) is int:
        return float(value)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    if default is not None and type(value) is not type(default):
        raise InputError(f"{source}: {key} takes a value like {default!r}, not {value!r}")
    return value
