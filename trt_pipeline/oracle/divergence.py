"""Comparing two computations of a graph tensor by tensor, and finding where they part."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.inference import forget_shapes, infer_shapes
from trt_pipeline.graph.lookups import holds_sequence
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.graph.walk import reachable
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.fault import TensorError
from trt_pipeline.shapes import Array, Tensors

#: Gives the named tensors of the computation under test. It is called once for each group of them.
Compute = Callable[[Sequence[str]], Tensors]

#: All of a graph's tensors together can be many times its working memory, so they are compared in groups.
_GROUP_BYTES = 256 << 20
#: Below these, the oracle's value and the candidate's both only say "masked". A plain -1e8 would overflow FP16.
_MASKED, _MASKED_WHEN_NARROW = np.float32(-1e8), -4096.0
#: An error is made by a node, rather than handed on by it, if it is this many times that of its inputs.
_JUMP = 4.0


@dataclass(frozen=True)
class Origin:
    """The tensor at which a difference starts."""

    error: TensorError
    #: The largest error among the tensors that it is computed from.
    inherited: float

    @property
    def gradual(self) -> bool:
        return magnitude(self.error) < _JUMP * self.inherited

    def describe(self) -> str:
        error = self.error
        where = f'The first bad tensor is "{error.tensor}", from the {error.op} node "{error.node}"'
        if error.relative is None:
            return f"{where}: it is not finite where the oracle's is, or has another shape."
        if self.gradual:
            return f"{where}: its relative error of {error.relative:.2g} built up over the nodes before it."
        return f"{where}: its relative error is {error.relative:.2g}, and that of its inputs {self.inherited:.2g}."


def computed_tensors(model: Model) -> dict[str, gs.Node]:
    """The main graph's numeric tensors in order, each with its producer. Types must be inferred."""
    return {
        tensor.name: node
        for node in model.graph.nodes
        for tensor in node.outputs
        if tensor.name and not holds_sequence(tensor) and tensor.dtype != np.dtype(object)
    }


def compare_graphs(reference: Model, candidate: Model, feeds: Tensors, threads: int | None) -> list[TensorError]:
    compute = compute_by_oracle(candidate, feeds, threads)
    return compare_tensors(reference, feeds, computed_tensors(candidate), compute, threads)


def compute_by_oracle(model: Model, feeds: Tensors, threads: int | None) -> Compute:
    return lambda names: Session(model, names, threads=threads, literal=True).run(feeds)


def compare_tensors(
    reference: Model, feeds: Tensors, names: Collection[str], compute: Compute, threads: int | None
) -> list[TensorError]:
    """The error of each of `names` that `reference` computes too, in graph order."""
    producers = {name: node for name, node in computed_tensors(reference).items() if name in names}
    errors = []
    for group in _groups(reference, list(producers), feeds):
        expected, actual = compute_by_oracle(reference, feeds, threads)(group), compute(group)
        errors += [tensor_error(name, producers[name], expected[name], actual[name]) for name in group]
        del expected, actual
    return errors


def tensor_error(name: str, node: gs.Node, expected: Array, actual: Array) -> TensorError:
    error = inner_error(expected, actual)
    return TensorError(tensor=name, node=node.name, op=node.op, relative=error if math.isfinite(error) else None)


def inner_error(expected: Array, actual: Array) -> float:
    """Relative L2 error. Inside a graph a mask may take any huge value, and a NaN may be caught further on."""
    if expected.shape == actual.shape and expected.dtype.kind == "f" and not expected.min(initial=0) > _MASKED:
        idle = (expected <= _MASKED) & (actual <= _MASKED_WHEN_NARROW) | np.isnan(expected) & np.isnan(actual)
        expected, actual = expected[~idle], actual[~idle]
    with np.errstate(over="ignore", invalid="ignore"):  # an overflow is the finding
        return relative_error(expected, actual)


def magnitude(error: TensorError) -> float:
    return math.inf if error.relative is None else error.relative


def find_origin(reference: Model, errors: Sequence[TensorError], limit: float) -> Origin | None:
    """The first tensor past `limit` whose error reaches an output, or the one just before where it jumped."""
    measured = {error.tensor: error for error in errors}
    lasting = _lasting(reference, measured, limit / _JUMP)
    first = next((error for error in errors if magnitude(error) > limit and error.tensor in lasting), None)
    if first is None:
        return None

    def worst_source(error: TensorError) -> TensorError | None:
        sources = nearest_sources(reference, [error.tensor], measured)
        return max((measured[name] for name in sources), key=magnitude, default=None)

    def origin_at(error: TensorError) -> Origin:
        source = worst_source(error)
        return Origin(error, magnitude(source) if source else 0.0)

    # A fault may stay under the limit for a few nodes, until one of them amplifies it.
    current: TensorError | None = first
    while current and magnitude(current) > limit / _JUMP:
        if not (origin := origin_at(current)).gradual:
            return origin
        current = worst_source(current)
    return origin_at(first)


def nearest_sources(model: Model, names: Sequence[str], known: Collection[str]) -> list[str]:
    """The closest of the `known` tensors from which `names` are computed."""
    tensors = model.tensors()

    def sources(tensor: gs.Tensor) -> list[gs.Tensor]:
        return [source for node in tensor.inputs for source in dependencies(node)]

    first = [source for name in names for source in sources(tensors[name])]
    reached = reachable(first, lambda tensor: [] if tensor.name in known else sources(tensor))
    return [tensor.name for tensor in reached if tensor.name in known]


def _lasting(model: Model, measured: dict[str, TensorError], floor: float) -> set[str]:
    """The tensors from which a path leads to an output without the error ever falling to `floor`."""
    lasting = {tensor.name for tensor in model.graph.outputs}
    for node in reversed(model.graph.nodes):
        lasting -= {t.name for t in node.outputs if t.name in measured and magnitude(measured[t.name]) <= floor}
        if node.op not in BLIND_OPS and any(tensor.name in lasting for tensor in node.outputs):
            lasting.update(tensor.name for tensor in dependencies(node))
    return lasting


def _groups(model: Model, names: list[str], feeds: Tensors) -> Iterator[list[str]]:
    """Sizes are inferred for these feeds. Where inference fails, the largest known size stands in."""
    sized = model.copy()
    for tensor in sized.graph.inputs:
        tensor.shape = list(np.shape(feeds[tensor.name])) if tensor.name in feeds else tensor.shape
    forget_shapes(sized)
    infer_shapes(sized)
    counts = {
        name: math.prod(tensor.shape)
        for name, tensor in sized.tensors().items()
        if isinstance(tensor, gs.Variable) and tensor.shape is not None and all(type(n) is int for n in tensor.shape)
    }
    largest = max(counts.values(), default=0)

    group: list[str] = []
    used = 0
    for name in names:
        needed = 4 * counts.get(name, largest)
        if group and used + needed > _GROUP_BYTES:
            yield group
            group, used = [], 0
        group.append(name)
        used += needed
    if group:
        yield group
