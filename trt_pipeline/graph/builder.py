"""Building nodes with numpy's syntax. Names and opset differences are handled here, once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Union

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import DTypeLike

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.operators import INT64_MAX
from trt_pipeline.shapes import Array

MIN_OPSET = 11

Operand = Union["Value", Array, float, Sequence[float]]


def _binary(op: str, dtype: DTypeLike | None = None, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        operands = [self, self.builder.like(other, self)]
        return self.builder.op(op, *(reversed(operands) if swap else operands), dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor under construction. Plain numbers beside it take its type."""

    builder: Builder
    tensor: gs.Tensor

    __array_ufunc__ = None  # makes `array + value` come here rather than broadcast over the array

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __matmul__ = _binary("MatMul")
    __and__, __or__ = _binary("And"), _binary("Or")
    __gt__, __lt__ = _binary("Greater", np.bool_), _binary("Less", np.bool_)
    equals = _binary("Equal", np.bool_)

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    def __getitem__(self, index: slice | tuple[slice | EllipsisType, ...]) -> Value:
        """Slices only, as in `x[:, :10]` and `x[..., 2:4]`."""
        parts = index if isinstance(index, tuple) else (index,)
        gap = parts.index(...) if ... in parts else len(parts)
        cuts = {
            position if position < gap else position - len(parts): part
            for position, part in enumerate(parts)
            if isinstance(part, slice) and part != slice(None)
        }
        starts = [cut.start or 0 for cut in cuts.values()]
        ends = [INT64_MAX if cut.stop is None else cut.stop for cut in cuts.values()]
        return self.builder.op("Slice", self, *map(self.builder.ints, (starts, ends, list(cuts))))

    def astype(self, dtype: DTypeLike) -> Value:
        if self.dtype is not None and np.dtype(self.dtype) == np.dtype(dtype):
            return self
        to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.builder.op("Cast", self, dtype=dtype, to=to)


class Builder:
    """Appends nodes named `<scope>/<operator>` to `graph`. Call `model.tidy()` when all are added."""

    def __init__(self, model: Model, scope: str, graph: gs.Graph | None = None) -> None:
        if model.opset < MIN_OPSET:
            raise InputError(
                f"the model uses opset {model.opset}, and editing it needs {MIN_OPSET} or later. "
                "Export it again with a newer opset."
            )
        self.model, self.scope = model, scope
        self.graph = model.graph if graph is None else graph
        self._made: set[str] = set()

    def wrap(self, tensor: gs.Tensor) -> Value:
        return Value(self, tensor)

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> Value:
        name = self.model.fresh_name(f"{self.scope}/constant")
        return self.wrap(gs.Constant(name, np.asarray(values, dtype)))

    def ints(self, values: int | Sequence[int]) -> Value:
        return self.constant(values, np.int64)

    def like(self, operand: Operand, other: Value) -> Value:
        if isinstance(operand, Value):
            return operand
        if other.dtype is None:
            raise InputError(f'the type of tensor "{other.tensor.name}" cannot be inferred.')
        return self.constant(operand, other.dtype)

    def node(
        self,
        op: str,
        inputs: Sequence[Value | None],
        dtypes: Sequence[DTypeLike | None],
        domain: str | None = None,
        **attrs: Any,
    ) -> list[Value]:
        """Add a node with one output for each of `dtypes`. `None` skips an optional input."""
        name = self.model.fresh_name(f"{self.scope}/{op}")
        outputs = [
            gs.Variable(self.model.fresh_name(f"{name}:{index}"), None if dtype is None else np.dtype(dtype))
            for index, dtype in enumerate(dtypes)
        ]
        tensors = [gs.Variable.empty() if value is None else value.tensor for value in inputs]
        self.graph.nodes.append(gs.Node(op, name, attrs, tensors, outputs, domain))
        self._made.update(output.name for output in outputs)
        return [self.wrap(output) for output in outputs]

    def op(self, op: str, *inputs: Value, dtype: DTypeLike | None = None, **attrs: Any) -> Value:
        """Add a standard node with one output, which has the first input's type unless `dtype` is given."""
        return self.node(op, inputs, [inputs[0].dtype if dtype is None else dtype], **attrs)[0]

    def output(self, value: Value, name: str, shape: Sequence[int | str | None]) -> gs.Variable:
        """A tensor with exactly this name, fit to be a graph output. A tensor that has the name gives it up."""
        if (holder := self.model.tensors().get(name)) is not None:
            if any(holder is tensor for tensor in self.model.graph.inputs):
                raise InputError(f'the output "{name}" would have the name of an input. Rename that first.')
            holder.name = self.model.fresh_name(f"{name}/inner")
        result = self._disposable(value)
        result.name, result.shape = name, list(shape)
        return result

    def replace(self, tensor: gs.Variable, value: Value) -> None:
        """Make `tensor` carry `value`, keeping its name and consumers. Use `tensor` in its place afterwards.

        The old producer is left for `tidy` to remove.
        """
        for old in list(tensor.inputs):
            unused = gs.Variable(self.model.fresh_name(f"{self.scope}/unused"), tensor.dtype)
            old.outputs[old.outputs.index(tensor)] = unused
        result = self._disposable(value)
        node = result.inputs[0]
        node.outputs[node.outputs.index(result)] = tensor

    def shape(self, x: Value) -> Value:
        return self.op("Shape", x, dtype=np.int64)

    def size(self, x: Value, axis: int) -> Value:
        """The size of one axis, as an int64 vector of one element."""
        return self.op("Gather", self.shape(x), self.ints([axis]))

    def dims(self, sizes: Value | Sequence[Value | int]) -> Value:
        """A shape from fixed sizes and results of `size`."""
        if isinstance(sizes, Value):
            return sizes
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.ints(fixed)
        return self.concat([self.ints([size]) if isinstance(size, int) else size for size in sizes], 0)

    def reshape(self, x: Value, sizes: Value | Sequence[Value | int]) -> Value:
        """As in ONNX, 0 copies the input's size and -1 takes what is left."""
        return self.op("Reshape", x, self.dims(sizes))

    def expand(self, x: Value, sizes: Value | Sequence[Value | int]) -> Value:
        return self.op("Expand", x, self.dims(sizes))

    def arange(self, size: Value) -> Value:
        return self.op("Range", self.ints(0), self.squeeze(size, 0), self.ints(1))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self.op("Transpose", x, perm=list(perm))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        dtypes = [x.dtype] * len(sizes)
        if self.model.opset < 13:
            return self.node("Split", [x], dtypes, axis=axis, split=list(sizes))
        return self.node("Split", [x, self.ints(sizes)], dtypes, axis=axis)

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self._with_axes("Squeeze", x, axes, input_since=13)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self._with_axes("Unsqueeze", x, axes, input_since=13)

    def reduce(self, kind: str, x: Value, *axes: int, keepdims: bool = False) -> Value:
        """`kind` is `Sum`, `Mean`, `Max` or any other ending of an ONNX `Reduce` operator."""
        since = 13 if kind == "Sum" else 18
        return self._with_axes(f"Reduce{kind}", x, axes, input_since=since, keepdims=int(keepdims))

    def where(self, condition: Value, then: Value, otherwise: Operand) -> Value:
        return self.op("Where", condition, then, self.like(otherwise, then), dtype=then.dtype)

    def maximum(self, x: Value, y: Operand) -> Value:
        return self.op("Max", x, self.like(y, x))

    def minimum(self, x: Value, y: Operand) -> Value:
        return self.op("Min", x, self.like(y, x))

    def top_k(self, x: Value, k: int, largest: bool = True) -> tuple[Value, Value]:
        """Sorted values and their indices. Of equal values, the lower index comes first."""
        values, indices = self.node(
            "TopK", [x, self.ints([k])], [x.dtype, np.int64], axis=-1, largest=int(largest), sorted=1
        )
        return values, indices

    def take_along(self, x: Value, indices: Value, axis: int) -> Value:
        return self.op("GatherElements", x, indices, axis=axis)

    def _disposable(self, value: Value) -> gs.Variable:
        """A tensor that holds `value` and that nothing else refers to."""
        if value.tensor.name not in self._made or value.tensor.outputs:
            value = self.op("Identity", value)
        self._made.remove(value.tensor.name)
        return value.tensor

    def _with_axes(self, op: str, x: Value, axes: Sequence[int], input_since: int, **attrs: Any) -> Value:
        if self.model.opset < input_since:
            return self.op(op, x, axes=list(axes), **attrs)
        return self.op(op, x, self.ints(axes), **attrs)
