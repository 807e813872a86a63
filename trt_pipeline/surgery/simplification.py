"""Folding constants and fixed shapes, and removing nodes that do nothing or repeat another.

It never reorders arithmetic, fuses nodes or reads a large weight. TensorRT does those itself, and does them
best on the patterns that exporters write. A tensor that remains keeps its name and its value.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import onnx_graphsurgeon as gs

from trt_pipeline.graph.inference import forget_shapes, infer_shapes
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.graph.weights import is_large
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.surgery.editing import fixed_shape, recorded_shapes, restore_shapes, rewire
from trt_pipeline.surgery.folding import fold_constants, fold_shapes, is_pure


def simplify(model: Model) -> Outcome:
    # A recorded shape may be stale, and folding it would bake it in.
    recorded = recorded_shapes(model)
    forget_shapes(model)
    before = sum(1 for _ in all_nodes(model.graph))
    rewrote: list[Rewrite] = []
    done = None
    while done != len(rewrote):  # each round's constants let inference see further
        done = len(rewrote)
        infer_shapes(model)
        for rule in (fold_shapes, fold_constants, _take_constant_branches, _bypass_idle, _merge_repeats):
            for graph in list(all_graphs(model.graph)):
                rewrote += rule(model, graph)
            model.tidy()
    restore_shapes(model, recorded)
    after = sum(1 for _ in all_nodes(model.graph))
    return Outcome(rewrote=rewrote, details={"nodes_before": before, "nodes_after": after})


def _take_constant_branches(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    for node in [node for node in graph.nodes if node.op == "If"]:
        if (condition := constant_value(node.inputs[0])) is None:
            continue
        branch = node.attrs["then_branch" if condition.item() else "else_branch"]
        results = list(node.outputs)
        node.outputs.clear()
        graph.nodes.extend(branch.nodes)
        for source, result in zip(branch.outputs, results, strict=True):
            graph.nodes.append(gs.Node("Identity", model.fresh_name(node.name), {}, [source], [result]))
        yield Rewrite(node=node.name, description="kept the only branch that can run")
        return  # the graphs nested in this one have changed, so the rest waits for the next round


def _bypass_idle(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    results = {id(tensor) for tensor in graph.outputs}
    for node in graph.nodes:
        if node.domain or not node.outputs or any(id(tensor) in results for tensor in node.outputs):
            continue
        if (source := _unchanged_source(node)) is not None and node.outputs[0].outputs:
            rewire(node.outputs[0], source)
            yield Rewrite(node=node.name, description=f"removed this {node.op}, which changed nothing")


def _unchanged_source(node: gs.Node) -> gs.Tensor | None:
    """An earlier tensor that always equals the node's first output."""
    if not node.inputs:
        return None
    source, result = node.inputs[0], node.outputs[0]
    if node.op == "Transpose" and (order := node.attrs.get("perm")):
        earlier = producer(source)
        if earlier is not None and earlier.op == "Transpose" and "perm" in earlier.attrs:
            combined = [earlier.attrs["perm"][axis] for axis in order]
            if combined == sorted(combined):
                return earlier.inputs[0]
        return source if list(order) == sorted(order) else None
    if node.op in ("Cast", "CastLike"):
        idle = source.dtype is not None and result.dtype is not None and source.dtype == result.dtype
    elif node.op in ("Reshape", "Expand", "Flatten", "Tile"):
        idle = fixed_shape(source) is not None and fixed_shape(source) == fixed_shape(result)
    elif node.op == "Dropout":
        idle = is_pure(node)
    else:
        idle = node.op == "Identity" or (node.op == "Concat" and len(node.inputs) == 1)
    return source if idle else None


def _merge_repeats(model: Model, graph: gs.Graph) -> Iterator[Rewrite]:
    results = {id(tensor) for tensor in graph.outputs}
    seen: dict[Hashable, gs.Node] = {}
    for node in graph.nodes:
        if not is_pure(node) or any(isinstance(value, gs.Constant) for value in node.attrs.values()):
            continue
        wanted = tuple(bool(tensor.name) for tensor in node.outputs)
        key = (node.op, repr(sorted(node.attrs.items())), tuple(map(_identity, node.inputs)), wanted)
        first = seen.setdefault(key, node)
        if first is not node and not any(id(tensor) in results for tensor in node.outputs):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                rewire(old, new)
            yield Rewrite(node=node.name, description=f'merged it with "{first.name}", which it repeated')


def _identity(tensor: gs.Tensor) -> Hashable:
    if isinstance(tensor, gs.Constant) and tensor.values.dtype.kind in "biuf" and not is_large(tensor.values):
        return tensor.values.dtype.str, tensor.values.shape, tensor.values.tobytes()
    return str(tensor.name)
