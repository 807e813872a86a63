import numpy as np
import pytest

from tests.graphs import assert_valid, ops, parse, run
from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.synthetic import synthetic_feeds

CHAIN = "g (float[2,4] x, float[2,4] z) => (float[2,4] y) { a = Neg(x) b = Abs(a) y = Add(b, z) }"
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_the_builder_reads_like_numpy_at_every_opset(opset):
    model = parse(CHAIN, opset)
    g = Builder(model, "test")
    x = g.wrap(model.tensor("x"))
    left, right = g.split(x, [2, 2], axis=-1)
    value = g.concat([1 - left, right / 2], axis=-1) * g.unsqueeze(g.reduce("Max", x[..., 1:3], 1), 1)
    model.graph.outputs = [g.output(value, "y", [2, 4])]
    model.tidy()
    assert_valid(model)
    expected = np.concatenate([1 - X[:, :2], X[:, 2:] / 2], axis=-1) * X[:, 1:3].max(axis=1)[:, None]
    assert run(model, x=X)["y"].tolist() == expected.tolist()


def test_replacing_a_tensor_keeps_its_name_and_drops_dead_nodes():
    model = parse(CHAIN)
    g = Builder(model, "test")
    g.replace(model.tensor("b"), g.op("Relu", g.wrap(model.tensor("x"))))
    model.tidy()
    assert [(node.op, node.outputs[0].name) for node in model.graph.nodes] == [("Relu", "b"), ("Add", "y")]
    assert [node.op for node in model.tensor("x").outputs] == ["Relu"]


def test_old_opsets_are_refused():
    with pytest.raises(InputError, match="opset 9"):
        Builder(parse(CHAIN, 9), "test")


def test_extract_cuts_a_copy():
    model = parse(CHAIN)
    part = extract(model, inputs=["a"], outputs=["b"])
    assert (ops(part), [tensor.name for tensor in part.graph.inputs]) == (["Abs"], ["a"])
    assert ops(model) == ["Neg", "Abs", "Add"]


def test_synthetic_inputs_are_valid_and_seeded():
    model = parse(
        "g (int64[B,L] ids, int64[B,L] attention_mask) => (float[B,L,2] y) { c = Identity(ids) y = Gather(table, c) }",
        table=np.zeros((5, 2), np.float32),
    )
    shapes = {"ids": (8, 20), "attention_mask": (8, 20)}
    feeds = synthetic_feeds(model, shapes, seed=1)
    assert set(feeds["ids"].ravel()) == {0, 1, 2, 3, 4}
    assert feeds["attention_mask"][:, 0].all() and not feeds["attention_mask"].all()
    assert (np.diff(feeds["attention_mask"]) <= 0).all()
    assert np.array_equal(feeds["ids"], synthetic_feeds(model, shapes, seed=1)["ids"])
    assert not np.array_equal(feeds["ids"], synthetic_feeds(model, shapes, seed=2)["ids"])
