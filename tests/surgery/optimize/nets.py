"""Small networks built with numpy's syntax, and `optimize` judged by plain ONNX Runtime on the original."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs
import onnxruntime

from tests.graphs import assert_valid, ops, parse
from tests.surgery.passes import build
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.proto import to_proto
from trt_pipeline.precision.lower import PrecisionGoal, lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.records.comparison import Criteria, Tolerance
from trt_pipeline.records.engine import Totals
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.registry import Step

#: The sizes of dynamic axes. They differ, so that mixing two up cannot go unseen.
SIZES = ({"B": 3, "L": 7, "H": 11, "W": 14}, {"B": 1, "L": 4, "H": 12, "W": 9})


class Net(Builder):
    def __init__(self, *shape, opset=17, seed=0):
        model = parse("net () => () {}", opset)
        super().__init__(model, "net")
        self.rng = np.random.default_rng(seed)
        self.x = self.input("x", *shape)

    def input(self, name, *shape):
        self.graph.inputs.append(gs.Variable(name, np.dtype(np.float32), list(shape)))
        return self.wrap(self.graph.inputs[-1])

    def dims_of(self, x):
        return Facts(self.model)[x.tensor].shape

    def weights(self, *shape, around=0.0, spread=0.3):
        return self.constant(self.rng.normal(around, spread, shape), np.float32)

    def conv(self, x, filters, kernel=(1, 1), group=1, bias=True, **attrs):
        dilations = attrs.get("dilations", [1] * len(kernel))
        if "auto_pad" not in attrs:
            attrs.setdefault("pads", [(taps - 1) * gap // 2 for taps, gap in zip(kernel, dilations, strict=True)] * 2)
        weights = self.weights(filters, self.dims_of(x)[1] // group, *kernel)
        return self.op("Conv", x, weights, *([self.weights(filters)] if bias else []), group=group, **attrs)

    def batch_norm(self, x):
        channels = self.dims_of(x)[1]
        statistics = [self.weights(channels, around=around, spread=0.2) for around in (1, 0, 0, 1)]
        return self.op("BatchNormalization", x, *statistics)

    def silu(self, x):
        return x * self.op("Sigmoid", x)

    def linear(self, x, width, bias=True):
        inputs = self.dims_of(x)[-1]
        product = x @ self.weights(inputs, width, spread=inputs**-0.5)
        return product + self.weights(width) if bias else product

    def layer_norm(self, x, scale=None):
        width = self.dims_of(x)[-1]
        scale = self.weights(width, around=1, spread=0.2) if scale is None else self.constant(scale, np.float32)
        if self.model.opset >= 17:
            return self.op("LayerNormalization", x, scale, self.weights(width), axis=-1)
        centred = x - self.reduce("Mean", x, -1, keepdims=True)
        spread = self.op("Sqrt", self.reduce("Mean", centred * centred, -1, keepdims=True) + 1e-5)
        return centred / spread * scale + self.weights(width)

    def attention(self, x, heads=2, mask=None, packed=False):
        width = self.dims_of(x)[-1]
        if packed:
            stacked = self.reshape(self.linear(x, 3 * width), [0, 0, 3, heads, width // heads])
            stacked = self.transpose(stacked, [2, 0, 3, 1, 4])
            q, k, v = (self.op("Gather", stacked, self.ints(index)) for index in range(3))
        else:
            split = (self.reshape(self.linear(x, width), [0, 0, heads, width // heads]) for _ in range(3))
            q, k, v = (self.transpose(each, [0, 2, 1, 3]) for each in split)
        scores = q @ self.transpose(k, [0, 1, 3, 2]) * (heads / width) ** 0.5
        mixed = self.op("Softmax", scores if mask is None else scores + mask, axis=3) @ v
        return self.linear(self.reshape(self.transpose(mixed, [0, 2, 1, 3]), [0, 0, width]), width)

    def mlp(self, x):
        width = self.dims_of(x)[-1]
        return self.linear(self.op("Relu", self.linear(x, 2 * width)), width)

    def giving(self, *values):
        self.graph.outputs = [
            self.output(value, f"y{index}", [None] * len(self.dims_of(value))) for index, value in enumerate(values)
        ]
        self.model.tidy()
        return self.model


@dataclass
class Optimized:
    original: Model
    model: Model
    record: PassRecord

    def count(self, *kinds):
        return sum(op in kinds for op in ops(self.model))

    @property
    def reasons(self):
        return " ".join(refusal.reason for refusal in self.record.declined)

    def built(self, folder):
        """The FP16 engines without the pass and with it. The inputs must have fixed shapes."""
        goal = PrecisionGoal([feeds_for(self.original, {})], Criteria(default=Tolerance(relative=1e-2)))
        return [
            build(lower_precision(each, PrecisionOptions(), goal)[0], folder) for each in (self.original, self.model)
        ]

    def totals(self, folder):
        return [Totals.of(engine.kernels) for engine in self.built(folder)]


def feeds_for(model, sizes):
    rng = np.random.default_rng(0)
    shapes = {tensor.name: [sizes.get(size, size) for size in tensor.shape] for tensor in model.graph.inputs}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def plainly(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(to_proto(model).SerializeToString(), options).run(None, feeds)


def optimize(original, context=None, **options):
    """The pass's result, once it is shown to be valid and to compute what the original does."""
    model = original.copy()
    [record] = run_passes(model, [Step.of("optimize", **options)], context or Context()).records
    assert_valid(model)
    for feeds in (feeds_for(original, sizes) for sizes in SIZES):
        for expected, actual in zip(plainly(original, feeds), plainly(model, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * abs(expected).max(), strict=True)
    return Optimized(original, model, record)
