"""Turn a trained model into a TensorRT engine, with the evidence that it is right.

The names in `__all__` are the public API. Each is imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trt_pipeline.errors import CheckFailed, HostError, InputError, PipelineError
from trt_pipeline.version import __version__

if TYPE_CHECKING:
    from trt_pipeline.bundle.reader import Bundle, open_bundle
    from trt_pipeline.pipeline.job import Observer, StageFailed
    from trt_pipeline.pipeline.run import run
    from trt_pipeline.recipe.load import load_recipe
    from trt_pipeline.recipe.model import Recipe

__all__ = [
    "Bundle",
    "CheckFailed",
    "HostError",
    "InputError",
    "Observer",
    "PipelineError",
    "Recipe",
    "StageFailed",
    "__version__",
    "load_recipe",
    "open_bundle",
    "run",
]

_HOMES = {
    "Bundle": "bundle.reader",
    "Observer": "pipeline.job",
    "Recipe": "recipe.model",
    "StageFailed": "pipeline.job",
    "load_recipe": "recipe.load",
    "open_bundle": "bundle.reader",
    "run": "pipeline.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
