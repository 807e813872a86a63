"""No sample that the user gave may overflow at any corner."""

import numpy as np
import pytest
from PIL import Image

import trt_pipeline
from tests.graphs import run, write
from tests.inputs.words import TOKENIZER
from tests.precision.lowering import W, normal
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.precision.ranges import RangeMeter

SQUARES = "a = MatMul(x, w)  [square] q = Mul(a, a)  r = Sqrt(q)  y = MatMul(r, w)"
OVER_TIME = "profiles: {x: {min: [1,1,32], opt: [2,8,32], max: [2,64,32]}}"
BATCH = "batch: {min: 1, opt: 2, max: 4}"


def narrowed(folder, graph, recipe, x=None, **weights):
    write(folder / "m.onnx", graph, **weights or {"w": W})
    if x is not None:
        np.savez(folder / "in.npz", x=x)
    (folder / "r.yaml").write_text(f"source: {{onnx: m.onnx}}\ncheck: {{threads: 1}}\n{recipe}")
    return trt_pipeline.run(folder / "r.yaml", folder / "out", until="check")


def error(bundle, **feeds):
    paths = bundle.path.with_name("m.onnx"), bundle.path / "graphs/precision.onnx"
    return relative_error(*(run(load_model(path), **feeds)["y"] for path in paths))


@pytest.mark.parametrize("limit", [256, 10])
def test_a_sample_that_is_loud_only_beyond_the_optimal_length(tmp_path, limit):
    x = normal(40, 64, 32)
    x[21, 50] *= 1000
    graph = f"g (float[B,T,32] x) => (float[B,T,32] y) {{ {SQUARES} }}"
    bundle = narrowed(tmp_path, graph, f"{OVER_TIME}\nsamples: {{npz: in.npz, limit: {limit}}}", x)
    assert error(bundle, x=x[21:22]) < 2e-3 and bundle.manifest.precision.weight_coverage == 1


@pytest.mark.parametrize("precision", ["fp16", "{type: int8, keep_fp16: {nodes: [last]}}"])
def test_a_sample_that_the_limit_leaves_out(tmp_path, precision):
    x = normal(40, 32)
    x[21] *= 1000
    graph = """g (float[B,32] x) => (float[B,32] y, float[B,32] z) {
        z = MatMul(x, w)  q = Mul(x, x)  r = Sqrt(q)  [last] y = MatMul(r, w) }"""
    recipe = f"{BATCH}\nsamples: {{npz: in.npz, limit: 10}}\nprecision: {precision}"
    assert error(narrowed(tmp_path, graph, recipe, x), x=x[21:22]) < 2e-3


def test_forcing_a_node_that_such_a_sample_overflows_fails(tmp_path):
    x = normal(40, 32)
    x[21] *= 1000
    recipe = f"{BATCH}\nsamples: {{npz: in.npz, limit: 10}}\nprecision: {{force: {{nodes: [square]}}}}"
    with pytest.raises(CheckFailed, match="misses the tolerance"):
        narrowed(tmp_path, f"g (float[B,32] x) => (float[B,32] y) {{ {SQUARES} }}", recipe, x)


def test_a_sum_along_the_first_axis_is_measured_at_the_largest_batch(tmp_path):
    x = normal(256, 32, scale=0.1)
    x[128:] += 1200
    graph = """g (float[B,32] x) => (float[1,32] y) {
        a = MatMul(x, eye)  s = ReduceSum(a, axes)  t = Mul(s, k)  y = MatMul(t, w) }"""
    recipe = "batch: {min: 1, opt: 2, max: 64}\nsamples: {npz: in.npz}"
    weights = {"w": W, "eye": np.eye(32, dtype=np.float32), "axes": np.array([0]), "k": np.float32(0.01)}
    assert error(narrowed(tmp_path, graph, recipe, x, **weights), x=x[-64:]) < 2e-3


def test_every_sample_of_an_input_without_a_batch_axis_is_checked(tmp_path):
    x = normal(12, 16, 32)
    x[7] *= 1000
    bundle = narrowed(tmp_path, f"g (float[16,32] x) => (float[16,32] y) {{ {SQUARES} }}", "samples: {npz: in.npz}", x)
    assert error(bundle, x=x[7]) < 2e-3
    assert len({trial.case for trial in bundle.manifest.check.trials}) == 12


def test_a_photo_that_the_limit_leaves_out_is_part_of_the_cache_key(tmp_path):
    (tmp_path / "photos").mkdir()
    graph = "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { a = Conv(x, w)  q = Mul(a, a)  r = Sqrt(q)  y = Conv(r, v) }"
    weights = {"w": np.abs(normal(3, 3, 1, 1)) * 200, "v": normal(3, 3, 1, 1)}
    for grey, is_right in ((10, False), (255, True)):
        for number in range(4):
            Image.new("L", (4, 4), grey if number == 1 else 10).save(tmp_path / f"photos/{number}.png")
        bundle = narrowed(tmp_path, graph, "samples: {images: photos, limit: 2}", **weights)
        assert (error(bundle, x=np.ones((1, 3, 4, 4), np.float32)) < 2e-3) == is_right


@pytest.fixture
def measured(monkeypatch, empty_cache):
    """The shape of each batch whose ranges are measured."""
    shapes, add = [], RangeMeter.add

    def spy(meter, feeds):
        shapes.append(next(iter(feeds.values())).shape)
        return add(meter, feeds)

    monkeypatch.setattr(RangeMeter, "add", spy)
    return shapes


def test_corners_that_differ_only_in_their_batch_cost_nothing_more(tmp_path, measured):
    graph = f"g (float[B,32] x) => (float[B,32] y) {{ {SQUARES} }}"
    narrowed(tmp_path, graph, f"{BATCH}\nsamples: {{npz: in.npz}}", normal(39, 32))
    assert sum(shape[0] for shape in measured) == 39


@pytest.mark.parametrize(("scale", "padded"), [(1, 2), (4000, 12)])
def test_short_sentences_are_padded_further_only_if_growth_could_overflow(tmp_path, measured, scale, padded):
    (tmp_path / "tokenizer.json").write_text(TOKENIZER)
    (tmp_path / "lines.txt").write_text("bad film\na good film\ngood\n" * 3 + "bad\nfilm\n" + "a good film " * 5)
    graph = "g (int64[1,L] input_ids) => (float[1,L,32] y) { e = Gather(table, input_ids)  y = MatMul(e, w) }"
    recipe = "profiles: {input_ids: {min: [1,8], opt: [1,8], max: [1,128]}}\nsamples: {text: lines.txt}"
    narrowed(tmp_path, graph, recipe, w=W, table=normal(8, 32, scale=scale))
    assert measured.count((1, 128)) == padded
