from itertools import pairwise

import numpy as np
import onnx.defs
import pytest

from tests.graphs import assert_valid, parse, run
from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.opset import _CHANGES, NEWEST, OLDEST, raise_opset
from trt_pipeline.graph.proto import to_proto

X = np.random.default_rng(0).normal(size=(2, 4, 6, 6)).astype(np.float32)
WEIGHTS = {
    "scales": np.float32([1, 1, 1.5, 2.5]),
    "half": np.float32([1, 1, 0.5, 0.5]),
    "none": np.float32([]),
    "sizes": np.int64([2, 4, 9, 9]),
    "channels": np.float32([1, 2, 3, 4]),
    "rois": np.float32([[0.5, 1, 4, 5]]),
    "first": np.int64([0]),
    "places": np.ones((1, 1, 1, 1), np.int64),
    "update": np.ones((1, 1, 1, 1), np.float32),
    "grid": np.random.default_rng(1).uniform(-1, 1, (2, 3, 3, 2)).astype(np.float32),
    "yes": np.array(True),
}
CASES = [
    (7, "y = BatchNormalization<spatial=1>(x, channels, channels, channels, channels)"),
    (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
    (9, 'y = Upsample<mode="linear">(x, scales)'),
    (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
    (9, "y, i = TopK<k=2>(x)"),
    (9, "y = Scatter<axis=1>(x, places, update)"),
    (10, "y = Resize(x, scales)"),
    (10, "y = Clip<max=0.5>(x)"),
    (10, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
    (11, "y = Dropout<ratio=0.3>(x)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Softmax<axis=3>(x)"),
    (11, "y = Resize(x, none, none, sizes)"),
    (11, "a = ReduceSum<axes=[1]>(x) b = Squeeze<axes=[1]>(a) y = Unsqueeze<axes=[0]>(b)"),
    (11, "a, y = Split<axis=1, split=[1,3]>(x)"),
    (11, "a, y = Split<axis=1>(x)"),
    (11, "y = RoiAlign<output_height=2, output_width=2>(x, rois, first)"),
    (13, "a = ReduceMean<axes=[1,2]>(x) b = ReduceMax(x) y = Add(a, b)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (17, "y = DFT(grid)"),
    (
        11,
        "y = If(yes) <then_branch = a () => (float[2,1,6,6] p) { p = ReduceMin<axes=[1]>(x) },"
        "else_branch = b () => (float[2,1,6,6] q) { q = ReduceSum<axes=[1]>(x) }>",
    ),
]


def model_of(body, opset, functions=""):
    return parse(f"g (float[2,4,6,6] x) => (float[?,?,?,?] y) {{ {body} }} {functions}", opset, **WEIGHTS)


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_results_and_tensors_stay_the_same(opset, body):
    model = model_of(body, opset)
    infer_shapes(model)
    expected, output = run(model, x=X)["y"], model.tensor("y")
    version = 21 if "RoiAlign" in body else NEWEST  # ONNX Runtime has no newer RoiAlign
    raise_opset(model, version)
    assert model.opset == version
    assert model.tensor("y") is output
    assert_valid(model)
    np.testing.assert_allclose(run(model, x=X)["y"], expected, atol=1e-6)


def test_group_norm_gets_a_scale_for_each_channel():
    text = "g (float[2,4,6,6] x) => (float[2,4,6,6] y) { y = GroupNormalization<num_groups=2>(x, s, s) }"
    model = parse(text, 18, s=np.float32([2, 3]))
    raise_opset(model, 21)
    expected = run(parse(text, 21, s=np.float32([2, 2, 3, 3])), x=X)["y"]
    np.testing.assert_allclose(run(model, x=X)["y"], expected, atol=1e-6)


def test_functions_are_converted_too():
    function = '<domain: "local", opset_import: ["": 13]> F (a) => (b) { b = ReduceMean<axes=[1]>(a) }'
    model = model_of("y = local.F(x)", 13, function)
    raise_opset(model, 18)
    np.testing.assert_allclose(run(model, x=X)["y"], X.mean(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (10, "a = Clip<max=0.5>(x) y = Resize(a, half)"),
        (11, 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, scales)'),
        (6, "y = Relu(x)"),
    ],
)
def test_a_refusal_changes_nothing(opset, body):
    model = model_of(body, opset)
    before = to_proto(model)
    with pytest.raises(InputError, match="Export the model again with opset 17"):
        raise_opset(model, 17)
    assert to_proto(model) == before


def test_it_never_lowers():
    model = model_of("y = Relu(x)", 18)
    raise_opset(model, 13)
    assert model.opset == 18


def test_every_attribute_that_onnx_dropped_or_changed_has_an_entry():
    handled = {(op, change.since) for change in _CHANGES for op in change.ops}
    schemas = sorted(
        (schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain),
        key=lambda schema: (schema.name, schema.since_version),
    )

    def defaults(schema):
        return {(name, item.default_value.SerializeToString()) for name, item in schema.attributes.items()}

    changed = {
        (new.name, new.since_version)
        for old, new in pairwise(schemas)
        if old.name == new.name and OLDEST < new.since_version <= NEWEST and defaults(old) - defaults(new)
    }
    assert changed
    assert changed <= handled
