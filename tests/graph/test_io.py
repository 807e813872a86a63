import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.graphs import assert_valid, ops, parse, parse_proto, run, write
from trt_pipeline.errors import InputError
from trt_pipeline.graph import io
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.io import load_model, load_with_files, save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.proto import from_proto, to_proto

ADD = "g (float[N,600] x) => (float[N,600] y) { y = Add(x, w) }"
WEIGHT = np.arange(600, dtype=np.float32)
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    doubled = local.Twice(x)
    y = If<
        then_branch = a () => (float[2] t) { k = Constant<value_float=1.0>() t = Add(doubled, k) },
        else_branch = b () => (float[2] t) { k = Constant<value_float=2.0>() t = Sub(doubled, k) }>(c) }
    <domain: "local", opset_import: ["": 17]> Twice (v) => (r) { r = Add(v, v) }"""


def save_external(path, location="weights.bin"):
    onnx.save(parse_proto(ADD, w=WEIGHT), path, save_as_external_data=True, location=location)
    return path


def test_metadata_functions_and_subgraphs_survive(tmp_path):
    proto = parse_proto(BRANCHES)
    proto.doc_string, proto.graph.doc_string, proto.graph.node[0].doc_string = "model", "graph", "node"
    onnx.helper.set_model_props(proto, {"names": "{0: 'cat'}"})
    onnx.save(proto, tmp_path / "in.onnx")
    save_model(load_model(tmp_path / "in.onnx").copy(), tmp_path / "out.onnx")

    saved = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert (saved.doc_string, saved.graph.doc_string, saved.graph.node[0].doc_string) == ("model", "graph", "node")
    assert (saved.metadata_props, saved.functions) == (proto.metadata_props, proto.functions)
    model, x = load_model(tmp_path / "out.onnx"), np.array([1, 2], np.float32)
    assert run(model, x=x, c=np.array(True))["y"].tolist() == [3, 5]
    assert run(model, x=x, c=np.array(False))["y"].tolist() == [0, 2]


def test_functions_can_be_inlined():
    model = parse(BRANCHES)
    inline_functions(model)
    assert ops(model) == ["Add", "If"]
    assert run(model, x=np.ones(2, np.float32), c=np.array(True))["y"].tolist() == [3, 3]


def test_untidy_but_ordinary_models_are_normalised():
    proto = parse_proto("g (float[1,2] x, float[2] w) => (float[1,2] y) { y = Neg(t) t = Add(x, w) }", w=WEIGHT[:2])
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    proto.ir_version = 99
    model = from_proto(proto)
    assert ops(model) == ["Add", "Neg"]
    assert [(spec.name, spec.shape) for spec in specs(model.graph.inputs)] == [("x", (-1, 2))]
    assert run(model, x=np.ones((3, 2), np.float32))["y"].tolist() == [[-1, -2]] * 3


def test_an_output_that_is_a_constant_keeps_its_name():
    model = parse("g (float[1] x) => (float[1] y, int64[2] k) { y = Neg(x) k = Constant<value_ints=[4, 5]>() }")
    assert_valid(model)
    assert run(model, x=np.ones(1, np.float32))["k"].tolist() == [4, 5]


def test_four_bit_weights_and_empty_list_attributes_survive():
    proto = parse_proto(
        "g (float s) => (float[3] y) { v = DequantizeLinear(q, s) y = Transpose(v) }",
        opset=21,
        q=np.array([-8, 0, 7], ml_dtypes.int4),
    )
    proto.graph.node[1].attribute.add(name="perm", type=onnx.AttributeProto.INTS)
    again = to_proto(from_proto(proto))
    assert again.graph.initializer == proto.graph.initializer
    assert again.graph.node[1].attribute == proto.graph.node[1].attribute


def test_a_very_deep_graph_needs_no_recursion():
    body = " ".join(f"t{n + 1} = Neg(t{n})" for n in reversed(range(5000)))
    model = parse(f"g (float[1] t0) => (float[1] t5000) {{ {body} }}").copy()
    assert [node.inputs[0].name for node in model.graph.nodes] == [f"t{n}" for n in range(5000)]


def test_external_weights_work_from_any_directory_and_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(io, "EXTERNAL_BYTES", 0)
    model, files = load_with_files(save_external(tmp_path / "m.onnx"))
    assert [file.name for file in files] == ["m.onnx", "weights.bin"]
    target = tmp_path / "elsewhere" / "copy.onnx"
    assert [file.name for file in save_model(model, target)] == ["copy.onnx", "copy.onnx.data"]
    save_model(load_model(target), target)
    assert onnx.numpy_helper.to_array(onnx.load(target).graph.initializer[0]).tolist() == WEIGHT.tolist()
    assert run(load_model(target), x=np.zeros((1, 600), np.float32))["y"][0].tolist() == WEIGHT.tolist()


def test_missing_or_short_external_weights_are_named(tmp_path):
    path = save_external(tmp_path / "m.onnx")
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(InputError, match='weight "w" is damaged or cut short'):
        load_model(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r'"weights\.bin" are missing'):
        load_model(path)


@pytest.mark.parametrize("route", ["relative", "absolute", "symlink"])
def test_external_weights_cannot_be_outside_the_folder(tmp_path, route):
    (tmp_path / "secret").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "link").symlink_to(tmp_path / "secret")
    path = save_external(tmp_path / "model" / "m.onnx")
    proto = onnx.load(path, load_external_data=False)
    location = {"relative": "../secret", "absolute": str(tmp_path / "secret"), "symlink": "link"}[route]
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        load_model(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (parse_proto(ADD, w=WEIGHT).SerializeToString()[:1000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04....", "checkpoint"),
        (pickle.dumps({}, protocol=2), "a pickle"),
        (pickle.dumps({}, protocol=4), "a pickle"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"<!DOCTYPE html>", "a web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_models_are_recognised(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(ghost)", '"ghost", which nothing produces'),
        ("y = Neg(x) y = Abs(x)", 'defines tensor "y" twice'),
        ("t = Add(x, y) y = Neg(t)", "has a cycle"),
    ],
)
def test_broken_graphs_are_refused_with_the_file_name(tmp_path, body, message):
    with pytest.raises(InputError, match=rf"m\.onnx.*{message}"):
        load_model(write(tmp_path / "m.onnx", f"g (float[1] x) => (float[1] y) {{ {body} }}"))


def test_subgraphs_nested_past_the_limit(tmp_path):
    proto = parse_proto(ADD, w=WEIGHT)
    graph = proto.graph
    for _ in range(40):
        graph = graph.node.add().attribute.add().g
        graph.name = "inner"
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="nests subgraphs"):
        load_model(tmp_path / "m.onnx")


def test_placeholder_names_do_not_tie_axes_together():
    proto = parse_proto("g (float[B,H,W] x) => (float[B,H,W] y) { y = Neg(x) }")
    for dim in proto.graph.input[0].type.tensor_type.shape.dim[1:]:
        dim.dim_param = "-1"
    assert from_proto(proto).graph.inputs[0].shape == ["B", None, None]
