"""The steps that both fusions share: find every block, then replace those that can be replaced."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import MIN_OPSET, Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.opset import opset_obstacle, raise_opset
from trt_pipeline.graph.pattern import Matcher
from trt_pipeline.graph.shape_rules import Fact, same_shape
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.records.surgery import Outcome, Refusal, Rewrite
from trt_pipeline.schema import AnyCase
from trt_pipeline.surgery.contract import Context, PassOptions
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.layout import Layout
from trt_pipeline.surgery.registry import find_pass

Target = Literal["native", "plugin"]


class FusionOptions(PassOptions):
    target: Annotated[Target, AnyCase] = "native"
    """`native` is the standard ONNX that TensorRT fuses itself. `plugin` is a node of our plugin library."""


@dataclass(frozen=True)
class Block:
    """Where a block is in the graph."""

    #: The node by which reports name the block.
    anchor: gs.Node
    nodes: tuple[gs.Node, ...]
    result: gs.Tensor
    #: Tensors from before the block that have the dynamic sizes of those inside it.
    sources: tuple[gs.Tensor, ...]


@dataclass(frozen=True)
class Replacement:
    description: str
    #: `None` if the block already has the wanted form.
    value: Value | None = None
    #: Other outputs of the block, with their new values.
    others: tuple[tuple[gs.Tensor, Value], ...] = ()


BlockT = TypeVar("BlockT", bound=Block)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A pass makes many objects that live on. Python's collector would scan them over and over as they pile up."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def prepare(model: Model) -> Matcher:
    inline_functions(model)
    raise_opset(model, MIN_OPSET)
    return Matcher(model, Facts(model, {"FusedLayerNorm": same_shape, "FusedAttention": _attention_shape}))


def rewrite_all(
    model: Model,
    matcher: Matcher,
    found: Iterable[BlockT | Refusal],
    build: Callable[[Layout, BlockT], Replacement],
    target: Target,
) -> Outcome:
    rewrote, declined = [], []
    for block in list(found):
        if isinstance(block, Refusal):
            declined.append(block)
            continue
        try:
            replacement = replace_block(model, matcher, block, build)
            rewrote.append(Rewrite(node=block.anchor.name, description=replacement.description))
        except Declined as refusal:
            declined.append(Refusal(node=block.anchor.name, reason=str(refusal)))
    model.tidy()
    return Outcome(rewrote=rewrote, declined=declined, details={"target": target})


def replace_block(
    model: Model, matcher: Matcher, block: BlockT, build: Callable[[Layout, BlockT], Replacement]
) -> Replacement:
    """`build` may raise `Declined` at any point, since nothing uses its nodes until it returns."""
    layout = Layout(Builder(model, block.anchor.name, matcher.home(block.anchor)), matcher.facts, block.sources)
    replacement = build(layout, block)
    for tensor, value in _changes(layout, matcher, block, replacement):
        layout.record(tensor)
        layout.g.replace(tensor, value)
    return replacement


def dry_run(name: str, model: Model, target: Target = "native") -> Outcome:
    """What the fusion pass `name` would rewrite and decline, found by running it on a copy."""
    if problem := opset_obstacle(model, MIN_OPSET):
        return Outcome(rewrote=[], notes=[problem])
    return find_pass(name).apply(model.copy(), FusionOptions(target=target), Context())


def working_type(facts: Facts, tensors: Sequence[gs.Tensor], plugin: bool) -> np.dtype:
    """The type in which to compute a block that has these at its boundary. Our kernels have no BF16."""
    types = {facts[tensor].dtype for tensor in tensors}
    for tensor in tensors:
        if (dtype := facts[tensor].dtype) is None:
            raise Declined(f'the type of "{tensor.name}" cannot be inferred')
        if dtype.name not in ("bfloat16", "float16", "float32"):
            raise Declined(f'"{tensor.name}" is {dtype.name}, which TensorRT does not compute it in')
    only: np.dtype = types.pop()
    return np.dtype(np.float32) if types or (plugin and only.name == "bfloat16") else only


def _changes(layout: Layout, matcher: Matcher, block: Block, new: Replacement) -> list[tuple[gs.Tensor, Value]]:
    if new.value is None:
        return []
    changes = [(block.result, new.value.astype(matcher.facts[block.result].dtype)), *new.others]
    # A node that reads only the shape of an inner tensor would keep the whole old block alive.
    kept = [tensor for tensor, _ in changes]
    for reader in matcher.shape_readers(block.nodes, block.result):
        if any(reader.inputs[0] is tensor for tensor in kept):
            continue
        if (dims := matcher.facts[reader.outputs[0]].items) is None:
            raise Declined(f'"{reader.name}" reads the shape of an inner tensor, whose rank is not known')
        changes.append((reader.outputs[0], layout.sizes(dims)))
    return changes


def _attention_shape(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    query, value = inputs[0].shape, inputs[2].shape
    return (*query[:3], value[3]) if query and value else None
