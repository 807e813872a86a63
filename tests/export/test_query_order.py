"""A framework and ONNX Runtime break a TopK's ties differently, which only reorders a detector's queries."""

import numpy as np
import pytest

from tests.graphs import parse, run
from trt_pipeline.errors import CheckFailed
from trt_pipeline.export.comparison import compare_with_framework
from trt_pipeline.records.comparison import Tolerance

GRAPH = """g (float[2,9,4] x) => (float[2,5,4] logits, float[2,5,4] boxes) {{
    score = ReduceMax<axes=[2], keepdims=1>(x)  best, index = TopK<axis=1>(score, k)  every = Expand(index, shape)
    queries = GatherElements<axis=1>(x, every)  logits = {}  boxes = Sigmoid(logits) }}"""
SWAPPED = [0, 2, 1, 3, 4]


def compare(folder, head, change):
    normal = np.random.default_rng(0).normal
    model = parse(GRAPH.format(head), w=np.float32(normal(size=(4, 4))), k=np.array([5]), shape=np.array([2, 5, 4]))
    x = np.float32(normal(size=(2, 9, 4)))
    np.savez(folder / "case0.npz", x, *change(**run(model, x=x)))
    result = {"cases": ["batch 2"], "inputs": ["x"], "outputs": ["logits", "boxes"]}
    return compare_with_framework(model, result, folder, Tolerance(relative=1e-4))


def test_queries_may_come_in_another_order(tmp_path):
    found = compare(tmp_path, "MatMul(queries, w)", lambda logits, boxes: (logits[:, SWAPPED], boxes[:, SWAPPED]))
    assert [comparison.metrics["relative"] for comparison in found] == [0, 0]


@pytest.mark.parametrize(
    ("head", "change"),
    [
        ("MatMul(queries, w)", lambda logits, boxes: (logits[:, SWAPPED], boxes)),
        ("MatMul(queries, w)", lambda logits, boxes: (logits[:, [0, 1, 1, 3, 4]], boxes[:, [0, 1, 1, 3, 4]])),
        ("Identity(queries)", lambda logits, boxes: (logits[:, SWAPPED], boxes[:, SWAPPED])),
    ],
    ids=["only one output", "a query is lost", "a ranking"],
)
def test_any_other_difference_fails(tmp_path, head, change):
    with pytest.raises(CheckFailed, match="differs from the framework"):
        compare(tmp_path, head, change)


def test_tokens_that_a_topk_routes_to_experts_keep_their_order(tmp_path):
    graph = """g (float[2,9,4] x) => (float[2,9,4] y) {
        best, experts = TopK(x, k)  gates = GatherElements<axis=2>(x, experts)  y = MatMul(gates, w) }"""
    normal = np.random.default_rng(0).normal
    model, x = parse(graph, w=np.float32(normal(size=(2, 4))), k=np.array([2])), np.float32(normal(size=(2, 9, 4)))
    np.savez(tmp_path / "case0.npz", x, run(model, x=x)["y"][:, ::-1])
    result = {"cases": ["batch 2"], "inputs": ["x"], "outputs": ["y"]}
    with pytest.raises(CheckFailed, match="differs from the framework"):
        compare_with_framework(model, result, tmp_path, Tolerance(relative=1e-4))
