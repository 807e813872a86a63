import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import load_json, save_json

from trt_pipeline.errors import InputError
from trt_pipeline.oracle.files import load_tensors, save_tensors

TENSORS = {
    "/a/b:0": np.arange(6, dtype=np.float16).reshape(2, 3).T,
    "file": np.array(7),
    "values": np.zeros((0, 4), bool),
}


def assert_same(loaded):
    assert list(loaded.keys()) == list(TENSORS)
    for name, values in TENSORS.items():
        np.testing.assert_array_equal(loaded[name], values, strict=True)


@pytest.mark.parametrize("name", ["t.npz", "t.json"])
@pytest.mark.parametrize("role", ["inputs", "outputs"])
def test_round_trip(tmp_path, name, role):
    save_tensors(tmp_path / name, TENSORS, role)
    assert_same(load_tensors(tmp_path / name))


def test_numpy_and_polygraphy_read_what_we_write(tmp_path):
    save_tensors(tmp_path / "t.npz", TENSORS)
    save_tensors(tmp_path / "in.json", TENSORS, "inputs")
    save_tensors(tmp_path / "out.json", TENSORS)
    assert_same(np.load(tmp_path / "t.npz"))
    assert_same(load_json(str(tmp_path / "in.json"))[0])
    assert_same(RunResults.load(str(tmp_path / "out.json"))["oracle"][0])


def test_reads_polygraphys_file_for_one_iteration_but_not_one_of_many(tmp_path):
    results = RunResults()
    results.add([TENSORS, TENSORS], runner_name="trt")
    save_json(results["trt"][0], str(tmp_path / "one.json"))
    results.save(str(tmp_path / "two.json"))
    assert_same(load_tensors(tmp_path / "one.json"))
    with pytest.raises(InputError, match="holds 2 runs"):
        load_tensors(tmp_path / "two.json")


def test_bfloat16_is_stored_as_float32(tmp_path):
    save_tensors(tmp_path / "t.npz", {"x": np.array([1.5, 3e38], ml_dtypes.bfloat16)})
    loaded = load_tensors(tmp_path / "t.npz")["x"]
    assert (loaded.dtype, loaded[0]) == (np.float32, 1.5)


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}]))
    (tmp_path / "plain.npz").write_bytes(pickle.dumps({"x": 1}))
    (tmp_path / "torch.json").write_text(json.dumps([{"x": {"tensor": "AAAA", "polygraphy_class": "Tensor"}}]))
    for name in ("objects.npz", "plain.npz", "torch.json"):
        with pytest.raises(InputError, match=name):
            load_tensors(tmp_path / name)


@pytest.mark.parametrize("text", ["", "3", "[3]", '{"x": [1]}', '[{"x": {"array": "not base64"}}]'])
def test_other_json_gets_a_clear_error(tmp_path, text):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match="not a file from Polygraphy"):
        load_tensors(tmp_path / "t.json")
