"""An input that says how large the photo was, as RT-DETR's `orig_target_sizes` does.

It gets the size of the model's own input. The boxes then come out in those pixels like any other detector's, and
are led back to the photo in the same way, which also holds for a photo that was padded or cropped.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.kind import DerivedKind
from trt_pipeline.inputs.source import Batch
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Array, Shape

#: A width and a height, the reverse, or the factors by which the photo was resized.
Form = Literal["wh", "hw", "scale"]


def _derive(signature: Signature, name: str, batch: Batch, shape: Shape) -> Array:
    meaning = signature.inputs[name]
    assert meaning.source
    image = image_settings(signature)[meaning.source]
    height, width = image.size(batch.feeds[meaning.source].shape)
    if image.preprocessing and image.preprocessing.in_engine:
        width, height = image.preprocessing.in_engine.canvas
    forms = {"wh": (width, height), "hw": (height, width), "scale": (1, 1)}
    return np.broadcast_to(forms[str(meaning.settings["form"])], shape)


KIND = DerivedKind("image_size", _derive)
