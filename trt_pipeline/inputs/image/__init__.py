"""How an image becomes a model's input, and how coordinates get back to the image."""

from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.records.placement import Placement

__all__ = ["Placement", "Preprocessing"]
