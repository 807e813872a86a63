import numpy as np
import pytest

from tests.export.helpers import export, shapes
from tests.graphs import ops, run
from trt_pipeline.errors import InputError

pytestmark = pytest.mark.exporters


def test_real_model_reproduces_its_recorded_output(tmp_path, test_data, paddle_python):
    model, record = export(tmp_path, paddle=str(test_data / "paddle"))
    expected = np.load(test_data / "paddle" / "io.npz")
    (actual,) = run(model, x=expected["x"]).values()
    np.testing.assert_allclose(actual, expected["y"], atol=1e-4)
    assert len(record.comparisons) == 2
    assert "--optimize_tool None" in (tmp_path / "bundle/export/export.log").read_text()


def test_detector_is_cut_before_nms_and_freed_of_its_sizes(tmp_path, paddle_models):
    inputs = {"image": ["batch", 3, "height", "width"], "scale_factor": {"shape": [-1, 2], "values": [1, 2]}}
    model, record = export(tmp_path, paddle={"model": paddle_models / "detector", "cut_nms": True, "inputs": inputs})
    assert shapes(record.outputs) == {"boxes": (-1, -1, 4), "scores": (-1, 3, -1)}
    assert "NonMaxSuppression" not in ops(model)
    outputs = run(model, image=np.ones((5, 3, 16, 40), np.float32), scale_factor=np.ones((5, 2), np.float32))
    assert outputs["scores"].shape == (5, 3, 10)


def test_inner_tensors_become_inputs_and_outputs(tmp_path, paddle_models):
    section = {"model": paddle_models / "detector", "inputs": {"relu.0": [2, 8, 6, 6]}, "outputs": ["sigmoid.0"]}
    _, record = export(tmp_path, paddle=section)
    assert shapes(record.inputs) == {"relu.0": (2, 8, 6, 6)}
    assert shapes(record.outputs) == {"sigmoid.0": (2, 3, 36)}


def test_paddle_2_model_keeps_its_variable_names(tmp_path, paddle_models):
    section = {"cut_nms": True, "inputs": {"features": [-1, 16, 8]}, "outputs": ["class_head.tmp_0"]}
    _, record = export(tmp_path, paddle={"model": paddle_models / "legacy/model.pdmodel", **section})
    assert shapes(record.outputs) == {"boxes": (-1, 16, 4), "scores": (-1, 3, 16), "class_head.tmp_0": (-1, 16, 3)}


def test_misspelt_tensor_gets_the_nearest_names(tmp_path, paddle_models):
    with pytest.raises(InputError, match=r'no tensor "sigmod.0". The nearest are "sigmoid.0"') as caught:
        export(tmp_path, paddle={"model": paddle_models / "detector", "outputs": ["sigmod.0"]})
    assert caught.value.key == ("source", "paddle", "outputs")
