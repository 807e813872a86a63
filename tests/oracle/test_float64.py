import numpy as np
import pytest

from tests.graphs import parse, run
from trt_pipeline import StageFailed
from trt_pipeline import run as run_recipe
from trt_pipeline.graph.io import save_model
from trt_pipeline.oracle.float64 import why_float64_matters, without_float64

NOW = 1.7e9


def since(offset):
    return parse("g (double[B,2] time) => (double[B,2] y) { y = Sub(time, start) }", start=np.float64(offset))


def test_an_input_loses_its_last_digits_and_the_ends_keep_their_type():
    model, times = since(NOW), np.array([[NOW + 60, NOW + 200]])
    outputs = run(without_float64(model), time=times)
    assert (outputs["y"].dtype, outputs["y"].tolist()) == (np.float64, [[0, 256]])
    assert run(model, time=times)["y"].tolist() == [[60, 200]]


def test_a_cast_to_float64_inside_a_branch_gains_nothing():
    model = parse("""g (bool c, int64 n) => (int64 y) { y = If(c) <
        then_branch = a () => (int64 p) { wide = Cast<to=11>(n) p = Cast<to=7>(wide) },
        else_branch = b () => (int64 q) { q = Identity(n) }> }""")
    assert run(without_float64(model), c=np.array(True), n=np.array(2**24 + 1))["y"] == 2**24
    assert '"wide"' in why_float64_matters(model)


def test_a_graph_without_float64_is_not_copied():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert without_float64(model) is model and not why_float64_matters(model)


@pytest.mark.parametrize("offset", [0, NOW])
def test_a_run_fails_and_names_the_input_only_if_the_digits_matter(offset, tmp_path):
    save_model(since(offset), tmp_path / "model.onnx")
    np.savez(tmp_path / "times.npz", time=offset + np.random.default_rng(0).uniform(1, 300, (4, 2)))
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("{source: {onnx: model.onnx}, batch: 2, samples: {npz: times.npz}, precision: fp32}")
    if offset:
        with pytest.raises(StageFailed, match='take "time" as float32'):
            run_recipe(recipe, tmp_path / "out", until="check")
    else:
        assert run_recipe(recipe, tmp_path / "out", until="check").manifest.check.passed
