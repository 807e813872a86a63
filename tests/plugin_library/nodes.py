"""Models of one plugin node, and the headers that the real plugins need."""

import numpy as np
import pytest
from onnx import helper

from trt_pipeline.errors import HostError
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES
from trt_pipeline.plugin_library.headers import find_headers

ATTRIBUTES = {
    "FusedLayerNorm": {"axis": -1, "epsilon": 1e-5, "rms": 0},
    "FusedAttention": {"scale": 0.25, "causal": 0, "softcap": 0.0},
    "BatchedNms": {
        "score_threshold": 0.25,
        "iou_threshold": 0.45,
        "max_detections": 20,
        "max_per_class": 0,
        "max_candidates": 1024,
        "class_agnostic": 0,
        "multi_label": 0,
    },
}


#: Those that a node may leave out, by operator.
OPTIONAL = {"BatchedNms": {"sources", "classes", "strides", "anchors"}}


def one_node(op, inputs, **attributes):
    """`inputs` are pairs of type and shape. An attribute set to None is left out."""
    names = [f"in{i}" for i in range(len(inputs))]
    types = [np.int32, np.float32, np.float32, np.int32] if op == "BatchedNms" else [inputs[0][0]]
    types += [np.int32] * attributes.get("sources", 0)
    outputs = [_value(f"out{i}", dtype, None) for i, dtype in enumerate(types)]
    node = helper.make_node(
        op,
        names,
        [output.name for output in outputs],
        name="node",
        domain=DOMAIN,
        **ATTRIBUTES[op] | PLUGIN_ATTRIBUTES | attributes,
    )
    values = [_value(name, *tensor) for name, tensor in zip(names, inputs, strict=True)]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(helper.make_graph([node], op, values, outputs), ir_version=10, opset_imports=opsets)


def headers_or_skip(runtime):
    try:
        return find_headers(runtime)
    except HostError as error:
        pytest.skip(f"needs {error}")


def _value(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
