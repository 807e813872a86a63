import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs
import pytest

from tests.graphs import ops, parse, run
from trt_pipeline.check.localise import Suspect, error_along_graph, localise, trace
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.oracle import divergence
from trt_pipeline.oracle.files import load_tensors
from trt_pipeline.oracle.session import Session

FEEDS = {"x": np.linspace(1, 2, 8, dtype=np.float32)}


def chain(*factors):
    """`t0 = x * factors[0]`, `t1 = t0 * factors[1]` and so on, in nodes named n0, n1..."""
    names = ["x", *(f"t{index}" for index in range(len(factors)))]
    body = " ".join(f"[n{i}] {names[i + 1]} = Mul({names[i]}, k{i})" for i in range(len(factors)))
    weights = {f"k{index}": np.float32(factor) for index, factor in enumerate(factors)}
    return parse(f"g (float[8] x) => (float[8] {names[-1]}) {{ {body} }}", **weights)


def polygraphy(command, bundle):
    program, *arguments = shlex.split(command)
    script = Path(sys.executable).with_name(program)
    return subprocess.run([script, *arguments], cwd=bundle, capture_output=True, text=True, check=False)


def test_names_the_node_and_writes_it_alone(tmp_path):
    fault, errors = localise(chain(2, 3, 4, 5), chain(2, 3, 4.4, 5), FEEDS, 1e-2, tmp_path, 1)
    assert (fault.tensor, fault.node, fault.op) == ("t2", "n2", "Mul")
    assert [error.relative for error in errors] == pytest.approx([0, 0, 0.1, 0.1], abs=1e-6)
    assert all((tmp_path / file).is_file() for file in fault.files)
    assert ops(load_model(tmp_path / "fault/subgraph.onnx")) == ["Mul"]
    np.testing.assert_allclose(load_tensors(tmp_path / "fault/inputs.json")["t1"], FEEDS["x"] * 6, rtol=1e-6)


def test_equal_graphs_have_no_fault(tmp_path):
    fault, errors = localise(chain(2, 3), chain(2, 3), FEEDS, 1e-2, tmp_path, 1)
    assert (fault, len(errors), list(tmp_path.iterdir())) == (None, 2, [])


def test_blames_the_jump_and_not_the_node_that_tips_it_over_the_limit(tmp_path):
    fault, _ = localise(chain(1, 1, 1, 1), chain(1, 1.008, 1.001, 1.002), FEEDS, 1e-2, tmp_path, 1)
    assert fault.node == "n1"


def test_an_error_that_builds_up_gets_a_subgraph_long_enough_to_show_it(tmp_path):
    fault, _ = localise(chain(*[1] * 20), chain(*[1.001] * 20), FEEDS, 1.45e-2, tmp_path, 1)
    assert fault.node == "n14"
    assert "built up" in fault.summary
    assert len(ops(load_model(tmp_path / "fault/subgraph.onnx"))) == 8


def test_a_difference_that_heals_is_not_the_fault(tmp_path):
    text = "g (float[8] x) => (float[8] y) { a = Add(x, shift)  b = Softmax(a)  [scale] y = Mul(b, k) }"
    good, bad = (parse(text, shift=np.float32(s), k=np.float32(k)) for s, k in ((0, 1), (5, 2)))
    assert localise(good, bad, FEEDS, 1e-2, tmp_path, 1)[0].node == "scale"


def test_blames_the_node_that_replaced_others(tmp_path):
    fused = parse("g (float[8] x) => (float[8] t2) { t0 = Add(x, x)  [fused] t2 = Add(t0, t0) }")
    fault, errors = localise(chain(2, 3, 4), fused, FEEDS, 1e-2, tmp_path, 1)
    assert (fault.node, fault.op, [error.tensor for error in errors]) == ("fused", "Add", ["t0", "t2"])


def test_any_computation_can_be_the_suspect_and_is_asked_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(divergence, "_GROUP_BYTES", 64)
    asked = []

    def compute(names):
        asked.append(list(names))
        return Session(chain(2, 3, 4, 6, 7), names).run(FEEDS)

    model = chain(2, 3, 4, 5, 7)
    suspect = Suspect(model, compute, names={"t0", "t1", "t3", "t4"}, runner="--trt", environment="A=1")
    fault, _ = trace(model, suspect, FEEDS, 1e-2, tmp_path, 1)
    assert (fault.node, asked) == ("n3", [["t0", "t1"], ["t3", "t4"]])
    assert fault.command.startswith("A=1 polygraphy run fault/subgraph.onnx --trt ")
    assert ops(load_model(tmp_path / "fault/subgraph.onnx")) == ["Mul", "Mul"]


def test_the_polygraphy_command_shows_an_overflow_and_passes_once_it_is_mended(tmp_path):
    wide = parse("g (float[8] x) => (float[8] y) { [square] s = Mul(x, x)  y = Div(s, x) }")
    narrow = parse("""g (float[8] x) => (float[8] y) {
        h = Cast<to=10>(x)  [square] s = Mul(h, h)  q = Div(s, h)  y = Cast<to=1>(q) }""")
    fault, _ = localise(wide, narrow, {"x": FEEDS["x"] * 200}, 1e-2, tmp_path, 1)
    assert (fault.node, fault.relative) == ("square", None)
    failed = polygraphy(fault.command, tmp_path)
    assert failed.returncode == 1
    assert "Mismatched outputs: ['s']" in failed.stdout

    save_model(extract(wide, outputs=["s"]), tmp_path / "fault/rounded.onnx")
    assert polygraphy(fault.command, tmp_path).returncode == 0


def test_error_along_graph_stops_at_a_final_selection():
    text = """g (float[8] x) => (float[3] y) {{
        h = Cast<to={}>(x)  s = Sqrt(h)  f = Cast<to=1>(s)  v, i = TopK(f, k)  y = Neg(v) }}"""
    wide, narrow = (parse(text.format(code), k=np.array([3])) for code in (1, 10))
    errors = error_along_graph(wide, narrow, FEEDS, 1)
    assert [error.tensor for error in errors] == ["h", "s", "f"]
    assert all(0 < error.relative < 1e-3 for error in errors)


@pytest.mark.parametrize(("op", "factor"), [("Conv", 1.1), ("Conv", np.nan), ("MatMul", 1.2)])
def test_a_fault_planted_in_a_real_model_is_traced_to_its_node(test_data, tmp_path, op, factor):
    good = load_model(test_data / "transformers/mobilevit.torchscript.onnx")
    feeds = dict(np.load(test_data / "transformers/mobilevit.npz"))
    bad = good.copy()
    layers = [node for node in bad.graph.nodes if node.op == op and isinstance(node.inputs[1], gs.Constant)]
    victim = layers[len(layers) // 2]
    victim.inputs[1].values = victim.inputs[1].values * np.float32(factor)
    fault, _ = localise(good, bad, feeds, 1e-3, tmp_path, 1)
    assert fault.node == victim.name
    part = load_model(tmp_path / "fault/subgraph.onnx")
    assert ops(part) == [op]
    [actual] = run(part, **load_tensors(tmp_path / "fault/inputs.json")).values()
    assert not np.allclose(actual, load_tensors(tmp_path / "fault/expected.json")[fault.tensor], rtol=1e-2)


@pytest.mark.filterwarnings("error")
def test_masks_in_an_fp16_reference_are_skipped_without_a_warning():
    expected, actual = np.float16([-np.inf, 2]), np.float16([-65504, 3])
    assert divergence.inner_error(expected, actual) == pytest.approx(0.5)
