"""Importing the code that a user names: a head's module, or another plugin's config keys."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from detectron2.config import CfgNode

from ...errors import InputError

#: A function such as `add_pointrend_config`, or its name as "MODULE:FUNCTION".
ConfigAdder = Callable[[CfgNode], None] | str


def import_head_module(name: str) -> None:
    """Import the module or .py file that registers a user's head."""
    if name:
        _import(name)


def add_keys(cfg: CfgNode, adder: ConfigAdder) -> None:
    if isinstance(adder, str):
        module, _, function = adder.rpartition(":")
        if not module or not callable(found := getattr(_import(module), function, None)):
            raise InputError(
                f"{adder} is not MODULE:FUNCTION, as in detectron2.projects.point_rend:add_pointrend_config"
            )
        adder = found
    adder(cfg)


def _import(name: str) -> ModuleType:
    if not name.endswith(".py"):
        try:
            is_installed = all(map(str.isidentifier, name.split("."))) and importlib.util.find_spec(name)
        except ModuleNotFoundError:
            is_installed = False
        if not is_installed:
            raise InputError(f"the module {name!r} is not installed")
        return importlib.import_module(name)
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"the file {name} doesn't exist")
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    spec = importlib.util.spec_from_file_location(f"sgg_d2_head_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
