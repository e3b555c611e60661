"""Names of a package that are imported at first use. PyTorch takes seconds to import, and many commands need none."""

import importlib
from collections.abc import Callable
from typing import Any


def deferred(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package` that takes each name from its module in `modules`."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name], package), name)

    return get
