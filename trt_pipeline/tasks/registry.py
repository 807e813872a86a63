"""Finding the kinds that a package's modules define, so that adding one is adding a file."""

from __future__ import annotations

import functools
from importlib import import_module
from pkgutil import walk_packages
from typing import Any


@functools.cache
def defined(name: str, package: str = "trt_pipeline.tasks") -> list[Any]:
    """The value of the global `name` in each module that has one."""
    found = walk_packages(import_module(package).__path__, f"{package}.")
    modules = (import_module(module.name) for module in found)
    return [getattr(module, name) for module in modules if hasattr(module, name)]
