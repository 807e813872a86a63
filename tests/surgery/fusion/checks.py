"""Running a fusion on a tiny graph, and comparing the result with the original."""

import numpy as np
import onnxruntime
import pytest

from tests.graphs import assert_valid, run
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import all_nodes
from trt_pipeline.ops import expand_plugins
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import Session
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.registry import Step, find_pass

TARGETS = ("native", "plugin")
#: The sizes of dynamic axes. They differ, so that mixing two up cannot go unseen.
SIZES = ({"B": 3, "L": 5, "S": 7, "One": 1}, {"B": 1, "L": 6, "S": 2, "One": 1})
BEYOND_OLD_ORACLE = pytest.mark.skipif(
    onnxruntime.__version__.startswith("1.23."),
    reason="ONNX Runtime 1.23, the last for Python 3.10, does not compute the original as ONNX defines it",
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def feeds_for(model, sizes):
    """Masks hide about half, and every key from the first row."""
    feeds = {}
    for seed, tensor in enumerate(model.graph.inputs):
        values = normal(*(sizes.get(size, size) for size in tensor.shape), seed=seed)
        if tensor.dtype == bool:
            values = values > 0
            if values.ndim > 1:
                values.reshape(-1, values.shape[-1])[:2] = np.array([[False], [True]])[: values[..., 0].size]
        feeds[tensor.name] = np.asarray(values, tensor.dtype)
    return feeds


def fuse(name, original, target="plugin", context=None, limit=1e-5):
    """The fused copy and the pass's outcome, once the copy is shown to be valid and to compute the same."""
    model = original.copy()
    infer_shapes(model)
    outcome = find_pass(name).apply(model, Step.of(name, target=target).options, context or Context())
    expanded = model.copy()
    expand_plugins(expanded)
    assert_valid(expanded)
    for sizes in SIZES:
        feeds = feeds_for(original, sizes)
        expected, actual = run(original, **feeds), run(model, **feeds)
        assert list(actual) == list(expected)
        for output, values in expected.items():
            assert actual[output].dtype == values.dtype
            assert relative_error(values, actual[output]) <= limit, output
        assert_kernels_could_run(model, feeds)
    return model, outcome


def assert_kernels_could_run(model, feeds):
    """The expansions broadcast freely and the kernels do not, so the operands' real shapes are checked too."""
    nodes = [node for node in model.graph.nodes if node.op in ("FusedAttention", "FusedLayerNorm")]
    computed = [tensor.name for node in nodes for tensor in node.inputs if tensor.inputs]
    known = feeds | (Session(model, computed, threads=1).run(feeds) if computed else {})
    for node in nodes:
        operands = [
            known[tensor.name] if constant_value(tensor) is None else constant_value(tensor) for tensor in node.inputs
        ]
        assert {operand.dtype.name for operand in operands} in ({"float16"}, {"float32"})
        if node.op == "FusedLayerNorm":
            x, *weights = operands
            assert {weight.size for weight in weights} == {np.prod(x.shape[node.attrs["axis"] :])}
            continue
        (b, h, queries, size), key, value, *biases = (operand.shape for operand in operands)
        assert (key, value[:3]) == ((b, h, key[2], size), key[:3])
        for bias in biases:
            assert all(dim in (1, full) for dim, full in zip(bias, (b, h, queries, key[2]), strict=True))


def nodes_of(model, op):
    return [node for node in all_nodes(model.graph) if node.op == op]
