"""`rename`: new names for inputs, outputs, inner tensors and nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import onnx_graphsurgeon as gs
from pydantic import StringConstraints

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.model import Model, all_graphs, all_nodes
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass
from trt_pipeline.surgery.shorthand import MappingOptions
from trt_pipeline.tasks.context import context_names_of

Name = Annotated[str, StringConstraints(min_length=1)]


class RenameOptions(MappingOptions):
    main_field = "names"

    names: dict[str, Name] = {}
    """New names by old ones, applied all at once. An old name is a tensor's, or failing that a node's."""
    nodes: dict[str, Name] = {}
    """Likewise, for a node that has the same name as a tensor."""


def apply(model: Model, options: RenameOptions, context: Context) -> Outcome:
    nodes = {node.name: node for node in all_nodes(model.graph)}
    tensors = {tensor.name: tensor for graph in all_graphs(model.graph) for tensor in graph.inputs}
    for node in nodes.values():
        tensors.update((tensor.name, tensor) for tensor in node.inputs + node.outputs if tensor.name)
    for old in options.names:
        if old not in tensors and old not in nodes:
            raise InputError(f'the graph has no tensor or node "{old}". {suggest(old, tensors | nodes)}')
    for old in options.nodes:
        if old not in nodes:
            raise InputError(f'the graph has no node "{old}". {suggest(old, nodes)}', key=("nodes",))

    tensor_names = {old: new for old, new in options.names.items() if old in tensors}
    node_names = {old: new for old, new in options.names.items() if old not in tensors} | options.nodes
    rewrote = _rename("tensor", tensors, tensor_names) + _rename("node", nodes, node_names)
    model.node_headers = {
        node_names.get(name, name): header for name, header in model.node_headers.items() if name in nodes
    }
    return Outcome(rewrote=rewrote, renamed=tensor_names, details={"tensors": dict(tensor_names)})


def _rename(kind: str, named: Mapping[str, gs.Tensor | gs.Node], names: Mapping[str, str]) -> list[Rewrite]:
    holders = {name: name for name in named if name not in names}
    for old, new in names.items():
        if holders.setdefault(new, old) != old:
            raise InputError(
                f'{kind}s "{holders[new]}" and "{old}" would both be called "{new}". '
                "Choose another name, or rename both."
            )
    for old, new in names.items():
        named[old].name = new
    return [Rewrite(node=old, description=f'renamed the {kind} to "{new}"') for old, new in names.items()]


def reference(options: RenameOptions, details: Mapping[str, Any], before: Evaluate) -> Evaluate:
    new_names = details["tensors"]
    old_names = {new: old for old, new in new_names.items()}
    for new, old in old_names.items():
        new_names = new_names | dict(zip(context_names_of(old), context_names_of(new), strict=True))

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        values = before(
            {old_names.get(name, name): value for name, value in feeds.items()},
            [old_names.get(name, name) for name in names],
        )
        return {new_names.get(name, name): value for name, value in values.items()}

    return evaluate


PASS = Pass(RenameOptions, apply, looks_for="names to change, as in rename: {old: new}", reference=reference)
