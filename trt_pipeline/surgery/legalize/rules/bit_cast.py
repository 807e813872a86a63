"""Reading an integer's bits as another integer type is a conversion that overflows."""

from __future__ import annotations

import numpy as np
import onnx

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.integers import carried, wrap
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    x, dtype = site.input(0), np.dtype(onnx.helper.tensor_dtype_to_np_dtype(site.attr("to")))
    if dtype.kind not in "iu" or np.dtype(x.dtype).kind not in "biu":
        raise Declined("TensorRT has no way to read or write the bits of a float")
    site.replace(wrap(carried(x), dtype).astype(dtype))


RULE = Rule(("BitCast",), rewrite, "became a conversion")
