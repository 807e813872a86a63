"""Raising a model's opset without changing what it computes.

ONNX's own converter rebuilds the graph from a protobuf, so callers would lose their hold on its tensors. Only
a few operators ever changed their meaning or their signature, and each has an entry in `_CHANGES`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import MIN_OPSET, Builder
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.lookups import constant_value, static_size
from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.graph.operators import REDUCE_OPS

#: The range over which `_CHANGES` is complete.
OLDEST, NEWEST = 7, 23


def raise_opset(model: Model, version: int) -> None:
    """Bring `model` to at least opset `version`, in place, or raise `InputError` and leave it as it was.

    Nodes and tensors stay the same objects, unless the model has local functions, which are inlined first.
    """
    if model.opset >= version:
        return
    if problem := opset_obstacle(model, version):
        raise InputError(f"{problem} Export the model again with opset {version} or later.")
    inline_functions(model)
    version = max(version, MIN_OPSET)
    pending = list(_pending(model, version))
    for entry in model.header.opset_import:
        if not entry.domain:
            entry.version = version
    for graph, node, change in pending:
        change.apply(Builder(model, node.name, graph), node)
    model.tidy()


def opset_obstacle(model: Model, version: int) -> str | None:
    """Why `raise_opset` would refuse, as a sentence, if it would."""
    if model.opset >= version:
        return None
    if model.opset < OLDEST or version > NEWEST:
        return f"opset {model.opset} cannot be raised to {version}: only {OLDEST} to {NEWEST} are converted."
    if model.header.functions:
        model = model.copy()
        inline_functions(model)
    for _, node, change in _pending(model, max(version, MIN_OPSET)):
        if change.blocked(node):
            return f'this use of {node.op}, in node "{node.name}", has no equivalent in opset {change.since}.'
    return None


@dataclass(frozen=True)
class _Change:
    since: int
    ops: tuple[str, ...]
    apply: Callable[[Builder, gs.Node], object] = lambda g, node: None
    blocked: Callable[[gs.Node], bool] = lambda node: False


def _pending(model: Model, version: int) -> Iterator[tuple[gs.Graph, gs.Node, _Change]]:
    changes = [change for change in _CHANGES if model.opset < change.since <= version]
    for graph in all_graphs(model.graph):
        for node in graph.nodes:
            yield from ((graph, node, change) for change in changes if node.op in change.ops and not node.domain)


def _to_inputs(*names: str, dtype: type | None = np.int64) -> Callable[[Builder, gs.Node], None]:
    """Attributes that became inputs, in this order. Without `dtype`, they take the first input's type."""

    def apply(g: Builder, node: gs.Node) -> None:
        values = [node.attrs.pop(name, None) for name in names]
        while values and values[-1] in (None, []):
            values.pop()
        element = dtype or node.inputs[0].dtype or np.float32
        node.inputs.extend(
            [gs.Variable.empty() if value is None else g.constant(value, element).tensor for value in values]
        )

    return apply


def _top_k(g: Builder, node: gs.Node) -> None:
    node.inputs.append(g.ints([node.attrs.pop("k")]).tensor)


def _resize(g: Builder, node: gs.Node) -> None:
    node.op = "Resize"
    node.attrs.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    node.inputs.insert(1, g.constant([], np.float32).tensor)


def _may_shrink_by_nearest(node: gs.Node) -> bool:
    """Runtimes disagree on which pixel opset 10 takes for the nearest when it shrinks an image."""
    scales = constant_value(node.inputs[1])
    return node.attrs.get("mode", "nearest") == "nearest" and (scales is None or bool((scales < 1).any()))


def _drop_empty_scales(g: Builder, node: gs.Node) -> None:
    if len(node.inputs) > 3 and node.inputs[3].name:
        node.inputs[2] = gs.Variable.empty()


def _softmax(g: Builder, node: gs.Node) -> None:
    """It used to work on all the axes from `axis` on, as one."""
    source, result = node.inputs[0], node.outputs[0]
    axis = node.attrs.setdefault("axis", 1)
    if axis != -1 and (source.shape is None or axis != len(source.shape) - 1):
        rows = g.op(node.op, g.op("Flatten", g.wrap(source), axis=axis), axis=1)
        g.replace(result, g.reshape(rows, g.shape(g.wrap(source))))


def _count_splits(g: Builder, node: gs.Node) -> None:
    if len(node.inputs) < 2 or not node.inputs[1].name:
        node.attrs["num_outputs"] = len(node.outputs)


def _dft(g: Builder, node: gs.Node) -> None:
    skipped = [gs.Variable.empty()] * (2 - len(node.inputs))
    node.inputs.extend([*skipped, g.ints(node.attrs.pop("axis", 1)).tensor])


def _grid_sample(g: Builder, node: gs.Node) -> None:
    node.attrs["mode"] = node.attrs.get("mode", "bilinear").removeprefix("bi")


def _group_norm(g: Builder, node: gs.Node) -> None:
    """Scale and bias went from one for each group to one for each channel."""
    groups = np.arange(node.attrs["num_groups"])
    owners = g.constant(np.repeat(groups, (static_size(node.inputs[0], 1) or 0) // len(groups)), np.int64)
    for position in (1, 2):
        node.inputs[position] = g.op("Gather", g.wrap(node.inputs[position]), owners).tensor


def _has_more_outputs(node: gs.Node) -> bool:
    return any(tensor.name for tensor in node.outputs[1:])


_CHANGES = (
    _Change(
        9,
        ("BatchNormalization",),
        lambda g, node: node.attrs.pop("spatial", None),
        lambda node: not node.attrs.get("spatial", 1),
    ),
    _Change(9, ("Scan",), blocked=lambda node: True),
    _Change(9, ("Upsample",), _to_inputs("scales", dtype=np.float32)),
    _Change(10, ("Dropout",), blocked=lambda node: any(mask.outputs for mask in node.outputs[1:])),
    _Change(10, ("Slice",), _to_inputs("starts", "ends", "axes")),
    _Change(10, ("TopK",), _top_k),
    _Change(10, ("Upsample",), _resize),
    _Change(11, ("Clip",), _to_inputs("min", "max", dtype=None)),
    _Change(11, ("Pad",), _to_inputs("pads")),
    _Change(11, ("Pad",), _to_inputs("value", dtype=None)),
    _Change(11, ("Resize",), _resize, _may_shrink_by_nearest),
    _Change(11, ("Scatter",), lambda g, node: setattr(node, "op", "ScatterElements")),
    _Change(12, ("Dropout",), _to_inputs("ratio", dtype=np.float32)),
    _Change(13, ("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    _Change(13, ("ReduceSum", "Squeeze", "Unsqueeze"), _to_inputs("axes")),
    _Change(
        13,
        ("Resize",),
        _drop_empty_scales,
        lambda node: node.attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn",
    ),
    _Change(13, ("Split",), _to_inputs("split")),
    _Change(14, ("BatchNormalization",), blocked=_has_more_outputs),
    _Change(
        16,
        ("RoiAlign",),
        lambda g, node: node.attrs.update(coordinate_transformation_mode="output_half_pixel"),
    ),
    _Change(18, tuple(REDUCE_OPS - {"ReduceSum"}), _to_inputs("axes")),
    _Change(18, ("Split",), _count_splits),
    _Change(20, ("DFT",), _dft),
    _Change(20, ("GridSample",), _grid_sample),
    _Change(21, ("GroupNormalization",), _group_norm, lambda node: static_size(node.inputs[0], 1) is None),
)
