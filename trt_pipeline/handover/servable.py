"""What every hand-over asks of a bundle."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.bundle.usage import refuse_package
from trt_pipeline.errors import CheckFailed
from trt_pipeline.records.engine import PluginLibrary


def open_servable(path: str | Path) -> Bundle:
    bundle = open_bundle(path)
    refuse_package(bundle, "hand over")
    if (stage := bundle.manifest.failed_stage) and stage != "bench":
        raise CheckFailed(
            f"{bundle.path} failed its {stage} stage, so it should not be served: "
            f"{bundle.manifest.stages[stage].reason}"
        )
    return bundle


def registers_itself(bundle: Bundle, library: PluginLibrary) -> bool:
    """Servers only open a plugin library, which does nothing for one that waits to be asked."""
    return b"getPluginRegistry\0" in bundle.file(library.path).read_bytes()
