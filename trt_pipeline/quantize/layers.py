"""The layers that can be quantised, each seen as a grouped matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.shapes import Array

WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Window:
    """Which elements of its input one output of a layer reads. Layers with equal windows share their statistics."""

    groups: int = 1
    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    #: Before each spatial axis, then after each.
    pads: tuple[int, ...] = ()
    auto_pad: str = "NOTSET"

    @property
    def is_padded(self) -> bool:
        return any(self.pads) or (self.auto_pad.startswith("SAME") and math.prod(self.kernel) > 1)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    op: str
    source: str
    #: The operator that computes `source`, apart from any MaxPool after it.
    source_op: str | None
    weights: Array
    #: The axis of `weights` that has the output's channels.
    axis: int
    window: Window

    @property
    def is_convolution(self) -> bool:
        return self.op.startswith("Conv")

    @property
    def is_transposed(self) -> bool:
        return self.op == "ConvTranspose"

    @property
    def matrix(self) -> Array:
        """The weights as `[groups, outputs, inputs, taps]`."""
        shape, groups = self.weights.shape, self.window.groups
        grouped = self.weights.reshape(groups, shape[0] // groups, shape[1], -1)
        return grouped.swapaxes(1, 2) if self.axis else grouped

    def as_weights(self, matrix: Array) -> Array:
        return np.ascontiguousarray(matrix.swapaxes(1, 2) if self.axis else matrix).reshape(self.weights.shape)


@dataclass(frozen=True, eq=False)
class QdqSite:
    """A tensor and the layers that read it. They share one Q/DQ pair, so they are quantised together or not at all."""

    tensor: str
    layers: tuple[Layer, ...]

    @property
    def name(self) -> str:
        return self.layers[0].name

    @property
    def channel_axis(self) -> int:
        return 1 if self.layers[0].is_convolution else -1

    @property
    def can_shift(self) -> bool:
        """Whether a bias can undo a shift of the tensor. Padding goes before the shift, so it must be known."""
        return not any(x.is_transposed or (x.window.is_padded and not any(x.window.pads)) for x in self.layers)


def as_layer(node: gs.Node) -> Layer | str:
    """The layer that a node of `WEIGHTED_OPS` computes, or why it cannot be quantised."""
    weights, attrs = _stored(node.inputs[1]), node.attrs
    if weights is None:
        return "its second operand is not a stored weight"
    if weights.dtype != np.float32:
        return "its weights are not FP32"
    if not weights.size or not np.isfinite(weights).all():
        return "its weights are empty or not finite"
    source = node.inputs[0].name, _source_op(node.inputs[0])
    if node.op.startswith("Conv"):
        ones = (1,) * (weights.ndim - 2)
        window = Window(
            groups=attrs.get("group", 1),
            kernel=weights.shape[2:],
            strides=tuple(attrs.get("strides", ones)),
            dilations=tuple(attrs.get("dilations", ones)),
            pads=tuple(attrs.get("pads", (0, 0) * len(ones))),
            auto_pad=attrs.get("auto_pad", "NOTSET"),
        )
        return Layer(node.name, node.op, *source, weights, int(node.op == "ConvTranspose"), window)
    if weights.ndim != 2:
        return "its weights are not a matrix"
    if attrs.get("transA", 0) or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return "it transposes its input, or has an alpha or a beta"
    return Layer(node.name, node.op, *source, weights, 0 if attrs.get("transB", 0) else 1, Window())


def group_by_source(layers: list[Layer]) -> list[QdqSite]:
    groups: dict[tuple[str, bool], list[Layer]] = {}
    for layer in layers:
        groups.setdefault((layer.source, layer.is_convolution), []).append(layer)
    return [QdqSite(tensor, tuple(members)) for (tensor, _), members in groups.items()]


def _source_op(tensor: gs.Tensor) -> str | None:
    while (node := producer(tensor)) is not None and node.op == "MaxPool":
        tensor = node.inputs[0]
    return None if node is None else node.op


def _stored(tensor: gs.Tensor) -> Array | None:
    node = producer(tensor)
    if node is not None and node.op == "Transpose" and (values := constant_value(node.inputs[0])) is not None:
        return values.transpose(node.attrs.get("perm"))
    return constant_value(tensor)
