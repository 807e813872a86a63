"""Finding the nodes, inputs and outputs that the recipe names."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.precision.options import Selection


def named_nodes(nodes: Sequence[gs.Node], selection: Selection, key: str) -> list[gs.Node]:
    found = []
    for position, name in enumerate(selection.nodes):
        # Not fnmatch, since exporters put brackets in names.
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))))
        if not (matches := [node for node in nodes if pattern.fullmatch(node.name)]):
            raise InputError(
                f'no node is named "{name}". {suggest(name, (node.name for node in nodes))}',
                key=("precision", key, "nodes", position),
            )
        found += matches
    return found


def typed_nodes(nodes: Sequence[gs.Node], selection: Selection, key: str) -> list[gs.Node]:
    """A real operator that this graph lacks is fine, so that one list can serve many models."""
    present = sorted({node.op for node in nodes})
    for position, op in enumerate(selection.ops):
        if op not in present and not onnx.defs.has(op):
            raise InputError(
                f'"{op}" is not an operator. {suggest(op, present)}', key=("precision", key, "ops", position)
            )
    return [node for node in nodes if node.op in selection.ops]


def chosen_ends(
    tensors: Sequence[gs.Tensor], choice: bool | Sequence[str], key: str, spared: Sequence[str] = ()
) -> list[str]:
    """The graph inputs or outputs that are to be narrow."""
    names = [tensor.name for tensor in tensors if is_fp32(tensor)]
    if isinstance(choice, bool):
        return [name for name in names if choice and name not in spared]
    for position, name in enumerate(choice):
        if name not in names:
            what = key.removeprefix("narrow_").removesuffix("s")
            raise InputError(
                f'the graph has no FP32 {what} "{name}". {suggest(name, names)}', key=("precision", key, position)
            )
    return list(choice)
