import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from tests.graphs import write
from trt_pipeline.cli.oracle import oracle
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.oracle.files import load_tensors, save_tensors


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "m.onnx", "g (float[N,2] x) => (float[N,2] y, float[N,2] z) { t = Neg(x) y = Abs(t) z = Exp(t) }")
    np.savez("in.npz", x=np.array([[1, 2]], np.float32))
    app = typer.Typer()
    app.command()(oracle)
    return lambda text: CliRunner().invoke(app, ["m.onnx", "--inputs", "in.npz", *text.split()], catch_exceptions=False)


@pytest.mark.parametrize("out", ["out.npz", "out.json"])
def test_saves_outputs_and_taps(command, out):
    result = command(f"-o {out} --tap t --tap negated=t --output y --threads 1")
    assert {name: values.tolist() for name, values in load_tensors(out).items()} == {
        "y": [[1, 2]],
        "t": [[-1, -2]],
        "negated": [[-1, -2]],
    }
    assert "negated float32 [1,2]" in result.stdout


@pytest.mark.parametrize("taps", ["", "--tap inner"])
def test_takes_aliases_from_a_recipe(command, tmp_path, taps):
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\ncheck: {taps: {inner: t}}")
    command(f"-o out.npz --recipe r.yaml {taps}")
    assert load_tensors("out.npz")["inner"].tolist() == [[-1, -2]]


def test_normalises_the_input(command):
    command("-o out.npz --scale 1/2 --mean 0,3 --std 0.5")
    assert load_tensors("out.npz")["y"].tolist() == [[1, 4]]


def test_compares_saved_outputs(command):
    command("-o golden.json")
    assert "passed z" in command("--compare golden.json").stdout
    save_tensors("golden.json", load_tensors("golden.json") | {"z": np.full((1, 2), np.nan, np.float32)})
    with pytest.raises(CheckFailed, match=r'in "z": .*NaN'):
        command("--compare golden.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o in.npz", "would overwrite in.npz"),
        ("-o m.onnx", "End its name in .npz"),
        ("--tap a=", "ALIAS=TENSOR"),
        ("--tap a=t --tap a=x", "given to two tensors"),
        ("--mean red", '--mean cannot be "red"'),
        ("--std 0", "must not be zero"),
        ("--compare in.npz", 'lacks "y" and "z"'),
    ],
)
def test_wrong_arguments_touch_no_file(command, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        command(arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
