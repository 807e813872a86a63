"""How an image becomes a model's input, and how coordinates get back to the image."""

from trt_pipeline.preprocessing.placement import Placement
from trt_pipeline.preprocessing.plan import Preprocessing

__all__ = ["Placement", "Preprocessing"]
