"""Tiny floors before a logarithm, a root or a division, and what feeds them.

A floor of 1e-10 says that values of that size are expected and that they matter, as on quiet input to a log-mel
spectrogram. No sample need show them, so all of this is read from the graph.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import constant_value, is_square, producer
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.oracle.rounding import MOVING_OPS, REARRANGING_OPS
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.operators import EXPONENTIAL_OPS, LAYER_OPS, data_inputs, is_fp32, magnified_operand
from trt_pipeline.precision.structure import Pin, Roles
from trt_pipeline.shapes import Array

_FLOORING_OPS = ("Add", "Clip", "Max", "Sum", "Where")
_LOGARITHMS = ("Log", "ReduceLogSum")
_MAGNIFYING_OPS = (*_LOGARITHMS, "Div", "Pow", "Reciprocal", "Sqrt")
#: The result of these is small if all their operands are.
_SUMMING_OPS = MOVING_OPS | {*_FLOORING_OPS, "Abs", "Cast", "CastLike", "CumSum", "Mean", "Min", "Pow", "Sqrt"}
_SUMMING_OPS |= {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"}
_SUMMING_OPS |= {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare"}
_SIGNED_OPS = ("DFT", "Neg", "STFT", "Sub")
_MAGNITUDE_OPS = (*EXPONENTIAL_OPS, "Abs", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Relu")
#: A trained layer shows a negative weight among this many, which spares reading them all.
_WEIGHTS_TO_READ = 256


def floor_pins(roles: Roles, narrow: Format) -> Iterator[Pin]:
    flow, tracer = roles.flow, _Tracer(roles, narrow)
    for floor in flow.find(*_FLOORING_OPS):
        if least := _tiny_operand(floor, narrow):
            yield from _around_floor(flow, tracer, floor, least)
    for log in flow.find(*_LOGARITHMS):  # one without a floor has a floor of 0
        if log.inputs[0].name in tracer.quiet:
            reason = f'{log.op} "{log.name}" magnifies what a quiet input makes too small for {narrow}'
            yield from ((node, reason) for node in (log, *tracer.feeding(log.inputs[0], 0, logarithm=True)))


def _around_floor(flow: Flow, tracer: _Tracer, floor: gs.Node, least: float) -> Iterator[Pin]:
    guarded = flow.downstream(floor.outputs, _keeps_the_floor)
    for reader in (node for node in flow.find(*_MAGNIFYING_OPS) if magnified_operand(node).name in guarded):
        between = flow.upstream([magnified_operand(reader)], lambda node: node.outputs[0].name in guarded)
        nodes = [reader, *between, *tracer.feeding(floor.outputs[0], least, logarithm=reader.op in _LOGARITHMS)]
        if reader.op == "Div":  # a quotient of ordinary size has a numerator as small as its denominator
            nodes += tracer.feeding(reader.inputs[0], least ** abs(math.prod(map(_power, between))), logarithm=False)
        reason = f'values as small as the floor of {least:.3g} matter to {reader.op} "{reader.name}"'
        yield from ((node, reason) for node in nodes)


class _Tracer:
    """Follows small values back to where they arise."""

    def __init__(self, roles: Roles, narrow: Format) -> None:
        self._roles, self._narrow = roles, narrow

    @cached_property
    def quiet(self) -> set[str]:
        """The tensors that shrink to nothing with the graph's input, as a spectrum does. A bias or a norm ends that."""
        flow = self._roles.flow
        names = {tensor.name for tensor in flow.model.graph.inputs if is_fp32(tensor) or tensor.dtype == np.int16}
        for node in flow.nodes:
            if self._stays_small(node, names):
                names.update(tensor.name for tensor in node.outputs)
        return names

    @cached_property
    def magnitudes(self) -> set[str]:
        """Powers, probabilities and their sums. No terms cancel in them, so they are exact however small."""
        names: set[str] = set()
        for node in self._roles.flow.nodes:
            arises = node.op in _MAGNITUDE_OPS or is_square(node)
            if arises or (self._stays_small(node, names) and not _may_cancel(node)):
                names.update(tensor.name for tensor in node.outputs)
        return names

    def feeding(self, tensor: gs.Tensor, least: float, *, logarithm: bool) -> list[gs.Node]:
        """The nodes that must be FP32 for `tensor` to be right when it is as small as `least`."""
        nodes = self._walk(tensor, least, logarithm, through_layers=True)
        count = self._roles.weight_count
        # A front end is the lesser part of a model. An epsilon after most of the weights only guards against zero.
        if not logarithm and 2 * sum(map(count, nodes)) >= sum(map(count, self._roles.flow.nodes)):
            return self._walk(tensor, least, logarithm, through_layers=False)
        return nodes

    def _walk(self, start: gs.Tensor, least: float, logarithm: bool, *, through_layers: bool) -> list[gs.Node]:
        found: dict[str, tuple[gs.Node, float]] = {}
        pending = [(start, least)]
        while pending:
            tensor, least = pending.pop()
            node, is_quiet = self._roles.flow.writer.get(tensor.name), tensor.name in self.quiet
            if node is None or (node.name in found and found[node.name][1] <= least):
                continue
            # The rounding of a waveform would swamp the faint bins of its spectrum, even where it does not underflow.
            if least >= self._narrow.smallest and not (logarithm and is_quiet):
                continue
            if not (is_quiet or tensor.name in self.magnitudes or _tiny_operand(node, self._narrow)):
                continue
            if node.op in LAYER_OPS and _may_cancel(node) and not through_layers:
                continue
            found[node.name] = node, least
            if node.op not in EXPONENTIAL_OPS and (power := _power(node)) > 0:
                before = min(least / (_fixed_factor(node) or 1), 1) ** (1 / power)
                pending += [(source, before) for source in data_inputs(node).values()]
        return [node for node, _ in found.values()]

    def _stays_small(self, node: gs.Node, small: set[str]) -> bool:
        """Whether the node's result vanishes when the tensors in `small` do."""
        if not any(tensor.name in small for tensor in node.inputs):
            return False
        if node.op in ("Mul", "DFT", "STFT"):
            return True
        if node.op == "Div":
            return node.inputs[1].name not in small
        if node.op == "Pow":
            return node.inputs[0].name in small and _power(node) > 0
        if node.op in LAYER_OPS:
            terms = [tensor for tensor in node.inputs[2:] if tensor.name]
            if not any(map(self._roles.is_weight, node.inputs[:2])):
                return False
        elif node.op in _SUMMING_OPS or node.op in _SIGNED_OPS:
            terms = list(data_inputs(node).values())[: 2 if node.op == "Clip" else 1 if node.op == "Resize" else None]
        else:
            return False
        return all(tensor.name in small or _peak(tensor) < self._narrow.smallest for tensor in terms)


def _keeps_the_floor(node: gs.Node) -> bool:
    """Adding a constant raises the floor, and so starts one of its own or ends the need for any."""
    if node.op in _FLOORING_OPS and node.op != "Clip":
        return all(_elements(tensor) is None for tensor in data_inputs(node).values())
    return node.op in _SUMMING_OPS or _fixed_factor(node) is not None


def _tiny_operand(node: gs.Node, narrow: Format) -> float | None:
    """The floor or epsilon that the node applies, if it is too small for the type."""
    if node.op not in _FLOORING_OPS:
        return None
    stored = (
        _elements(tensor) for tensor in (node.inputs[1:2] if node.op == "Clip" else node.inputs) if is_fp32(tensor)
    )
    tiny = (
        each for each in stored if each is not None and each.size and 0 < each.min() <= each.max() < narrow.smallest
    )
    return next((float(each.min()) for each in tiny), None)


def _may_cancel(node: gs.Node) -> bool:
    """Unlike a bank of mel filters, a trained layer has weights of both signs."""
    if node.op not in LAYER_OPS:
        return node.op in _SIGNED_OPS
    weights = [values for values in map(_elements, node.inputs[:2]) if values is not None]
    return not any((values.flat[:_WEIGHTS_TO_READ] >= 0).all() and (values >= 0).all() for values in weights)


def _power(node: gs.Node) -> float:
    """To what power the node raises the size of its operand."""
    if node.op == "Pow":
        exponent = _elements(node.inputs[1])
        return 1.0 if exponent is None else float(exponent.min())
    return 2.0 if is_square(node) or node.op == "ReduceSumSquare" else 0.5 if node.op == "Sqrt" else 1.0


def _fixed_factor(node: gs.Node) -> float | None:
    """The most that a `Mul` or a `Div` by a constant multiplies by."""
    if node.op not in ("Div", "Mul"):
        return None
    values = next(
        (each for each in map(_elements, node.inputs[1:] if node.op == "Div" else node.inputs) if each is not None),
        None,
    )
    if values is None or not values.any():
        return None
    sizes = np.abs(values[values != 0])
    return float(sizes.max()) if node.op == "Mul" else 1 / float(sizes.min())


def _peak(tensor: gs.Tensor) -> float:
    values = _elements(tensor)
    return math.inf if values is None else float(np.abs(values).max(initial=0))


def _elements(tensor: gs.Tensor) -> Array | None:
    """A constant's elements, through the casts and reshapes that exporters put after it."""
    tensor = skip_back(tensor, REARRANGING_OPS | {"Cast", "CastLike"})
    if (node := producer(tensor)) is not None and node.op == "ConstantOfShape" and "value" in node.attrs:
        return np.asarray(node.attrs["value"].values)
    return constant_value(tensor)
