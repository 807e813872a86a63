"""The pass as a whole: what it changes about a model's ends, what it leaves, and how `init` and `run` use it."""

import numpy as np
import pytest

import trt_pipeline
from tests.graphs import ops, parse, run, write
from tests.surgery.legalize.cases import CASES, CLASSIC, SELECT, case
from tests.surgery.passes import edit, ints, noise
from trt_pipeline.cli.init import init
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.records.engine import Backend
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.legalize import driver
from trt_pipeline.surgery.legalize.rule import Rule
from trt_pipeline.surgery.registry import Step
from trt_pipeline.surgery.support import find_unsupported

RTX = Backend(name="rtx", version="1.7")
RATIO = case("float[N,1,4,4] x, float[1] r", "s = Concat<axis=0>(k, r, r) y = Resize(x, , s)", k=np.float32([1, 1]))


def for_classic(model, version):
    return run_passes(model, [Step.of("legalize")], Context(Backend(name="tensorrt", version=version))).records


def test_only_what_the_chosen_backend_lacks_is_rewritten():
    with pytest.raises(InputError, match="found no node that the backend refuses"):
        for_classic(CASES["scatter add"].model(), "10.16")
    model = case("float[4] x, int64[2,1] i, float[2] u", 'y = ScatterND<reduction="none">(x, i, u)').model()
    for_classic(model, "10.3")
    assert [(node.op, node.attrs) for node in model.graph.nodes] == [("ScatterND", {})]


@pytest.mark.parametrize("name", ["fp16 stft", "dft"])
def test_a_run_for_classic_tensorrt_stops_before_the_gpu_host_would(name, tmp_path):
    save_model(CLASSIC[name].model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "samples.npz", **CLASSIC[name].feeds())
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("{source: {onnx: model.onnx}, batch: 3, samples: {npz: samples.npz}, build: {backend: tensorrt}}")
    with pytest.raises(InputError, match='Add "legalize"'):
        trt_pipeline.run(recipe, tmp_path / "out", until="check")
    cured = trt_pipeline.run(recipe, tmp_path / "out", until="check", overrides=["surgery=[legalize]"])
    assert cured.manifest.check.passed


def test_an_end_of_a_type_that_tensorrt_lacks_is_widened():
    edited = edit(CASES["int16"].model(), "legalize")
    assert edited.signature == ["x int32 [-1,8]", "w int32 [-1,8]", "y int32 [-1,8]"]
    assert '"y" is now int32, as TensorRT has no int16' in edited.record.notes
    x = np.full((1, 8), 200, np.int32)
    assert edited.run(x=x, w=x)["y"][0, 0] == 40000 - 65536
    with pytest.raises(InputError, match="outside that range"):
        edited.run(x=x * 200, w=x)


def test_a_sequence_output_becomes_its_tensors():
    model = parse("g (float[N,2,3] x) => (seq(float[N,3]) y) { y = SplitToSequence<axis=1, keepdims=0>(x) }")
    edited = edit(model, "legalize")
    assert edited.signature[1:] == ["y_0 float32 [-1,3]", "y_1 float32 [-1,3]"]
    np.testing.assert_array_equal(edited.run(x=noise(4, 2, 3))["y_1"], noise(4, 2, 3)[:, 1])


def test_symmetric_quantisation_stays_quantised():
    for name in ("operators np.int8(0)", "operators np.uint8(128)"):
        edited = edit(CASES[name].model(), "legalize")
        assert ("Round" in ops(edited.model), edited.record.requantised) == (False, True)
    edited = edit(CASES["zero point np.uint8(77)"].model(), "legalize")
    assert ("precision: int8" in edited.record.notes[0], edited.record.requantised) == (True, False)


def test_quantised_operators_are_checked_within_the_limits_of_int8(tmp_path):
    save_model(CASES["operators np.int8(0)"].model(), tmp_path / "model.onnx")
    (tmp_path / "recipe.yaml").write_text(
        "source: {onnx: model.onnx}\nbatch: {min: 1, opt: 2, max: 2}\nsamples: noise\nsurgery: [legalize]"
    )
    check = trt_pipeline.run(tmp_path / "recipe.yaml", tmp_path / "out", until="check").manifest.check
    assert check.quantised_criteria.default.relative == 0.15
    assert {trial.subject for trial in check.trials} == {"quantised"}


def test_an_input_that_decides_a_shape_is_refused_until_it_is_fixed():
    (refusal,) = find_unsupported(RATIO.model(), RTX)
    assert refusal.cure is None
    assert 'input "r"' in refusal.reason and "legalize: {constants: {r: VALUE}}" in refusal.reason
    edited = edit(RATIO.model(), {"legalize": {"constants": {"r": 0.5}}})
    assert edited.run(x=noise(3, 1, 4, 4))["y"].shape == (3, 1, 2, 2)
    assert not find_unsupported(edited.model, RTX)


@pytest.mark.parametrize(
    ("constants", "message"),
    [({"rr": 1}, 'Did you mean "r"'), ({"r": [1, 2]}, "not a value"), ({"r": "a"}, "not a value")],
)
def test_a_wrong_constant(constants, message):
    with pytest.raises(InputError, match=message):
        edit(RATIO.model(), {"legalize": {"constants": constants}})


@pytest.mark.parametrize(("op", "rows"), [("Reshape", 1), ("Reshape", 4), ("Expand", 4)])
def test_a_constant_with_the_batch_baked_in(op, rows):
    def model(constant):
        body = f"n = Shape<end=1>(x) s = Concat<axis=0>(n, t) r = {op}(c, s) y = Mul(x, r)"
        return case("float[N,3,2] x", body, t=ints(1, 2), c=constant).model()

    x = noise(3, 3, 2)
    result = edit(model(np.tile(np.float32([2, 3]), (rows, 1, 1))), "legalize").run(x=x)
    np.testing.assert_array_equal(result["y"], x * np.float32([2, 3]))
    with pytest.raises(InputError, match="found no"):  # each sample has its own part
        edit(model(noise(4, 1, 2)), "legalize")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = GatherND(x, t) v = Softmax(s) y = ScatterND(x, t, v)", "does not treat each selected row by itself"),
        ("s = GatherND(x, t) v = CumSum(s, a) y = ScatterND(x, t, v)", "does not treat each selected row by itself"),
        ("o = Not(m) p = NonZero(o) q = Transpose(p) v = GatherND(x, q) y = ScatterND(x, t, v)", "another"),
        ("y = GatherND(x, t)", "depends on the data"),
    ],
)
def test_a_mask_that_is_no_where(body, cause):
    refusals = find_unsupported(case("float[2,4] x", f"{SELECT} {body}", k=np.float32(0), a=np.int64(0)).model(), RTX)
    assert refusals[0].cure is None
    assert cause in refusals[0].reason


def test_an_old_opset_gets_a_free_batch():
    text = """g (float[1,2,2,2] x) => (float[1,32] y) {
        u = Upsample<scales=[1.0,1.0,2.0,2.0]>(x) c = Clip<min=0.0>(u) r = Reshape(c, s) y = Softmax(r) }"""
    assert edit(parse(text, 7, s=ints(1, 32)), "legalize", "dynamic_batch").run(x=noise(3, 2, 2, 2))["y"].shape == (
        3,
        32,
    )


def test_what_our_converter_refuses_goes_through_onnxs():
    model = parse("g (float[1,1,4,4] x) => (float[1,1,2,2] y) { y = Resize(x, s) }", 10, s=np.float32([1, 1, 0.5, 0.5]))
    assert edit(model, "legalize").model.opset == driver.OPSET


def test_slopes_are_read_by_channel_only_if_they_cannot_broadcast(tmp_path):
    slope = np.float32([0.1, 0.2, 0.3])
    for width, shape in ((4, (3, 1, 1)), (3, (3,))):
        text = f"g (float[1,3,2,{width}] x) => (float[1,3,2,{width}] y) {{ y = PRelu(x, s) }}"
        x = -np.ones((1, 3, 2, width), np.float32)
        result = run(load_model(write(tmp_path / "m.onnx", text, 8, s=slope)), x=x)
        np.testing.assert_array_equal(result["y"], x * slope.reshape(shape))


@pytest.fixture
def recipe(tmp_path, empty_cache):
    save_model(CASES["antialias"].model(), tmp_path / "model.onnx")
    init(str(tmp_path / "model.onnx"), tmp_path / "recipe.yaml")
    return tmp_path / "recipe.yaml"


def test_init_adds_it_and_run_names_it(recipe, tmp_path):
    assert trt_pipeline.run(recipe, tmp_path / "out", until="build").plan.is_file()
    with pytest.raises(InputError, match=r'antialiased Resize\. Add "legalize"'):
        trt_pipeline.run(recipe, tmp_path / "out", until="build", overrides=["surgery=[]"])


def test_check_catches_a_wrong_rule(recipe, tmp_path, monkeypatch):
    def without_the_filter(site):
        site.replace(*site.g.node("Resize", [site.input(0), None, site.input(2)], [np.float32], mode="linear"))

    monkeypatch.setitem(driver.RULES, "resize", Rule(("Resize",), without_the_filter, "lost its filter"))
    with pytest.raises(trt_pipeline.CheckFailed):
        trt_pipeline.run(recipe, tmp_path / "out", until="check", force=True)  # init has cached the right graph
