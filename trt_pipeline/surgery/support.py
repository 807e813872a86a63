"""What a backend will refuse in a model, and the pass that would cure each refusal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from trt_pipeline.errors import InputError
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import Refusal
from trt_pipeline.surgery.legalize.driver import legalize
from trt_pipeline.surgery.limits import refused_nodes
from trt_pipeline.surgery.limits.limit import Limit
from trt_pipeline.surgery.limits.types import foreign_input

_ADD_LEGALIZE = 'Add "legalize" to the recipe\'s surgery list, which rewrites it.'


def find_unsupported(model: Model, backend: Backend, ruled_out: Mapping[str, str] | None = None) -> list[Refusal]:
    """One entry for each input and node that `backend` cannot build, in functions and subgraphs too.

    `legalize` is tried on a copy, so that it is only offered for what it does cure. `ruled_out` says why other
    passes do not work on this graph, which then takes the place of the advice to add them.
    """
    computed = [tensor for node in all_nodes(model.graph) for tensor in node.outputs if tensor.name]
    if model.header.functions or any(tensor.dtype is None or tensor.shape is None for tensor in computed):
        model = model.copy()
        inline_functions(model)
        infer_shapes(model)
    limits = _limits(model, backend, ruled_out or {})
    if all(limit.cure for limit in limits.values()):
        return [_refusal(name, limit) for name, limit in limits.items()]

    trial = model.copy()
    try:
        obstacles = {refusal.node: refusal.reason for refusal in legalize(trial, backend).declined}
        left = _limits(trial, backend, ruled_out or {})
    except InputError:  # the pass says why, to whoever adds it
        obstacles, left = {}, limits
    return [
        _refusal(name, left.get(name, limit), obstacles.get(name, ""))
        if name in left or limit.cure
        else Refusal(node=name, reason=f"{limit.problem} {_ADD_LEGALIZE}", cure="legalize")
        for name, limit in (limits | left).items()
    ]


def _limits(model: Model, backend: Backend, ruled_out: Mapping[str, str]) -> dict[str, Limit]:
    limits = {tensor.name: limit for tensor in model.graph.inputs if (limit := foreign_input(tensor))}
    limits |= {node.name: limit for _, node, limit in refused_nodes(model, backend)}
    return {
        name: next((replace(limit, advice=why) for one, why in ruled_out.items() if one in limit.advice), limit)
        for name, limit in limits.items()
    }


def _refusal(name: str, limit: Limit, obstacle: str = "") -> Refusal:
    tried = f" legalize cannot rewrite it: {obstacle}." if obstacle else ""
    return Refusal(node=name, reason=f"{limit.problem}{tried} {limit.advice}", cure=limit.cure)
