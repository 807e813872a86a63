"""Running the graph as it was exported, to learn the shapes that inference cannot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import computed_from, holds_sequence, specs, static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Array, Shape
from trt_pipeline.surgery.editing import fixed_shape

#: These read no values, so their results are kept as they were at the exported batch.
SHAPE_OPS = ("Shape", "Size")
#: Tried in turn for the axes that are dynamic already. Most networks take a multiple of 32.
_FREE_SIZES = (64, 96, 32, 128, 224, 256, 16, 8, 512, 640)
#: Tried in turn when the inputs do not show the batch that the graph has baked in.
_HIDDEN_BATCHES = (1, 2, 3, 4, 8)


@dataclass(frozen=True)
class Trace:
    """What one run of the original graph showed."""

    #: The batch that it was exported at.
    batch: int
    #: The batch axis of each input that has one.
    axes: Mapping[str, int]
    #: The tensors whose values depend on those inputs.
    batched: frozenset[str]
    shapes: Mapping[str, Shape]
    #: The other tensors that meet the batched ones.
    values: Mapping[str, Array]
    #: Whether every run has these shapes.
    static: bool
    #: Input shapes that the graph runs at. The last has other sizes than the probe, where it can.
    trials: Sequence[Mapping[str, Shape]]

    def shape(self, tensor: gs.Tensor) -> Shape:
        return tuple(tensor.shape) if isinstance(tensor, gs.Constant) else self.shapes.get(tensor.name, ())

    def value(self, tensor: gs.Tensor) -> Array | None:
        return tensor.values if isinstance(tensor, gs.Constant) else self.values.get(tensor.name)

    def operand(self, node: gs.Node, position: int, attribute: str = "") -> list[int] | None:
        """Integers that the node takes as an input, or in older opsets as an attribute."""
        values = self.value(node.inputs[position]) if position < len(node.inputs) else None
        given = node.attrs.get(attribute) if values is None else values
        return None if given is None else [int(value) for value in np.ravel(given)]


def probe_graph(model: Model, axes: Mapping[str, int], given: Mapping[str, Sequence[int]]) -> Trace:
    """`given` has input shapes to run at, for a graph that takes none of the usual sizes."""
    deciding = _loop_conditions(model)
    batched = computed_from(model.graph, axes, lambda node: node.op not in SHAPE_OPS and node.name not in deciding)
    watched, shape_outputs, value_outputs = _watch(model, batched)
    session = Session(watched, literal=True)  # the optimiser can drop a tensor that is both watched and used in a body

    runs: list[tuple[dict[str, Shape], dict[str, Array]]] = []
    failure = None
    for shapes in _input_shapes(model, axes, given):
        if runs and (len(runs) == 2 or _batch(shapes, axes) != _batch(runs[0][0], axes)):
            break
        try:
            runs.append((shapes, session.run(synthetic_feeds(model, shapes))))
        except OracleError as error:
            failure = failure or error
    if not runs:
        raise InputError(
            f"the graph does not run as it is, so nothing could be proved. {failure}\n"
            "If its dynamic axes need particular sizes, give one shape for each such input under shapes."
        )
    shapes, seen = runs[0]
    return Trace(
        batch=_batch(shapes, axes),
        axes=axes,
        batched=frozenset(batched),
        shapes={name: tuple(seen[output].tolist()) for name, output in shape_outputs.items()},
        values={name: seen[output] for name, output in value_outputs.items()},
        # An input that holds no samples may hold a size or a scale.
        static=all(tensor.name in axes and not _free_axes(tensor, axes) for tensor in model.graph.inputs),
        trials=[shapes for shapes, _ in runs],
    )


def seeded_shapes(model: Model, batch: int) -> Iterator[dict[str, Shape]]:
    """Input shapes to try in turn, with `batch` on each first axis that is dynamic."""
    inputs = specs(model.graph.inputs)
    for size in _FREE_SIZES if any(-1 in spec.shape[1:] for spec in inputs) else _FREE_SIZES[:1]:
        yield {
            spec.name: tuple((size if axis else batch) if own == -1 else own for axis, own in enumerate(spec.shape))
            for spec in inputs
        }


def _loop_conditions(model: Model) -> set[str]:
    """The nodes that only decide whether a `Loop` starts. It may run for one sample's sake, if the proof agrees."""
    found: set[str] = set()
    results = {tensor.name for tensor in model.graph.outputs}

    def only_decides(tensor: gs.Tensor) -> bool:
        uses = ((node, at) for node in tensor.outputs for at, read in enumerate(node.inputs) if read is tensor)
        return tensor.name not in results and all(
            node.name in found or (node.op, at) == ("Loop", 1) for node, at in uses
        )

    for node in reversed(model.graph.nodes):
        if any(tensor.outputs for tensor in node.outputs) and all(map(only_decides, node.outputs)):
            found.add(node.name)
    return found


def _watch(model: Model, batched: set[str]) -> tuple[Model, dict[str, str], dict[str, str]]:
    """A copy that gives out shapes and values, and the names of those outputs by tensor."""
    watched = model.copy()
    forget_shapes(watched)
    for tensor in watched.graph.inputs:
        tensor.shape = None
    g = Builder(watched, "probe")
    variables = [t for t in watched.tensors().values() if isinstance(t, gs.Variable) and not holds_sequence(t)]
    meeting = [t for t in variables if any(out.name in batched for node in t.outputs for out in node.outputs)]
    shapes = {tensor.name: g.shape(g.wrap(tensor)).tensor for tensor in variables}
    values = {t.name: g.op("Identity", g.wrap(t)).tensor for t in meeting if t.name not in batched}
    # The outputs stay, or ONNX Runtime would fold the shapes that it can infer and skip their nodes.
    watched.graph.outputs += [*shapes.values(), *values.values()]
    watched.tidy()
    shape_names, value_names = ({name: out.name for name, out in found.items()} for found in (shapes, values))
    return watched, shape_names, value_names


def _input_shapes(
    model: Model, axes: Mapping[str, int], given: Mapping[str, Sequence[int]]
) -> Iterator[dict[str, Shape]]:
    inputs = model.graph.inputs
    known = [
        given[t.name][axes[t.name]] if t.name in given else static_size(t, axes[t.name])
        for t in inputs
        if t.name in axes
    ]
    free = any(_free_axes(tensor, axes) for tensor in inputs if tensor.name not in given)
    for batch in list(filter(None, known))[:1] or _HIDDEN_BATCHES:
        for size in _FREE_SIZES if free else _FREE_SIZES[:1]:
            yield {
                tensor.name: tuple(given.get(tensor.name, ()))
                or fixed_shape(tensor)
                or tuple(
                    batch if axis == axes.get(tensor.name) else static_size(tensor, axis) or size
                    for axis in range(len(tensor.shape))
                )
                for tensor in inputs
            }


def _free_axes(tensor: gs.Tensor, axes: Mapping[str, int]) -> list[int]:
    dynamic = (axis for axis, size in enumerate(tensor.shape) if not isinstance(size, int))
    return [axis for axis in dynamic if axis != axes.get(tensor.name)]


def _batch(shapes: Mapping[str, Shape], axes: Mapping[str, int]) -> int:
    name, axis = next(iter(axes.items()))
    return shapes[name][axis]
