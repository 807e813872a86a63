"""Whole runs in which `check` once saw nothing wrong, because of what it measured or what it was given."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from tests import graphs
from tests.graphs import write
from tests.precision.lowering import normal
from trt_pipeline import InputError, run
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.check.unquantised import without_activation_qdq
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.io import load_model
from trt_pipeline.tasks.outputs import compare_outputs

WEIGHTS = normal(16, 16, scale=0.25)


def check(folder, *overrides):
    recipe = folder / "recipe.yaml"
    recipe.write_text("source: {onnx: m.onnx}\nbatch: {opt: 4, max: 4}\nsamples: {npz: in.npz}\ncheck: {threads: 1}")
    return run(recipe, folder / "out", until="check", overrides=overrides)


def test_real_tokens_are_kept_right_beside_padding_and_the_engine_is_held_to_that(tmp_path):
    graph = """g (float[B,12,16] x, bool[B,12] mask) => (float[B,12,16] y) {
        h = MatMul(x, w) up = Add(h, offset) down = Sub(up, offset) p = MatMul(down, w)
        real = Unsqueeze(mask, last) y = Where(real, p, fill) }"""
    write(tmp_path / "m.onnx", graph, w=WEIGHTS, offset=np.float32(900), fill=np.float32(-1000), last=np.int64([2]))
    feeds = {"x": normal(16, 12, 16), "mask": (np.arange(12) + np.arange(16)[:, None]) % 4 == 0}
    np.savez(tmp_path / "in.npz", **feeds)
    bundle = check(tmp_path)
    paths = tmp_path / "m.onnx", bundle.path / "graphs/precision.onnx"
    wanted, got = (graphs.run(load_model(path), **feeds)["y"][feeds["mask"]] for path in paths)
    assert np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.01

    _, expected = read_case(bundle, bundle.manifest.golden[0])
    engine = {"y": np.where(expected["y"] == -1000, -1000, 1.16 * expected["y"])}
    assert not compare_outputs(expected, engine, bundle.manifest.check.criteria)[0].passed


def test_a_small_class_that_fp16_would_lose_is_kept(tmp_path):
    graph = """g (float[B,2,64,64] x) => (int64[B,64,64] y) {
        h = Conv(x, w) up = Add(h, offset) y = ArgMax<axis=1, keepdims=0>(up) }"""
    write(tmp_path / "m.onnx", graph, w=np.eye(2, dtype=np.float32)[..., None, None], offset=np.float32(2000))
    x = np.zeros((8, 2, 64, 64), np.float32)
    x[:, 0], x[:, 1, :4, :4] = 4, 4.25
    np.savez(tmp_path / "in.npz", x=x)
    bundle = check(tmp_path, "check.outputs.y.agreement=0.99")
    assert graphs.run(load_model(bundle.path / "graphs/precision.onnx"), x=x)["y"].sum() == 8 * 16


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(12):
        Image.new("RGB", (64, 64), (114, 114, 114)).save(tmp_path / "photos" / f"{number:02}.png")
    return tmp_path / "photos"


def detect(photos, *overrides):
    overrides = [f"samples.images={photos}", "batch=1", "precision=fp32", *overrides]
    return run(DEMO_RECIPE, photos.with_name("out"), until="check", overrides=overrides)


def test_samples_without_a_detection_stop_the_run(photos):
    with pytest.raises(InputError, match="no sample had a detection"):
        detect(photos)
    with pytest.raises(InputError, match="scores no box above"):
        detect(photos, "surgery=[]", "precision=int8")
    timed = run(DEMO_RECIPE, photos.with_name("out"), until="check", overrides=["samples=noise", "batch=1"])
    assert timed.manifest.precision.timing_only


def test_the_only_sample_with_a_detection_becomes_golden(photos):
    shutil.copy(min(DEMO_RECIPE.with_name("samples").glob("*g")), photos / "10.png")
    bundle = detect(photos)
    case = bundle.manifest.golden[-1]
    assert case.samples == ["10.png"] and read_case(bundle, case)[1]["num_detections"].any()


def test_outputs_that_are_always_zero_stop_the_run(tmp_path):
    write(tmp_path / "m.onnx", "g (float[B,16] x) => (float[B,16] y) { y = Relu(x) }")
    np.savez(tmp_path / "in.npz", x=-np.abs(normal(8, 16)))
    with pytest.raises(InputError, match="all zeros for every sample"):
        check(tmp_path)


#: Ways to quantise the input of a MatMul, with the zero point that each has.
FORMS = {
    "pair": ("q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w)", np.int8(0)),
    "asymmetric": ("q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w)", np.uint8(120)),
    "apart": ("q = QuantizeLinear(x, s, z) f = Flatten(q) d = DequantizeLinear(f, s, z) y = MatMul(d, w)", np.int8(0)),
    "operator": (
        "q = QuantizeLinear(x, s, z) p = QLinearMatMul(q, s, z, v, t, z, t, z) y = DequantizeLinear(p, t, z)",
        np.int8(0),
    ),
}


@pytest.mark.parametrize(("body", "zero"), FORMS.values(), ids=FORMS)
def test_a_quantised_source_that_clips_its_values_fails_without_a_reference(tmp_path, body, zero):
    def with_scale(scale):
        weights = {"w": WEIGHTS, "v": np.rint(WEIGHTS / 0.03).astype(np.int8), "t": np.float32(0.03), "z": zero}
        write(tmp_path / "m.onnx", f"g (float[B,16] x) => (float[B,16] y) {{ {body} }}", s=np.float32(scale), **weights)
        legalized = zero or "QLinear" in body
        return check(tmp_path, "precision=fp32", "surgery=[legalize]" if legalized else "surgery=[]")

    np.savez(tmp_path / "in.npz", x=normal(16, 16))
    assert with_scale(0.03).manifest.check.quantised_criteria
    with pytest.raises(CheckFailed, match="quantised graph differs"):
        with_scale(1e-4)


@pytest.mark.parametrize(("top", "largest"), [(3, 9), (6, 6)])
def test_an_activation_that_a_quantiser_folded_into_its_range_stays(top, largest):
    graph = "g (float[3] x) => (float[3] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = without_activation_qdq(graphs.parse(graph, s=np.float32(top / 255), z=np.int8(-128)))
    assert graphs.run(model, x=np.float32([-1, 2**-10, 9]))["y"].tolist() == [0, 2**-10, largest]


def test_new_external_weights_of_the_reference_are_compared_anew(tmp_path):
    graph = "g (float[B,16] x) => (float[B,16] y) { y = MatMul(x, w) }"
    write(tmp_path / "m.onnx", graph, w=WEIGHTS)
    external = {"save_as_external_data": True, "location": "float.data", "size_threshold": 0}
    onnx.save(graphs.parse_proto(graph, w=WEIGHTS), tmp_path / "float.onnx", **external)
    np.savez(tmp_path / "in.npz", x=normal(8, 16))
    assert "reference/float.data" in check(tmp_path, "check.reference=float.onnx").manifest.inputs
    (tmp_path / "new.data").write_bytes((-WEIGHTS).tobytes())
    (tmp_path / "new.data").replace(tmp_path / "float.data")
    with pytest.raises(CheckFailed):
        check(tmp_path, "check.reference=float.onnx")


def test_a_limit_that_repeats_the_float_default_is_not_taken_from_the_cache_of_none(tmp_path):
    graph = """g (float[B,16] x) => (int64[B] y) {
        q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = ArgMax<axis=1, keepdims=0>(d) }"""
    write(tmp_path / "m.onnx", graph, s=np.float32(0.05))
    np.savez(tmp_path / "in.npz", x=np.abs(normal(128, 16)))
    check(tmp_path, "precision=fp32")
    with pytest.raises(CheckFailed, match="under the limit of 1"):
        check(tmp_path, "precision=fp32", "check.tolerance.agreement=1")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("kinds.n=nonsense", 'unknown kind "nonsense"'),
        ("kinds.n=classes", "cannot be read as classes"),
        ("kinds.y=label_map", "cannot be read as label_map"),
        ("outputs.n.relative=0.1", "Integers take agreement"),
        ("outputs.n.top_class=0.9", "top_class cannot be measured"),
        ("outputs.y.agreement=0.9", "top_k beside it"),
        ("outputs.y.top_k=16", "more than top_k"),
        ("tolerance.top_class=0.99", "class_names can settle"),
        ("detections.iou=0.5", "no pass gives this graph detections"),
    ],
)
def test_a_key_that_cannot_act_is_refused(tmp_path, override, message):
    graph = "g (float[B,4,16] x) => (float[B,4,16] y, int64[B,4,1] n) { y = MatMul(x, w) n = ArgMax<axis=2>(x) }"
    write(tmp_path / "m.onnx", graph, w=WEIGHTS)
    np.savez(tmp_path / "in.npz", x=normal(8, 4, 16))
    with pytest.raises(InputError, match=message):
        check(tmp_path, "precision=fp32", f"check.{override}")


@pytest.mark.parametrize(
    ("override", "message"),
    [("tolerance.relative=0.1", "Use check.detections"), ("kinds.detection_boxes=tensor", "no kind of its own")],
)
def test_a_key_for_single_outputs_cannot_act_on_detections(photos, override, message):
    with pytest.raises(InputError, match=message):
        detect(photos, f"check.{override}")
