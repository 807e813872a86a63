"""Naming the axes of a `Squeeze` that has none.

Such a node also removes a dynamic axis whenever its size is 1, so the rank of its result depends on the batch.
An engine's tensors have one rank.
"""

from __future__ import annotations

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.inference import forget_shapes, infer_shapes
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.shapes import Shape
from trt_pipeline.surgery.batching.probe import seeded_shapes
from trt_pipeline.surgery.editing import recorded_shapes, restore_shapes


def name_squeezed_axes(model: Model) -> list[str]:
    """Make each such node remove only the axes that are always 1, and return their names.

    The values are the same at every shape. A model whose inputs have fixed shapes is left alone.
    """
    vague = [
        node
        for graph in all_graphs(model.graph)
        for node in graph.nodes
        if node.op == "Squeeze" and "axes" not in node.attrs and not any(tensor.name for tensor in node.inputs[1:])
    ]
    if not vague or not any(-1 in spec.shape for spec in specs(model.graph.inputs)):
        return []
    recorded, named = recorded_shapes(model), []
    infer_shapes(model)
    outer = model.tensors()
    seen = _shapes_in_a_larger_batch(model, [node.inputs[0].name for node in vague if node.inputs[0].name in outer])
    for node in vague:
        source = node.inputs[0]
        if (shape := seen.get(source.name, source.shape)) is None:
            continue
        axes = [axis for axis, size in enumerate(shape) if size == 1]
        if not axes:
            node.op, node.inputs = "Identity", [source]
        elif model.opset < 13:
            node.attrs["axes"] = axes
        else:
            node.inputs = [source, Builder(model, node.name).ints(axes).tensor]
        named.append(node.name)
    forget_shapes(model)
    model.tidy()
    infer_shapes(model)
    restore_shapes(model, recorded)
    return named


def _shapes_in_a_larger_batch(model: Model, names: list[str]) -> dict[str, Shape]:
    """Inference loses sizes at a computed shape, where only a run shows which are 1."""
    bare = model.copy()
    forget_shapes(bare)
    for shapes in seeded_shapes(model, 2):
        try:
            values = Session(bare, names).run(synthetic_feeds(model, shapes))
        except OracleError:
            continue
        return {name: values[name].shape for name in names}
    return {}
