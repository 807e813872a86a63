"""From "the outputs differ" to the node at fault, with a small graph and a command that show it."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import MIN_OPSET, Builder
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.inference import forget_shapes, infer_shapes
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import raise_opset
from trt_pipeline.oracle.divergence import (
    Compute,
    Origin,
    compare_tensors,
    compute_by_oracle,
    computed_tensors,
    find_origin,
    inner_error,
    magnitude,
    nearest_sources,
    tensor_error,
)
from trt_pipeline.oracle.files import save_tensors
from trt_pipeline.oracle.rounding import is_narrow
from trt_pipeline.oracle.session import Session, make_runnable
from trt_pipeline.precision.operators import NMS_OPS
from trt_pipeline.precision.structure import Roles
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.shapes import Array, Tensors

FOLDER = "fault"
#: Integer vectors no longer than this are shapes, which TensorRT wants to know when it builds.
_LONGEST_SHAPE = 8
#: Enough for a chart. Comparing every tensor would take several times as long as the runs themselves.
_MOST_POINTS = 48
#: About this many elements of each stand for it in that chart.
_MOST_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Suspect:
    """A computation whose inner tensors can be had, such as a debug engine."""

    #: The graph that it runs.
    model: Model
    #: Gives the named tensors for the feeds in question. It is called once for each 256 MB of them.
    compute: Compute
    #: The tensors that `compute` can give. By default, all of the graph's.
    names: Collection[str] | None = None
    #: How Polygraphy runs it, as in `--trt --strongly-typed`. By default the oracle does, with true rounding.
    runner: str | None = None
    #: What goes before the command, as in `POLYGRAPHY_USE_TENSORRT_RTX=1`.
    environment: str = ""


def localise(
    reference: Model, candidate: Model, feeds: Tensors, limit: float, bundle: Path, threads: int | None
) -> tuple[Fault | None, list[TensorError]]:
    """Find where `candidate` parts from `reference` by more than `limit`, and write that part to `bundle/fault`."""
    suspect = Suspect(candidate, compute_by_oracle(candidate, feeds, threads))
    return trace(reference, suspect, feeds, limit, bundle, threads)


def trace(
    reference: Model, suspect: Suspect, feeds: Tensors, limit: float, bundle: Path, threads: int | None
) -> tuple[Fault | None, list[TensorError]]:
    """`localise` for any suspect. Only tensors that have the same name in both graphs are compared."""
    reference, candidate = _typed(reference), _typed(suspect.model)
    names = [name for name in computed_tensors(candidate) if suspect.names is None or name in suspect.names]
    errors = compare_tensors(reference, feeds, set(names), suspect.compute, threads)
    origin = find_origin(reference, errors, limit)
    if origin is None:
        return None, errors

    allowed = min(limit, magnitude(origin.error) / 2)
    shared = {error.tensor for error in errors}
    depth, excerpt = 1, _cut_out(reference, candidate, origin.error.tensor, shared, 1, feeds, threads)
    # An error that built up needs the nodes before it to show. Only the oracle can be asked whether it does.
    while suspect.runner is None and not excerpt.whole and not excerpt.fails(allowed, threads):
        depth *= 2
        excerpt = _cut_out(reference, candidate, origin.error.tensor, shared, depth, feeds, threads)
    origin = _as_in_candidate(origin, excerpt.model) if depth == 1 else origin
    files, command = _write(excerpt, suspect, allowed, bundle)
    count = len(excerpt.model.graph.nodes)
    summary = f"{origin.describe()} {files[0]} is {'that node' if count == 1 else f'the {count} nodes up to it'} alone."
    return Fault(**dict(origin.error), summary=summary, files=files, command=command), errors


def error_along_graph(reference: Model, candidate: Model, feeds: Tensors, threads: int | None) -> list[TensorError]:
    """How rounding error grows, at up to 48 evenly spaced tensors that are narrow or computed from narrow ones.

    Tensors after a final TopK or NMS are left out, since a harmless change of order would look like an error.
    """
    reference, candidate = _typed(reference), _typed(candidate)
    flow = Flow(candidate)
    roles = Roles(flow)
    tensors = candidate.tensors()
    rounded = flow.downstream(filter(is_narrow, tensors.values()))
    learned = [tensor for node in flow.nodes if roles.is_learned(node) for tensor in node.outputs]
    before_layers = {tensor.name for node in flow.upstream(learned) for tensor in node.outputs}
    selected = flow.downstream(tensor for node in flow.find("TopK", *NMS_OPS) for tensor in node.outputs)
    shared = computed_tensors(reference).keys() & (rounded - (selected - before_layers))
    names = [
        name
        for name in computed_tensors(candidate)
        if name in shared and (is_narrow(tensors[name]) or tensors[name].dtype == np.float32)
    ]
    spaced = {names[index] for index in np.linspace(0, len(names) - 1, min(len(names), _MOST_POINTS), dtype=int)}
    if not spaced:
        return []
    expected, actual = (_thinned(model, spaced, feeds, threads) for model in (reference, candidate))
    producers = computed_tensors(reference).items()
    return [tensor_error(name, node, expected[name], actual[name]) for name, node in producers if name in spaced]


def _thinned(model: Model, names: Collection[str], feeds: Tensors, threads: int | None) -> Tensors:
    """Evenly spaced elements of each tensor, so that one run can hold them all. It adds nodes to `model`."""
    raise_opset(model, MIN_OPSET)
    g, tensors, picked = Builder(model, "thinned"), model.tensors(), {}
    for name in sorted(names):
        flat = g.reshape(g.wrap(tensors[name]), [-1])
        size = g.size(flat, 0)
        step = size / (2 * _MOST_ELEMENTS) * 2 + 1  # odd, so as not to keep in step with a power of two of channels
        picked[name] = g.op("Slice", flat, g.ints([0]), size, g.ints([0]), step).tensor.name
    found = Session(model, list(picked.values()), threads=threads, literal=True).run(feeds)
    return {name: found[short] for name, short in picked.items()}


@dataclass(frozen=True)
class _Excerpt:
    """The part of the candidate that ends in one tensor, with the oracle's values on both sides of it."""

    model: Model
    inputs: dict[str, Array]
    expected: Array
    #: Whether it starts at the candidate's own inputs, and so cannot grow.
    whole: bool

    def fails(self, allowed: float, threads: int | None) -> bool:
        [actual] = Session(self.model, threads=threads, literal=True).run(self.inputs).values()
        return inner_error(self.expected, actual) > allowed


def _typed(model: Model) -> Model:
    copy = model.copy()
    infer_shapes(copy)
    return copy


def _cut_out(
    reference: Model, candidate: Model, tensor: str, shared: set[str], depth: int, feeds: Tensors, threads: int | None
) -> _Excerpt:
    """Goes back from `tensor` over `depth` layers of tensors that both graphs have."""
    inside, cuts = [tensor], nearest_sources(candidate, [tensor], shared)
    for _ in range(depth - 1):
        inside += cuts
        cuts = nearest_sources(candidate, cuts, shared.difference(inside))
    values = {**feeds, **compute_by_oracle(reference, feeds, threads)([tensor, *cuts])}

    known = candidate.tensors()
    for name in cuts:  # inference stops at operators that it does not know
        known[name].dtype = values[name].dtype if known[name].dtype is None else known[name].dtype
    part = extract(candidate, cuts, [tensor])
    inputs = {}
    for source in list(part.graph.inputs):
        value = values[source.name].astype(source.dtype)
        if value.dtype.kind == "i" and value.ndim < 2 and value.size <= _LONGEST_SHAPE and len(part.graph.inputs) > 1:
            part.graph.inputs.remove(source)
            source.to_constant(value)
        else:
            inputs[source.name], source.shape = value, list(value.shape)
    forget_shapes(part)
    infer_shapes(part)
    return _Excerpt(part, inputs, values[tensor], whole=not cuts)


def _as_in_candidate(origin: Origin, part: Model) -> Origin:
    """If a rewrite replaced the node, blame what took its place."""
    if any(node.name == origin.error.node for node in all_nodes(part.graph)):
        return origin
    node: gs.Node = next((n for n in reversed(part.graph.nodes) if n.op != "Cast"), part.graph.nodes[-1])
    return Origin(origin.error.model_copy(update={"node": node.name, "op": node.op}), origin.inherited)


def _write(excerpt: _Excerpt, suspect: Suspect, allowed: float, bundle: Path) -> tuple[list[str], str]:
    folder = bundle / FOLDER
    files = save_model(excerpt.model, folder / "subgraph.onnx")
    runnable, graph = excerpt.model, files[0]
    if suspect.runner is None:
        runnable = excerpt.model.copy()
        make_runnable(runnable)
        if [node.name for node in all_nodes(runnable.graph)] != [node.name for node in all_nodes(excerpt.model.graph)]:
            graph = folder / "rounded.onnx"
            files += save_model(runnable, graph)
    save_tensors(folder / "inputs.json", excerpt.inputs, "inputs")
    save_tensors(folder / "expected.json", {runnable.graph.outputs[0].name: excerpt.expected})
    files += [folder / "inputs.json", folder / "expected.json"]

    expected = excerpt.expected.astype(np.float64)
    threshold = allowed * (float(np.linalg.norm(expected[np.isfinite(expected)])) or 1.0)
    command = (
        f"{suspect.environment} polygraphy run {shlex.quote(graph.relative_to(bundle).as_posix())} "
        f"{suspect.runner or '--onnxrt'} --load-inputs {FOLDER}/inputs.json --load-outputs {FOLDER}/expected.json "
        f"--compare l2 --l2-threshold {threshold:.3g}"
    )
    return [file.relative_to(bundle).as_posix() for file in files], command.strip()
