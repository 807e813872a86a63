"""Finding the kinds that this package's modules define, so that adding one is adding a file."""

from __future__ import annotations

import functools
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from trt_pipeline import tasks


@functools.cache
def defined(name: str) -> list[Any]:
    """The value of the global `name` in each module that has one."""
    modules = (import_module(module.name) for module in walk_packages(tasks.__path__, f"{tasks.__name__}."))
    return [getattr(module, name) for module in modules if hasattr(module, name)]
