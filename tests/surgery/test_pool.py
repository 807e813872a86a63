import numpy as np
import pytest

from tests.graphs import parse
from tests.surgery.passes import build, edit
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.metadata import TEXT_KEY, TextConfig

FEEDS = {"input_ids": np.array([[0, 1, 2], [2, 0, 0]]), "attention_mask": np.array([[1, 1, 0], [0, 0, 0]])}


def encoder(opset=17, **config):
    model = parse(
        """g (int64[B,3] input_ids, int64[B,3] attention_mask) => (float[B,3,2] hidden, float[B,3,2] last_hidden_state)
        <float[3,2] table = {6, 0, 0, 8, 100, 100}>
        { last_hidden_state = Gather(table, input_ids) hidden = Neg(last_hidden_state) }""",
        opset,
    )
    model.header.metadata_props.add(key=TEXT_KEY, value=TextConfig(**config).model_dump_json())
    return model


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ({}, {"mode": "mean"}, [[3, 4], [0, 0]]),
        ({}, {"mode": "CLS"}, [[6, 0], [100, 100]]),
        ({"pooling": "lasttoken"}, {}, [[0, 8], [100, 100]]),
        ({"pooling": "mean", "normalize": True}, {}, [[0.6, 0.8], [0, 0]]),
        ({"pooling": "cls", "normalize": True}, {"normalize": False}, [[6, 0], [100, 100]]),
    ],
)
def test_pools_as_the_recipe_or_else_the_model_says(opset, config, options, expected):
    outputs = edit(encoder(opset, **config), {"pool": options}).run(**FEEDS)
    assert list(outputs) == ["embedding"]
    np.testing.assert_allclose(outputs["embedding"], expected, rtol=1e-6)


def test_the_last_token_is_found_with_the_padding_on_the_left():
    feeds = {"input_ids": np.array([[2, 1, 0], [2, 2, 1]]), "attention_mask": np.array([[0, 1, 1], [0, 0, 1]])}
    assert edit(encoder(), {"pool": {"mode": "last"}}).run(**feeds)["embedding"].tolist() == [[6, 0], [0, 8]]


@pytest.mark.parametrize("pooling", ["mean", "lasttoken"])
def test_builds(tmp_path, pooling):
    edited = edit(encoder(pooling=pooling, normalize=True), "pool")
    assert str(build(edited.model, tmp_path).outputs[0]) == "embedding float32 [-1,2]"


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({}, {}, "Set mode"),
        ({"pooling": "weightedmean"}, {}, 'come from "weightedmean"'),
        ({"pooling": "mean", "other_modules": ["Dense"]}, {}, '"mean" and "Dense"'),
        ({}, {"mode": "mean", "mask": "attention"}, 'Did you mean "attention_mask"'),
        ({}, {"mode": "mean", "tensor": "table"}, r"needs floats of shape \[B,L,D\]"),
    ],
)
def test_does_not_guess(config, options, message):
    with pytest.raises(InputError, match=message):
        edit(encoder(**config), {"pool": options})
