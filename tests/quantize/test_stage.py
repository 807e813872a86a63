"""INT8 and FP8 through the whole pipeline."""

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import run, write
from tests.precision.lowering import normal
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.check.held_out import split_samples
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.cases import Case, corner_cases
from trt_pipeline.quantize.ties import NEAR_TIE, with_ties_moved
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.tasks.outputs import compare_outputs

RECIPE = """\
name: tiny
source: {onnx: model.onnx}
batch: {min: 1, opt: 4, max: 8}
samples: {npz: in.npz}
precision: int8
check: {threads: 1}
"""
LAYERS = "[first] a = MatMul({x}, {u})  r = Relu(a)  [second] b = MatMul(r, v)  s = Relu(b)  [third] y = MatMul(s, w)"
HEAD = "g (float[B,4,32] x) => (float[B,4,32] y)"
WEIGHTS = {name: normal(32, 32, scale=0.25, seed=seed) for seed, name in enumerate("uvw")}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "model.onnx", f"{HEAD} {{ {LAYERS.format(x='x', u='u')} }}", **WEIGHTS)
    np.savez(tmp_path / "in.npz", x=normal(48, 4, 32))
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path


def quantise(folder, *overrides):
    return trt_pipeline.run(folder / "recipe.yaml", folder / "out", until="check", overrides=overrides)


def left_out(bundle):
    return {layer.node: layer.reason for layer in bundle.manifest.precision.quantization.float_layers}


@pytest.mark.slow
@pytest.mark.parametrize("type_name", ["int8", "fp8"])
def test_the_demo_becomes_a_checked_plan(tmp_path, type_name):
    bundle = trt_pipeline.run(
        DEMO_RECIPE, tmp_path / "out", until="build", overrides=[f"precision={type_name}", "check.threads=1"]
    )
    record = bundle.manifest.precision
    assert record.type == type_name
    assert record.quantization.multiplications[type_name] > 0.85
    assert "only 8 samples" in record.warnings[0]
    assert bundle.engine.fused_attentions == 1
    [whole] = (trial for trial in bundle.manifest.check.trials if trial.case == "all samples")
    assert whole.comparisons[0].metrics["expected"] > 0
    assert type_name.upper() in (bundle.path / "report.html").read_text()


@pytest.mark.parametrize(("type_name", "scales"), [("int8", "weights"), ("fp8", "weights"), ("int8", "outputs")])
def test_tensorrt_builds_every_kind_of_layer(folder, type_name, scales):
    text = """g (float[B,3,8,8] x) => (float[B,2,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, stem)  r = Relu(a)  d = Conv<group=16, pads=[1,1,1,1]>(r, depth)  e = Add(d, r)
        f = Conv<group=2>(e, grouped)  u = ConvTranspose<strides=[2,2]>(f, up)  v = ConvTranspose<group=2>(u, grouped)
        p = GlobalAveragePool(v)  q = Flatten(p)  h = Gemm<transB=1>(q, dense)  t = Reshape(h, shape)
        l = Conv(t, line)  y = MatMul(l, last) }"""
    sizes = {"stem": (16, 3, 3, 3), "depth": (16, 1, 3, 3), "grouped": (16, 8, 1, 1), "up": (16, 16, 2, 2)}
    sizes |= {"dense": (32, 16), "line": (2, 2, 1), "last": (16, 5)}
    weights = {name: normal(*shape, scale=0.3) for name, shape in sizes.items()}
    write(folder / "model.onnx", text, shape=np.array([0, 2, 16]), **weights)
    np.savez(folder / "in.npz", x=normal(8, 3, 8, 8))
    options = (
        f"precision={{type: {type_name}, channel_scales: {scales}, min_share: {0.05 if type_name == 'fp8' else 1}}}"
    )
    bundle = trt_pipeline.run(folder / "recipe.yaml", folder / "out", until="build", overrides=[options])
    lacking = [reason for reason in left_out(bundle).values() if "no FP8 kernel" in reason]
    assert (len(lacking), len(left_out(bundle))) == ((4, 4) if type_name == "fp8" else (0, 0))
    assert bundle.engine.kernels


def test_the_result_is_checked_on_other_samples_and_is_close_to_the_users_model(folder):
    bundle = quantise(folder)
    details = bundle.manifest.precision.quantization
    assert (details.calibration_samples, details.held_out_samples, details.multiplications) == (35, 13, {"int8": 1})
    x = normal(8, 4, 32, seed=9)
    wanted, got = (
        run(load_model(path), x=x)["y"] for path in (folder / "model.onnx", bundle.path / "graphs/precision.onnx")
    )
    assert 1e-3 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.05
    assert "It was checked on 13 others" in (bundle.path / "report.html").read_text()


def test_held_out_samples_that_calibration_did_not_prepare_for_calibrate_too(folder):
    x = normal(48, 4, 32) * np.float32(np.where(np.arange(48) < 13, 4, 1))[:, None, None]
    np.savez(folder / "in.npz", x=x)
    bundle = quantise(folder)
    assert bundle.manifest.precision.quantization.held_out_samples == 0
    assert "the same ones checked it" in bundle.manifest.precision.warnings[0]
    wanted, got = (
        run(load_model(path), x=x[:8])["y"] for path in (folder / "model.onnx", bundle.path / "graphs/precision.onnx")
    )
    assert np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.05


@pytest.mark.parametrize(
    ("count", "largest", "held_out"), [(8, 8, 0), (44, 8, 0), (63, 8, 13), (256, 8, 61), (63, 64, 0)]
)
def test_samples_are_held_out_only_if_enough_remain(count, largest, held_out):
    profiles = [{"x": ShapeRange(min=(1, 3), opt=(4, 3), max=(largest, 3))}]
    corners = corner_cases(profiles, {"x": 0})
    cases = corners + [Case(f"{n}", 0, {"x": (4, 3)}, n, {"x": 0}) for n in range(5 + largest, count, 4)]
    parts = split_samples(corners, cases, count)
    checked = {(case.start + slot) % count for case in parts.checked for slot in range(case.slots)}
    assert (len(parts.held_out), parts.checked[:3]) == (held_out, corners)
    assert parts.held_out == (checked if held_out else set())


def test_a_tighter_limit_leaves_layers_out_and_reuses_the_calibration(folder, empty_cache):
    loose = quantise(folder).manifest.precision.quantization
    assert not loose.calibration_cached
    tight = quantise(folder, f"precision.limit={loose.error * 1.3}").manifest.precision.quantization
    assert tight.calibration_cached
    assert tight.multiplications == pytest.approx({"int8": 2 / 3, "fp16": 1 / 3})
    assert "change the answers most" in tight.float_layers[0].reason


def test_a_limit_that_cannot_be_met_says_what_can(folder):
    one = quantise(folder, "precision.keep_fp16.nodes=[second, third]", "precision.min_share=0.3")
    assert left_out(one) == {"second": "the recipe keeps it", "third": "the recipe keeps it"}
    limit = one.manifest.precision.quantization.error * 1.05
    with pytest.raises(CheckFailed, match=r"(?s)with 67% of .*It is met with 33%: set precision.min_share to 0.33"):
        quantise(folder, f"precision.limit={limit}")
    with pytest.raises(CheckFailed, match="with 100% of"):
        quantise(folder, f"precision.limit={limit}", "precision.force.ops=[MatMul]")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("samples.npz=null", "INT8 takes its ranges from the samples"),
        ("precision.keep_fp16.ops=[MatMul]", 'no layer can be INT8: "first" cannot, as the recipe keeps it'),
        ("precision.keep_fp16.nodes=[frist]", 'Did you mean "first"'),
    ],
)
def test_refusals_name_their_cause(folder, override, message):
    with pytest.raises(InputError, match=message):
        quantise(folder, override)


def test_verify_allows_for_ties_and_no_more(folder):
    bundle = quantise(folder, "check.tolerance.relative=0.5")
    final = load_model(bundle.path / "graphs/precision.onnx")

    def passes(engine):
        cases = (read_case(bundle, case) for case in bundle.manifest.golden)
        criteria = bundle.manifest.check.criteria
        return all(c.passed for feeds, wanted in cases for c in compare_outputs(wanted, run(engine, **feeds), criteria))

    assert passes(with_ties_moved(final, -NEAR_TIE))
    assert not passes(with_ties_moved(final, 0.02))


def quantised_elsewhere(folder, scale):
    pairs = "xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)  ud = DequantizeLinear(uq, t, z)"
    weights = WEIGHTS | {"s": np.float32(scale), "t": np.float32(0.008), "z": np.int8(0)}
    weights["uq"] = np.rint(weights.pop("u") / 0.008).astype(np.int8)
    body = LAYERS.format(x="xd", u="ud").replace("s = Relu", "m = Relu").replace("(s, w)", "(m, w)")
    write(folder / "theirs.onnx", f"{HEAD} {{ {pairs}  {body} }}", **weights)
    return "source.onnx=theirs.onnx"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_model_quantised_elsewhere_is_reported_as_it_is(folder, precision):
    manifest = quantise(folder, quantised_elsewhere(folder, 0.03), f"precision={precision}").manifest
    assert (manifest.precision.type, manifest.precision.quantization.foreign) == ("int8", True)
    assert manifest.precision.quantization.multiplications["int8"] == pytest.approx(1 / 3)
    assert any("what rounding its weights cost is not known" in warning for warning in manifest.check.warnings)


def test_a_reference_tells_a_ruined_model_from_a_good_one(folder):
    options = ["precision=fp16", "check.reference=model.onnx"]
    good = quantise(folder, quantised_elsewhere(folder, 0.03), *options)
    assert not good.manifest.check.warnings
    with pytest.raises(CheckFailed, match="quantised graph differs"):
        quantise(folder, quantised_elsewhere(folder, 3), *options)


@pytest.mark.parametrize(
    ("tail", "output"),
    [
        ("y = Add(p, offset)", "float[B,4,32] y"),
        ("m = ReduceMean<axes=[2]>(x)  o = Mul(m, offset)  y = Add(p, o)", "float[B,4,32] y"),
        ("m = ReduceMean<axes=[1], keepdims=0>(p)  y = Add(m, offset)", "float[B,32] y"),
        ("m = ReduceMean<axes=[1], keepdims=0>(p)  embedding = Add(m, offset)", "float[B,32] embedding"),
        ("m = ReduceMean<axes=[1,2], keepdims=0>(p)  y = Add(m, offset)", "float[B] y"),
    ],
)
def test_a_large_offset_does_not_hide_a_ruined_model(folder, tail, output):
    def save(name, first, **weights):
        body = f"g (float[B,4,32] x) => ({output}) {{ {first}  {tail} }}"
        write(folder / name, body, 17, u=WEIGHTS["u"], offset=np.float32(-100 if "Mul" in tail else -20), **weights)

    def check(scale):
        first = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  p = MatMul(d, u)"
        save("theirs.onnx", first, s=np.float32(scale), z=np.int8(0))
        return quantise(folder, "source.onnx=theirs.onnx", "precision=fp32", "check.reference=model.onnx")

    save("model.onnx", "p = MatMul(x, u)")
    assert check(0.03).manifest.stages["check"].status == "passed"
    with pytest.raises(CheckFailed, match="quantised graph differs"):
        check(30)  # every input rounds to zero
