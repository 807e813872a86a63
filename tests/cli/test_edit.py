import numpy as np
import onnx
import pytest
import typer
from typer.testing import CliRunner

from tests.graphs import ops, parse_proto, run
from trt_pipeline.cli.edit import edit
from trt_pipeline.errors import InputError
from trt_pipeline.graph import io
from trt_pipeline.graph.io import load_model

GRAPH = """g (float[1,512] x, float[1] idle) => (float[1,512] y) {
    same = Identity(x) a = Mul(same, w) [twice] b = local.Twice(a) y = Neg(b) }
    <domain: "local", opset_import: ["": 17]> Twice (p) => (q) { q = Add(p, p) }"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs in another folder than that of the model, whose weights are in a file beside it."""
    proto = parse_proto(GRAPH, w=np.full(512, 3, np.float32))
    proto.metadata_props.add(key="author", value="me")
    for folder in ("models", "work"):
        (tmp_path / folder).mkdir()
    onnx.save(proto, tmp_path / "models/m.onnx", save_as_external_data=True, location="big.onnx.data")
    monkeypatch.chdir(tmp_path / "work")
    app = typer.Typer()
    app.command()(edit)
    return lambda text, model="../models/m.onnx": CliRunner().invoke(
        app, [model, *text.split()], catch_exceptions=False
    )


def test_every_edit_at_once(command, tmp_path):
    result = command(
        "-o new/out.onnx --output b --rename x=in --rename b=out --rename twice=double "
        "--input-shape x=-1,512 --simplify --infer-shapes"
    )
    assert "input  in float32 [-1,512]\n  output out float32 [-1,512]" in result.stdout
    model = load_model(tmp_path / "work/new/out.onnx")
    assert (ops(model), model.graph.nodes[1].name) == (["Mul", "Twice"], "double")
    assert (model.metadata, len(model.header.functions)) == ({"author": "me"}, 1)
    assert (run(model, **{"in": np.ones((2, 512), np.float32)})["out"] == 6).all()


def test_cuts_at_an_input_and_names_its_axes(command, tmp_path):
    command("-o out.onnx --input a --rename a=features --input-shape features=rows,512")
    (tensor,) = load_model(tmp_path / "work/out.onnx").graph.inputs
    assert (tensor.name, tensor.shape) == ("features", ["rows", 512])


def test_finding_nothing_to_do_is_no_error(command):
    assert "idle" not in command("-o a.onnx --prune --simplify").stdout
    assert command("-o b.onnx --prune --simplify --expand-plugins", "a.onnx").exit_code == 0


def test_large_weights_go_beside_the_result(command, tmp_path, monkeypatch):
    monkeypatch.setattr(io, "EXTERNAL_BYTES", 1024)
    assert "out.onnx and out.onnx.data" in command("-o out.onnx --prune").stdout
    (tmp_path / "models/big.onnx.data").unlink()
    assert (run(load_model(tmp_path / "work/out.onnx"), x=np.ones((1, 512), np.float32))["y"] == -6).all()


def test_expands_plugins(command, tmp_path):
    text = """g (float[1,5,4] b, float[1,5,2] s) => (int32[1,1] n) {
        n, p, q, r = local.EfficientNMS_TRT<score_threshold=0.5, iou_threshold=0.5, max_output_boxes=3>(b, s) }"""
    onnx.save(parse_proto(text), "plugin.onnx")
    assert "Expanded 1 " in command("-o out.onnx --expand-plugins", "plugin.onnx").stdout
    onnx.checker.check_model("out.onnx", full_check=True)
    assert "EfficientNMS_TRT" not in ops(load_model(tmp_path / "work/out.onnx"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o ../models/m.onnx --prune", "would overwrite the model"),
        ("-o ../models/big.onnx --prune", "big.onnx.data would overwrite"),
        ("-o ../models", "is a folder"),
        ("-o out.onnx --rename x", "takes OLD=NEW"),
        ("-o out.onnx --rename x=p --rename x=q", 'both "p" and "q"'),
        ("-o out.onnx --input-shape x=1x512", '"1x512" is not a size'),
        ("-o out.onnx --input-shape x=0,512", '"0" is not a size'),
        ("-o out.onnx --output yy", 'Did you mean "y"'),
    ],
)
def test_refuses_and_writes_nothing(command, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.onnx*")}
    with pytest.raises(InputError, match=message):
        command(arguments)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.onnx*")} == before
