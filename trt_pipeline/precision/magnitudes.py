"""Nodes that stay FP32 because their values are, or could become, too large or too small."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import reads
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import all_graphs
from trt_pipeline.graph.proto import constants
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.operators import LAYER_OPS, data_inputs, is_fp32, magnified_operand, operands
from trt_pipeline.precision.ranges import Range, Ranges, range_of
from trt_pipeline.precision.structure import Pin, Roles

#: A huge value that enters one of these can come out again.
_KEEPING_OPS = MOVING_OPS | {"Add", "Cast", "CastLike", "Max", "Min", "Mul", "Neg", "ReduceSum", "Sub", "Sum"}
_KEEPING_OPS |= {"ScatterElements", "ScatterND"}
#: Beside the ordinary values that these give, what a tiny input loses to underflow does not show.
_ABSORBING_OPS = ("Add", "Concat", "Exp", "Sigmoid", "Softmax", "Sub", "Sum")
#: Nor does it after a multiplication by up to this.
_MODEST_FACTOR = 8.0
#: Beyond this many radians, rounding an angle costs more than rounding its sine.
_LARGEST_ANGLE = 8.0


class Magnitudes:
    """The measured ranges, and what the graph's constants say about inputs that the samples do not cover."""

    def __init__(self, roles: Roles, ranges: Ranges, narrow: Format) -> None:
        self.roles, self.ranges, self.narrow = roles, ranges, narrow
        #: Why each tensor that may be out of range is so, by name.
        self.large: dict[str, str] = {}
        self.small: dict[str, str] = {}
        self._follow_measurements()
        self._excuse_unseen_underflow()
        self._follow_fill_values()
        self._follow_epsilons()
        self._follow_exponentials()

    def range(self, tensor: gs.Tensor) -> Range:
        return self.ranges.get(tensor.name, Range())

    def pins(self, exempt: set[tuple[str, str]]) -> Iterator[Pin]:
        """`exempt` pairs a node's name with that of a large tensor which it may take all the same."""
        flow = self.roles.flow
        for node in flow.nodes:
            for tensor in operands(node):
                if tensor.name in self.large:
                    if (node.name, tensor.name) not in exempt and not self._is_idle_bound(node, tensor):
                        yield node, self.large[tensor.name]
                elif tensor.name in self.small and not self._is_negligible(node, tensor):
                    yield node, self.small[tensor.name]
        for node in flow.find("Sin", "Cos", "Tan"):
            if (peak := self.range(node.inputs[0]).peak) > _LARGEST_ANGLE:
                for source in self.roles.back_to_layers(node.outputs):
                    yield source, f"it computes angles of up to {peak:.3g} radians, or their sines"
        for body in list(all_graphs(flow.model.graph))[1:]:
            results = [tensor for node in body.nodes for tensor in node.outputs if is_fp32(tensor)]
            if not any(self.range(tensor).seen for tensor in results if not self._is_inherited(tensor)):
                unknown = (node for node in body.nodes if not self._only_moves_known_values(node))
                yield from ((node, "no sample reaches it, so its range is unknown") for node in unknown)

    def _follow_measurements(self) -> None:
        narrow = self.narrow
        weights = {tensor.name for tensor in constants(self.roles.flow.model)}
        for name, found in self.ranges.items():
            if found.peak > narrow.largest:
                self.large[name] = f'"{name}" reaches {found.peak:.3g}, which overflows {narrow}'
            elif narrow.too_large(found.peak) and name not in weights:
                self.large[name] = f'"{name}" reaches {found.peak:.3g}, too near the limit of {narrow}'
            elif narrow.too_small(found.peak):
                self.small[name] = f'"{name}" is at most {found.peak:.3g}, too small for {narrow}'

    def _excuse_unseen_underflow(self) -> None:
        """A tiny tensor may be narrow after all, if whatever it becomes is only ever absorbed."""
        flow, tiny = self.roles.flow, set(self.small)
        outputs = {tensor.name for tensor in flow.model.graph.outputs}

        def absorbs(node: gs.Node, tensor: gs.Tensor) -> bool:
            if self._is_negligible(node, tensor):
                return True
            others = [self.range(other) for other in node.inputs if other is not tensor]
            modest = node.op == "Mul" and all(other.peak <= _MODEST_FACTOR for other in others)
            shrinks = node.op == "Div" and node.inputs[0] is tensor and all(other.low >= 1 for other in others)
            excused = all(result.name in tiny and result.name not in self.small for result in node.outputs)
            return excused and (modest or shrinks or node.op in MOVING_OPS)

        for tensor in (tensor for node in reversed(flow.nodes) for tensor in reads(node)):
            inner = tensor.name in self.small and tensor.name not in outputs
            if inner and all(absorbs(reader, tensor) for reader in flow.readers[tensor.name]):
                del self.small[tensor.name]

    def _follow_fill_values(self) -> None:
        """A mask's huge constant shows in the ranges only if some sample happens to be masked."""
        flow = self.roles.flow
        fills = [(t, self.range(t)) for t in constants(flow.model) if t.values.size == 1 or self.range(t).high <= 0]
        fills += [
            (node.outputs[0], range_of(node.attrs["value"].values))
            for node in flow.find("ConstantOfShape")
            if "value" in node.attrs and is_fp32(node.outputs[0])
        ]

        for tensor, found in fills:
            if self.narrow.too_large(found.peak):
                value = found.low if -found.low > found.high else found.high
                self._spread(tensor, f"can hold {value:.3g}, too large for {self.narrow}")

    def _follow_epsilons(self) -> None:
        """An epsilon matters just when the other operand vanishes, which no sample need show."""
        flow = self.roles.flow
        for node in flow.find("Add", "Clip", "Max", "Where"):
            for tensor in data_inputs(node).values():
                values = constant_value(tensor)
                if values is not None and values.size == 1 and 0 < abs(values.item()) < self.narrow.smallest:
                    if self._is_bias(node, tensor):
                        continue
                    reason = f"it works with an epsilon of {values.item():.3g}, too small for {self.narrow}"
                    guarded = flow.downstream(
                        node.outputs, lambda n: n.op in MOVING_OPS | {"Cast", "Pow", "Reciprocal", "Sqrt"}
                    )
                    self.small.update(dict.fromkeys([tensor.name, *guarded], reason))
        for node in flow.find("Div"):
            values = constant_value(node.inputs[1])
            if values is not None and is_fp32(node.inputs[1]):
                least = float(np.abs(values).min(initial=np.inf, where=values != 0))
                if least < self.narrow.smallest:
                    self.small[node.inputs[1].name] = f"it divides by {least:.3g}, too small for {self.narrow}"

    def _is_bias(self, node: gs.Node, constant: gs.Tensor) -> bool:
        """A learned shift may be tiny by chance. It is added to values of both signs, and guards no division."""
        flow, others = self.roles.flow, [self.range(other) for other in node.inputs if other is not constant]
        reached = flow.downstream(node.outputs, lambda n: n.op in MOVING_OPS | {"Abs", "Cast"})
        guarded = [magnified_operand(n).name for n in flow.find("Div", "Log", "Pow", "Reciprocal", "Sqrt")]
        return node.op == "Add" and all(one.low < 0 < one.high for one in others) and reached.isdisjoint(guarded)

    def _follow_exponentials(self) -> None:
        for node in self.roles.flow.find("Exp"):
            high = self.range(node.inputs[0]).high
            if high * self.narrow.headroom > math.log(self.narrow.largest):
                self._spread(node.outputs[0], f"has an exponent of up to {high:.3g}, and could overflow {self.narrow}")

    def _spread(self, source: gs.Tensor, predicate: str) -> None:
        """Mark `source` as large, and all that its values can come out in."""

        def keeps(node: gs.Node) -> bool:
            if node.op not in _KEEPING_OPS or not is_fp32(node.outputs[0]):
                return False
            if not (isinstance(source, gs.Constant) and any(tensor is source for tensor in node.inputs)):
                return True
            if node.op == "Mul":  # by zeros and ones it makes a mask, and otherwise it is a mere factor
                others = [self.range(tensor) for tensor in node.inputs if tensor is not source]
                return all({found.low, found.high} <= {-1, 0, 1} for found in others)
            return not self._is_idle_bound(node, source)

        for name in self.roles.flow.downstream([source], keeps):
            self.large.setdefault(name, f'"{name}" {predicate}')

    def _is_idle_bound(self, node: gs.Node, tensor: gs.Tensor) -> bool:
        """A bound beyond the type's range does the same job at the edge of it."""
        if not isinstance(tensor, gs.Constant) or not self.narrow.too_large(self.range(tensor).peak):
            return False
        lower = node.op == "Max" or (node.op == "Clip" and node.inputs[1:2] and node.inputs[1] is tensor)
        upper = node.op == "Min" or (node.op == "Clip" and node.inputs[2:3] and node.inputs[2] is tensor)
        return bool((lower and self.range(tensor).high < 0) or (upper and self.range(tensor).low > 0))

    def _is_negligible(self, node: gs.Node, tensor: gs.Tensor) -> bool:
        """A tiny bias or branch that is added to ordinary values is lost in their rounding anyway."""
        if any(tensor is output for output in node.outputs):
            return False
        is_bias = node.op in LAYER_OPS and not any(tensor is factor for factor in node.inputs[:2])
        is_shift = "Norm" in node.op and any(tensor is shift for shift in node.inputs[2:4])
        return (is_bias or is_shift or node.op in _ABSORBING_OPS) and node.outputs[0].name not in self.small

    def _only_moves_known_values(self, node: gs.Node) -> bool:
        """As where NMS gathers from a head. Widening first would copy the whole head, whether the body runs or not."""
        return node.op in MOVING_OPS and all(self.range(tensor).seen for tensor in reads(node) if is_fp32(tensor))

    def _is_inherited(self, tensor: gs.Tensor) -> bool:
        """Rearranging nodes are not probed, so their ranges say nothing of whether they ran."""
        node = self.roles.flow.writer[tensor.name]
        return any(self.ranges.get(source.name) is self.ranges.get(tensor.name) for source in reads(node))
