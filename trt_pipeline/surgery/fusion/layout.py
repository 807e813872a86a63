"""Moving a block's operands into the shapes that a fused node takes, with as few nodes as will do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.sizes import Dim, Dims, Size, padded, product, ratio
from trt_pipeline.surgery.editing import Declined


def shape_of(facts: Facts, tensor: gs.Tensor) -> Dims:
    if (shape := facts[tensor].shape) is None:
        raise Declined(f'the rank of "{tensor.name}" cannot be inferred')
    return shape


def inverse(perm: Sequence[int]) -> list[int]:
    return [list(perm).index(axis) for axis in range(len(perm))]


@dataclass(frozen=True)
class Layout:
    g: Builder
    facts: Facts
    #: Tensors from which dynamic sizes may be read.
    sources: tuple[gs.Tensor, ...]

    def value(self, tensor: gs.Tensor) -> Value:
        if isinstance(tensor, gs.Variable) and tensor.dtype is None:
            tensor.dtype = self.facts[tensor].dtype
        return self.g.wrap(tensor)

    def shape(self, x: Value) -> Dims:
        return shape_of(self.facts, x.tensor)

    def record(self, tensor: gs.Tensor) -> None:
        """Write the tensor's type and shape into the model, where ONNX's inference could not."""
        if isinstance(tensor, gs.Constant):
            return
        fact = self.facts[tensor]
        tensor.dtype = fact.dtype
        if fact.shape is not None:
            recorded = tensor.shape if len(tensor.shape or ()) == len(fact.shape) else [None] * len(fact.shape)
            tensor.shape = [
                old if old is not None or isinstance(dim, Size) else dim
                for dim, old in zip(fact.shape, recorded, strict=True)
            ]

    def sizes(self, dims: Sequence[Dim], *beside: Value) -> Value:
        """`dims` as a tensor, with the dynamic ones read from the sources or from `beside`."""
        return self.g.dims([self._measure(dim, beside) for dim in dims])

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Merges with any transposes that made `x`."""
        while list(perm) != sorted(perm):
            node = producer(x.tensor)
            if node is None or node.op != "Transpose" or "perm" not in node.attrs:
                return self.g.transpose(x, perm)
            x, perm = self.value(node.inputs[0]), [node.attrs["perm"][axis] for axis in perm]
        return x

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        shape, dims = self.shape(x), tuple(dims)
        if shape == dims:
            return x
        if isinstance(x.tensor, gs.Constant) and all(isinstance(dim, int) for dim in dims):
            return self.g.constant(x.tensor.values.reshape(dims))
        if added := _added_ones(shape, dims):
            return self.g.unsqueeze(x, *added)
        if removed := _added_ones(dims, shape):
            return self.g.squeeze(x, *removed)
        # ONNX copies a size that is written as 0, and works out one that is written as -1.
        spec = [0 if isinstance(dim, Size) and shape[i : i + 1] == (dim,) else dim for i, dim in enumerate(dims)]
        dynamic = [axis for axis, dim in enumerate(spec) if isinstance(dim, Size)]
        if dynamic:
            spec[dynamic[0]] = -1
        return self.g.reshape(x, self.sizes(spec, x))

    def expand(self, x: Value, dims: Sequence[Dim]) -> Value:
        wanted = [1 if dim == own else dim for dim, own in zip(dims, padded(self.shape(x), len(dims)), strict=True)]
        if all(dim == 1 for dim in wanted):
            return x
        expanded = self.g.expand(x, self.sizes(wanted, x))
        values = self.facts.constant(expanded.tensor)
        return expanded if values is None else self.g.constant(values.copy())

    def regroup(self, x: Value, rows: Dims, new_rows: Dims) -> Value:
        """`x` as it must be to broadcast over `new_rows` as it did over `rows`. Its last axis stays as it is.

        The two are groupings of the same rows, such as `[B*H,L]` and `[B,H,L]`. An axis of size 1 is only
        expanded when it merges with one that is not.
        """
        *own, last = padded(self.shape(x), len(rows) + 1)
        full: list[Dim] = []
        dims: list[Dim] = []
        for old, new in _matching_groups(rows, new_rows):
            part = own[old]
            if all(dim == 1 for dim in part):
                full, dims = full + [1] * len(part), dims + [1] * len(new_rows[new])
            elif len(part) == len(new_rows[new]) == 1:
                full, dims = [*full, 1], dims + part
            else:
                full += [1 if dim == size else size for dim, size in zip(part, rows[old], strict=True)]
                dims += new_rows[new]
        return self.reshape(self.expand(x, [*full, 1]), [*dims, last])

    def convert(self, x: Value, dtype: np.dtype) -> Value:
        if isinstance(x.tensor, gs.Constant) and x.dtype != dtype:
            with np.errstate(over="ignore"):
                return self.g.constant(x.tensor.values.astype(dtype))
        return x.astype(dtype)

    def _measure(self, dim: Dim, beside: Sequence[Value]) -> Value | int:
        if isinstance(dim, int):
            return dim
        axes = [
            (size, tensor, axis)
            for tensor in (*(value.tensor for value in beside), *self.sources)
            for axis, size in enumerate(self.facts[tensor].shape or ())
            if isinstance(size, Size)
        ]
        for factors in (*combinations(axes, 1), *combinations(axes, 2)):
            together = product(size for size, _, _ in factors)
            if isinstance(together, Size) and together.symbols == dim.symbols:
                first, *rest = (self.g.size(self.value(tensor), axis) for _, tensor, axis in factors)
                size = first * rest[0] if rest else first
                times, over = (dim.factor / together.factor).as_integer_ratio()
                size = size if times == 1 else size * times
                return size if over == 1 else size / over
        raise Declined("the size of a dynamic axis inside it cannot be traced to its operands")


def _added_ones(shape: Dims, longer: Dims) -> list[int] | None:
    """The axes of `longer` that `shape` lacks, if they all have size 1."""
    added: list[int] = []
    for axis, dim in enumerate(longer):
        if shape[axis - len(added) :][:1] != (dim,):
            added.append(axis)
    fits = len(longer) - len(added) == len(shape) and all(longer[axis] == 1 for axis in added)
    return added if fits else None


def _matching_groups(old: Dims, new: Dims) -> Iterator[tuple[slice, slice]]:
    """Runs of axes, from left to right, that have as many elements in `old` as in `new`."""
    cuts = [(len(old), len(new))]
    while True:
        i, j = cuts[-1]
        pairs = ((a, b) for a in reversed(range(i)) for b in reversed(range(j)))
        cut = next(((a, b) for a, b in pairs if ratio(product(old[a:i]), product(new[b:j])) == 1), (0, 0))
        cuts.append(cut)
        if cut == (0, 0):
            break
    for (a, b), (i, j) in zip(cuts[:0:-1], cuts[-2::-1], strict=True):
        yield slice(a, i), slice(b, j)
