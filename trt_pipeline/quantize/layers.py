"""The layers that can be quantised, each seen as a grouped matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import stored_weight
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.quantize.epilogue import AVERAGING_OPS, COMMUTING_OPS, Epilogues
from trt_pipeline.quantize.folding import can_fold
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
    #: Whether each channel may get a factor, and a shift. Beside a convolution these must fold into an earlier layer,
    #: as TensorRT fuses no Q node that has arithmetic for each channel before it.
    can_scale: bool = False
    can_shift: bool = False
    follows_a_convolution: bool = False
    follows_a_relu: bool = False

    @property
    def name(self) -> str:
        return self.layers[0].name

    @property
    def channel_axis(self) -> int:
        return 1 if self.layers[0].is_convolution else -1

    @property
    def is_bare(self) -> bool:
        """Whether the Q node reads the tensor as it is, so that other nodes can share the pair."""
        return not (self.can_scale or self.can_shift)


def as_layer(node: gs.Node) -> Layer | str:
    """The layer that a node of `WEIGHTED_OPS` computes, or why it cannot be quantised."""
    weights, attrs = stored_weight(node.inputs[1]), node.attrs
    if weights is None:
        return "its second operand is not a stored weight"
    if weights.dtype != np.float32:
        return "its weights are not FP32"
    if not weights.size or not np.isfinite(weights).all():
        return "its weights are empty or not finite"
    source = node.inputs[0].name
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
        return Layer(node.name, node.op, source, weights, int(node.op == "ConvTranspose"), window)
    if weights.ndim != 2:
        return "its weights are not a matrix"
    if attrs.get("transA", 0) or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return "it transposes its input, or has an alpha or a beta"
    return Layer(node.name, node.op, source, weights, 0 if attrs.get("transB", 0) else 1, Window())


def group_by_source(model: Model, layers: list[Layer]) -> list[QdqSite]:
    groups: dict[tuple[str, bool], list[Layer]] = {}
    for layer in layers:
        groups.setdefault((layer.source, layer.is_convolution), []).append(layer)
    tensors, epilogues = model.tensors(), Epilogues(model)
    results = {epilogues.of(node).result.name for node in model.graph.nodes if node.op.startswith("Conv")}

    def site(tensor: gs.Tensor, members: list[Layer]) -> QdqSite:
        follows = skip_back(tensor, COMMUTING_OPS | AVERAGING_OPS).name in results
        # A bias undoes a shift. It cannot where the layer pads with zeros, which are not shifted.
        biased = not any(layer.is_transposed or layer.window.is_padded for layer in members)
        if not (follows or members[0].is_convolution):
            rectified = any(node.op in ("Clip", "Relu") for node in tensor.inputs)
            return QdqSite(tensor.name, tuple(members), can_scale=True, can_shift=biased, follows_a_relu=rectified)
        private = len(tensor.outputs) == len(members) and not epilogues.is_output(tensor)
        rank = len(members[0].window.kernel) + 1
        scales, shifts = (private and can_fold(tensor, op, rank, epilogues) for op in ("Mul", "Sub"))
        return QdqSite(tensor.name, tuple(members), scales, shifts and biased, follows)

    return [site(tensors[name], members) for (name, _), members in groups.items()]
