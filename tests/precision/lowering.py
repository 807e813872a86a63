"""Lowering tiny graphs, and asking what became of them."""

from dataclasses import dataclass

import numpy as np

from tests.graphs import assert_valid, run
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.records.precision import PrecisionRecord


def normal(*shape, scale=1.0, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(scale=scale, size=shape), np.float32)


W = normal(32, 32, scale=0.2)
X = normal(4, 32)


@dataclass
class Lowered:
    source: Model
    model: Model
    record: PrecisionRecord

    @property
    def kept(self):
        """Why each FP32 node is FP32, by the name of its first output."""
        outputs = {node.name: node.outputs[0].name for node in all_nodes(self.source.graph)}
        return {outputs.get(kept.node, kept.node): kept.reason for kept in self.record.kept_fp32}

    def dtype(self, name):
        tensors = (tensor for node in all_nodes(self.model.graph) for tensor in node.inputs + node.outputs)
        return next(np.dtype(tensor.dtype).name for tensor in tensors if tensor.name == name)

    def error(self, **feeds):
        expected, actual = run(self.source, **feeds), run(self.model, **feeds)
        return max(relative_error(expected[name], actual[name]) for name in expected)


def lower(model, *batches, tolerance=1e-2, exact=(), **options):
    """The search is off unless asked for, so that it cannot make up for a rule that fails."""
    goal = PrecisionGoal(batches, Criteria(default=Tolerance(relative=tolerance)), exact, threads=1)
    result, record = lower_precision(model, PrecisionOptions(**{"max_promoted": 0} | options), goal)
    if not any(node.domain for node in all_nodes(result.graph)):
        assert_valid(result)
    return Lowered(model, result, record)
