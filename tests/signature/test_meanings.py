"""Models that are no detector, classifier or encoder, from `init` to `infer`. ONNX Runtime says what is right."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import trt_pipeline
from tests.graphs import write
from tests.inputs.words import TOKENIZER, WORDS
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.cli.init import init
from trt_pipeline.errors import InputError

TALLY = """g (int64[B,T] input_ids) => (float[B,2] y) {
    rows = Gather(table, input_ids) y = ReduceSum<keepdims=0>(rows, one) }"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def started(samples, *keys, overrides=("precision=fp32",), until="check"):
    """`m.onnx` through `init` and `run`. `samples` is a name, or the arrays of `in.npz`."""
    if isinstance(samples, dict):
        np.savez("in.npz", **samples)
        samples = "in.npz"
    init("m.onnx", Path("r.yaml"), Path(samples), list(keys), force=True)
    return trt_pipeline.run("r.yaml", "out", until=until, overrides=overrides)


def original(**feeds):
    return onnxruntime.InferenceSession("m.onnx").run(None, feeds)


def answers(bundle, name="y", **arrays):
    np.savez("ask.npz", **arrays)
    return [np.array(result["outputs"][name]) for result in trt_pipeline.infer(bundle, "ask.npz", cpu=True)]


def photos(*sizes):
    Path("photos").mkdir()
    for number, (width, height) in enumerate(sizes):
        pixels = np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/{number}.png")
    return "photos"


def planes(path):
    return np.float32(Image.open(path)).transpose(2, 0, 1)[None] / 255


def test_an_array_reaches_the_model_whole_or_not_at_all():
    write("m.onnx", "g (float[B,T] x) => (float[B,1] y) { y = ReduceSum(x, one) }", one=[1])
    profiles = "profiles=[{x: [1, 100]}, {x: {min: [1, 101], opt: [1, 200], max: [1, 1000]}}]"
    bundle = started({"x": normal(2, 100)}, overrides=["precision=fp32", "batch=", profiles])
    assert answers(bundle, x=np.ones((1, 900), np.float32)) == [900]
    with pytest.raises(InputError, match="1001"):
        answers(bundle, x=np.ones((1, 1001), np.float32))


def test_a_state_has_its_batch_on_the_second_axis():
    text = """g (float[B,4] x, float[2,B,4] h) => (float[B,4] y, float[2,B,4] hn) {
        hn = Add(h, x) y = ReduceMax<axes=[0], keepdims=0>(hn) }"""
    write("m.onnx", text)
    feeds = {"x": normal(5, 4), "h": normal(2, 5, 4, seed=1)}
    bundle = started(feeds)
    assert bundle.manifest.signature.batch_axes == {"x": 0, "h": 1, "y": 0, "hn": 1}
    np.testing.assert_array_equal(np.stack(answers(bundle, "hn", **feeds), axis=1), original(**feeds)[1])
    for case in bundle.manifest.golden:
        fed = read_case(bundle, case)[0]
        rows = [feeds["x"].tolist().index(row) for row in fed["x"].tolist()]
        np.testing.assert_array_equal(fed["h"], feeds["h"][:, rows])


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_lengths_are_cut_with_their_sequences_and_the_engine_builds(op, gates):
    text = f"""g (float[B,T,8] x, int32[B] n) => (float[B,64] y) {{
        steps = Transpose<perm=[1,0,2]>(x) all, last = {op}<hidden_size=4>(steps, w, r, , n)
        row = Squeeze(last, zero) y = MatMul(row, head) }}"""
    write("m.onnx", text, w=normal(1, 4 * gates, 8), r=normal(1, 4 * gates, 4), head=normal(4, 64), zero=[0])
    feeds = {"x": normal(3, 20, 8), "n": np.int32([20, 11, 3])}
    bundle = started(feeds, overrides=(), until="build")
    assert bundle.manifest.precision.type == "fp16"
    for fed in (read_case(bundle, case)[0] for case in bundle.manifest.golden):
        assert 0 < fed["n"].min() <= fed["n"].max() <= fed["x"].shape[1]
    np.testing.assert_allclose(answers(bundle, **feeds), original(**feeds)[0], atol=0.02)


def test_a_decoders_mask_covers_its_past_and_its_tokens():
    text = """g (float[B,T,4] x, float[B,P,4] past, float[B,S,1] seen) => (float[B,4] y, float[B,S,4] present) {
        present = Concat<axis=1>(past, x) kept = Mul(present, seen) y = ReduceSum<keepdims=0>(kept, one) }"""
    write("m.onnx", text, one=[1])
    first = {"x": normal(2, 6, 4), "past": normal(2, 0, 4), "seen": np.ones((2, 6, 1), np.float32)}
    bundle = started(first)
    [profile] = trt_pipeline.load_recipe("r.yaml").profiles
    for point in ("min", "opt", "max"):
        x, past, seen = (getattr(profile[name], point)[1] for name in first)
        assert seen == x + past
    step = {"x": normal(1, 1, 4), "past": normal(1, 9, 4), "seen": np.ones((1, 10, 1), np.float32)}
    for feeds in (first, step):
        np.testing.assert_allclose(answers(bundle, **feeds), original(**feeds)[0], atol=1e-5)


def test_prompts_are_not_a_batch_beside_images():
    text = """g (float[B,3,8,8] image, float[P,3] prompts) => (float[B,P] y) {
        colour = ReduceMean<axes=[2,3], keepdims=0>(image) y = Gemm<transB=1>(colour, prompts) }"""
    write("m.onnx", text)
    feeds = {"image": np.abs(normal(2, 3, 8, 8)).clip(0, 1), "prompts": normal(5, 3)}
    bundle = started(feeds)
    np.testing.assert_allclose(answers(bundle, **feeds), original(**feeds)[0], atol=1e-5)


def test_rows_that_are_not_samples_are_all_given():
    text = """g (float[1,3,4,4] image) => (float[N,4] y) {
        rows = Reshape(image, four) top = ReduceMax<axes=[1], keepdims=0>(rows)
        bright = Greater(top, limit) at = NonZero(bright) picks = Squeeze(at, zero) y = Gather(rows, picks) }"""
    write("m.onnx", text, four=[-1, 4], zero=[0], limit=np.float32(0.8))
    bundle = started(photos((4, 4), (4, 4)), "build.backend=tensorrt")
    for result in trt_pipeline.infer(bundle, "photos", cpu=True):
        assert "classes" not in result
        np.testing.assert_allclose(result["outputs"]["y"], original(image=planes(result["file"]))[0], atol=1e-6)
    with pytest.raises(InputError, match="cannot be drawn"):
        trt_pipeline.infer(bundle, "photos", output="drawn", cpu=True)


def test_a_spectrogram_is_no_image_and_a_waveform_has_no_top_class():
    text = "g (float[B,1,80,T] mel) => (float[B,T] y) { y = ReduceMean<axes=[1,2], keepdims=0>(mel) }"
    write("m.onnx", text)
    signature = started({"mel": normal(3, 1, 80, 50).cumsum(axis=3)}).manifest.signature
    assert (signature.inputs["mel"].kind, signature.outputs["y"].kind) == ("tensor", "tensor")
    Path("clips").mkdir()
    Path("clips/a.wav").write_bytes(b"RIFF")
    with pytest.raises(InputError, match="no input takes sound"):
        started("clips")


def test_a_model_that_takes_any_size_gets_each_photo_as_it_is():
    write("m.onnx", "g (float[B,3,H,W] x) => (float[B,2,H,W] y) { y = Conv(x, w) }", w=normal(2, 3, 1, 1))
    for result in trt_pipeline.infer(started(photos((30, 21), (17, 40))), "photos", cpu=True):
        np.testing.assert_allclose(result["outputs"]["y"], original(x=planes(result["file"]))[0][0], atol=1e-5)


def test_a_recogniser_gets_its_own_height_whatever_the_photos_have():
    text = """g (float[B,3,H,W] x) => (float[B,2,W] y) {
        row = Conv<strides=[48,1], pads=[0,0,16,0]>(x, w) y = Squeeze(row, two) }"""
    write("m.onnx", text, w=normal(2, 3, 48, 1), two=[2])
    started(photos((200, 40), (90, 40)))
    bounds = trt_pipeline.load_recipe("r.yaml").profiles[0]["x"]
    assert bounds.min[2] == bounds.max[2] == 48


def test_arrays_of_an_unknown_scale_give_no_way_to_prepare_photos():
    write("m.onnx", "g (float[B,3,8,8] x) => (float[B,2,8,8] y) { y = Conv(x, w) }", w=normal(2, 3, 1, 1))
    bundle = started({"x": 7 * normal(4, 3, 8, 8)})
    assert not bundle.manifest.preprocessing
    with pytest.raises(InputError, match="scale"):
        trt_pipeline.infer(bundle, photos((8, 8)), cpu=True)


@pytest.fixture
def tally():
    """It counts the words "good" and "bad"."""
    write("m.onnx", TALLY, table=np.float32([[word == "good", word == "bad"] for word in WORDS]), one=[1])
    Path("tokenizer.json").write_text(TOKENIZER)


def test_text_is_cut_only_when_asked_and_then_says_so(tally):
    long = "good " * 300 + "bad"
    Path("lines.txt").write_text(f"bad\n{long}\n")
    bundle = started("lines.txt")
    assert [one["outputs"]["y"] for one in trt_pipeline.infer(bundle, "lines.txt", cpu=True)] == [[0, 1], [300, 1]]
    with pytest.raises(InputError, match="max_length"):
        trt_pipeline.infer(bundle, text=long * 3, cpu=True)
    [cut] = trt_pipeline.infer(started("lines.txt", "samples.max_length=12"), text=long, cpu=True)
    assert (cut["outputs"]["y"], cut["truncated"]) == ([10, 0], {"tokens": 303, "read": 12})


@pytest.mark.parametrize(
    ("header", "keys"), [("question,context", []), ("left,right", ["samples.text_column=[left, right]"])]
)
def test_both_texts_of_a_pair_reach_the_model(tally, header, keys):
    Path("pairs.csv").write_text(f"{header}\na good film,a bad bad film\n")
    bundle = started("pairs.csv", *keys)
    assert trt_pipeline.infer(bundle, "pairs.csv", cpu=True)[0]["outputs"]["y"] == [1, 2]
    assert trt_pipeline.infer(bundle, text="bad", text_pair="good good", cpu=True)[0]["outputs"]["y"] == [2, 1]


def test_a_second_text_is_never_dropped(tally):
    Path("pairs.csv").write_text("query,snippet\na good film,a bad bad film\n")
    with pytest.raises(InputError, match=r'"query" and "snippet".*text_column'):
        started("pairs.csv")
    assert not Path("r.yaml").exists()


def test_twelve_logits_of_uneven_scales_are_classes():
    weights = normal(32, 12) * np.geomspace(0.01, 1, 12, dtype=np.float32)
    write("m.onnx", "g (float[B,32] x) => (float[B,12] logits) { logits = MatMul(x, w) }", w=weights)
    x = normal(16, 32, seed=1)
    results = trt_pipeline.infer(started({"x": x}), "in.npz", cpu=True)
    assert [result["classes"][0]["class"] for result in results] == original(x=x)[0].argmax(axis=1).tolist()


def test_normalised_keypoints_come_back_in_the_photos_pixels():
    text = """g (float[B,3,8,8] x) => (float[B,2,12] y) {
        mean = ReduceMean<axes=[2,3], keepdims=0>(x) cube = Unsqueeze(mean, two) level = ReduceMax<axes=[1]>(cube)
        nothing = Mul(level, zero) y = Add(nothing, rows) }"""
    rows = np.float32([[0.25, 0.25, 0.75, 0.5, 0.9, 0, 0.5, 0.25, 1, 0.75, 0.5, 1], [0.1, 0.1, 0.2, 0.2, *[0] * 8]])
    write("m.onnx", text, two=[2], zero=np.float32(0), rows=rows)
    sections = f"source: {{onnx: m.onnx}}, batch: {{max: 1}}, samples: {{images: {photos((80, 80))}}}, precision: fp32"
    Path("r.yaml").write_text(f"{{{sections}, surgery: [top_detections: {{keypoint_shape: [2, 3]}}]}}")
    [result] = trt_pipeline.infer(trt_pipeline.run("r.yaml", "out", until="check"), "photos", cpu=True)
    [found] = result["detections"]
    assert (found["box"], found["keypoints"]) == ([20, 20, 60, 40], [[40, 20, 1], [60, 40, 1]])


def test_yolo_split_decodes_a_head_that_yolox_left_undecoded():
    rng = np.random.default_rng(0)
    columns = [
        rng.random((84, 2)),
        rng.normal(0.3, 1, (84, 2)),
        rng.random((84, 1)) ** 30,
        rng.random((84, 3)),
    ]
    text = "g (float[1,3,64,64] x) => (float[1,84,8] y) { level = ReduceMin<keepdims=0>(x) y = Add(level, rows) }"
    write("m.onnx", text, rows=np.hstack(columns, dtype=np.float32)[None])
    sections = f"source: {{onnx: m.onnx}}, samples: {{images: {photos((64, 64))}}}, precision: fp32"
    Path("r.yaml").write_text(f"{{{sections}, surgery: [yolo_split: {{layout: v5}}, nms]}}")
    [result] = trt_pipeline.infer(trt_pipeline.run("r.yaml", "out", until="check"), "photos", cpu=True)
    table = original(x=planes(result["file"]))[0][0]
    row = (table[:, 4:5] * table[:, 5:]).max(axis=1).argmax()
    cells = [(x, y, step) for step in (8, 16, 32) for y in range(64 // step) for x in range(64 // step)]
    *cell, stride = cells[row]
    centre, size = (table[row, :2] + cell) * stride, np.exp(table[row, 2:4]) * stride
    expected = np.hstack([centre - size / 2, centre + size / 2]).clip(0, 64)
    np.testing.assert_allclose(result["detections"][0]["box"], expected, atol=1e-3)
