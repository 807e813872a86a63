import numpy as np
import pytest

from tests.export.helpers import export, shapes
from tests.graphs import ops, run
from trt_pipeline.errors import InputError

pytestmark = pytest.mark.exporters


def test_keras_model_keeps_its_names_and_weights(tmp_path, tensorflow_models):
    model, _ = export(tmp_path, tensorflow=str(tensorflow_models / "classifier.keras"))
    expected = np.load(tensorflow_models / "classifier.npz")
    np.testing.assert_allclose(run(model, image=expected["image"])["logits"], expected["logits"], atol=1e-5)
    assert model.graph.inputs[0].shape == ["batch", 16, 16, 3]


def test_h5_model_with_several_inputs_and_outputs(tmp_path, tensorflow_models):
    section = {"model": tensorflow_models / "pair.h5", "inputs": {"tokens": {"values": [0, 49]}}}
    _, record = export(tmp_path, tensorflow=section)
    assert shapes(record.inputs) == {"tokens": (-1, -1), "extra": (-1, 4)}
    assert list(shapes(record.outputs)) == ["sum", "product"]


def test_combined_nms_with_per_class_boxes_stays_one_node(tmp_path, tensorflow_models):
    model, record = export(tmp_path, tensorflow=str(tensorflow_models / "detector"))
    assert ops(model).count("CombinedNonMaxSuppression") == 1
    assert shapes(record.outputs) == {"boxes": (-1, 12, 4), "classes": (-1, 12), "count": (-1,), "scores": (-1, 12)}
    assert record.comparisons and not any(comparison.empty for comparison in record.comparisons)


def test_operator_that_tf2onnx_only_logs_is_an_error(tmp_path, tensorflow_models):
    with pytest.raises(InputError, match=r"cannot convert Digamma, at node .*digamma"):
        export(tmp_path, tensorflow={"model": tensorflow_models / "detector", "signature": "exotic"})
