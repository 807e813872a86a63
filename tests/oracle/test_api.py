import numpy as np
import pytest

from tests.graphs import write
from trt_pipeline.errors import InputError
from trt_pipeline.oracle.api import Normalization, Oracle

X = np.array([[1, -2, 3]], np.float32)


@pytest.fixture
def path(tmp_path):
    text = """g (float[N,3] x, int64[N] n) => (float[N,3] y, int64[N] m) {
        [doubler] doubled = Mul(x, two)  y = Relu(doubled)  m = Neg(n) }"""
    return write(tmp_path / "model.onnx", text, two=np.float32(2))


def test_taps_come_after_the_outputs_under_their_aliases(path):
    before = path.read_bytes(), path.stat().st_mtime_ns
    results = Oracle(path, taps={"a": "doubled", "b": "doubled", "fed": "x"}).run({"x": X, "n": [5]})
    assert {name: values.tolist() for name, values in results.items()} == {
        "y": [[2, 0, 6]],
        "m": [-5],
        "a": [[2, -4, 6]],
        "b": [[2, -4, 6]],
        "fed": X.tolist(),
    }
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_subset_needs_only_its_own_inputs(path):
    oracle = Oracle(path, outputs=[], taps=["doubled"])
    assert ([spec.name for spec in oracle.inputs], list(oracle.run({"x": X}))) == (["x"], ["doubled"])


def test_normalises_pixels_by_channel(path):
    oracle = Oracle(path, outputs=[], taps=["x"], normalize=Normalization(1 / 255, [0, 0.5, 1], [1, 0.5, 2]))
    np.testing.assert_allclose(oracle.run({"x": np.array([[255, 255, 0]], np.uint8)})["x"], [[1, 1, -0.5]])
    with pytest.raises(InputError, match="for 2 channels"):
        Oracle(path, outputs=["y"], normalize={"x": Normalization(mean=[0, 1])}).run({"x": X})


def test_results_are_bit_identical_at_a_fixed_thread_count(tmp_path):
    rng = np.random.default_rng(0)
    text = "g (float[64,512] x) => (float y) { p = MatMul(x, w)  y = ReduceSum<keepdims=0>(p) }"
    path = write(tmp_path / "m.onnx", text, w=rng.normal(size=(512, 256)).astype(np.float32))
    feeds = {"x": rng.normal(size=(64, 512)).astype(np.float32)}
    runs = [Oracle(path, taps=["p"], threads=2).run(feeds) for _ in range(4)]
    assert len({results["y"].tobytes() + results["p"].tobytes() for results in runs}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"taps": ["dubled"]}, 'Did you mean "doubled"'),
        ({"taps": ["doubler"]}, 'is a node, not a tensor. It computes "doubled"'),
        ({"taps": ["two"]}, "is a weight"),
        ({"taps": {"y": "doubled"}}, "also the name of an output"),
        ({"outputs": ["doubled"]}, "Ask for it as a tap"),
        ({"outputs": []}, "nothing to compute"),
        ({"normalize": {"n": Normalization()}}, 'no float input "n"'),
        ({"threads": 0}, "at least 1"),
    ],
)
def test_wrong_arguments_are_explained(path, arguments, message):
    with pytest.raises(InputError, match=message):
        Oracle(path, **arguments)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, 'no array was given for input n int64 .*only for "x"'),
        ({"x": X[0], "n": [1]}, r"has shape \[3\]"),
        ({"x": X, "n": [1.5]}, "cannot safely become the int64"),
        ({"x": X.astype(np.uint8), "n": [1]}, "is uint8"),
    ],
)
def test_wrong_feeds_are_explained(path, feeds, message):
    with pytest.raises(InputError, match=message):
        Oracle(path).run(feeds)
