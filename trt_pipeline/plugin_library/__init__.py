"""Finding, building and caching the library that holds our TensorRT plugins."""

from trt_pipeline.plugin_library.library import ensure_library

__all__ = ["ensure_library"]
