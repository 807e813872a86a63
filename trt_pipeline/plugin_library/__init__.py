"""Finding, building and caching the library that holds our TensorRT plugins."""

from trt_pipeline.plugin_library.library import build_library, ensure_library

__all__ = ["build_library", "ensure_library"]
