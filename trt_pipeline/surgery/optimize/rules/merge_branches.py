"""Convolutions of one tensor, its norms and the tensor itself, summed, become one convolution.

RepVGG and its kin train with such branches and are meant to be reparameterised before they are exported, which is
often forgotten. Any scales and shifts among them and after them go into the weights too. Those after a
single convolution stay, since the builder already computes them in its kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.sizes import padded
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.optimize.convolution import Convolution, add
from trt_pipeline.surgery.optimize.rule import OptimizeRule, Survey
from trt_pipeline.text import counted

_LINEAR = ("Add", "BatchNormalization", "Div", "Identity", "Mul", "Neg", "Sub", "Sum")

#: A tensor, and a factor for each channel.
Term = tuple[gs.Tensor, Array]


@dataclass
class Sum:
    """A tensor as `shift` plus the sum of `terms`, which `nodes` work out."""

    shift: Array
    terms: list[Term] = field(default_factory=list)
    nodes: list[gs.Node] = field(default_factory=list)


def find(survey: Survey) -> Iterator[gs.Node]:
    """Last first, so that a sum is seen whole. Once it is rewritten its parts are no longer needed."""
    gone: set[int] = set()
    for node in reversed(survey.find(*_LINEAR)):
        result, readers = node.outputs[0], survey.readers(node.outputs[0])
        if readers and all(id(reader) in gone for reader in readers) and survey.has_one_reader(result):
            gone.add(id(node))
            continue
        yield node
        if node.outputs[0] is not result:
            gone.add(id(node))


def rewrite(survey: Survey, node: gs.Node) -> str | None:
    shape = survey.shape(node.outputs[0])
    if len(shape) < 3 or not isinstance(channels := shape[1], int):
        return None
    whole = _expand(survey, node, channels)
    # By their input and geometry: convolutions, and the terms that they stand for.
    families: dict[tuple[str, tuple[int, ...]], list[tuple[Convolution, gs.Tensor, Term]]] = defaultdict(list)
    rest: list[Term] = []
    for term in whole.terms:
        writer = survey.writer(term[0]) if survey.has_one_reader(term[0]) else None
        if survey.shape(term[0])[1:2] != (channels,) or len(survey.shape(term[0])) != len(shape):
            rest.append(term)
            continue
        own = Convolution.of(survey, writer) if writer else None
        source = writer.inputs[0] if writer and own else term[0]
        branch = (own or Convolution.identity(channels, len(shape) - 2)).scaled(term[1])
        families[source.name, branch.geometry].append((branch, source, term))

    merged: list[tuple[Convolution, gs.Tensor]] = []
    branches = 0
    for family in families.values():
        convolutions = [(branch, source) for branch, source, term in family if term[0] is not source]
        if convolutions and len(family) > 1 and (total := add([branch for branch, _, _ in family])):
            merged.append((total, family[0][1]))
            branches += len(family)
        else:
            merged += convolutions
            rest += [term for _, source, term in family if term[0] is source]
    if not branches:
        return None

    layout = survey.layout(node)
    merged[0] = merged[0][0].scaled(np.ones(channels), whole.shift), merged[0][1]
    parts = [convolution(layout.value(source)) for convolution, source in merged]
    for tensor, scale in rest:
        x = layout.value(tensor)
        parts.append(x if (scale == 1).all() else x * scale.reshape(-1, *[1] * (len(shape) - 2)))
    layout.g.replace(node.outputs[0], reduce(Value.__add__, parts))
    return f"{branches} branches were merged, which leaves {counted(len(merged), 'convolution')}"


def _expand(survey: Survey, last: gs.Node, channels: int) -> Sum:
    rank = len(survey.shape(last.outputs[0]))
    whole, pending = Sum(np.zeros(channels)), [(last.outputs[0], np.ones(channels))]
    while pending:
        tensor, scale = pending.pop()
        node = survey.writer(tensor) if tensor is last.outputs[0] or survey.has_one_reader(tensor) else None
        if (values := _by_channel(survey.weight(tensor), rank, channels)) is not None:
            whole.shift += scale * values
        elif node is not None and (step := _step(survey, node, rank, channels)):
            whole.nodes.append(node)
            whole.shift += scale * step.shift
            pending += [(operand, scale * factor) for operand, factor in reversed(step.terms)]
        else:
            whole.terms.append((tensor, scale))
    return whole


def _step(survey: Survey, node: gs.Node, rank: int, channels: int) -> Sum | None:
    """One node as a sum of its operands, if it is one."""
    shape, ones, zeros = survey.shape(node.outputs[0]), np.ones(channels), np.zeros(channels)
    if node.op not in _LINEAR or node.domain or len(shape) != rank or shape[1] != channels:
        return None
    if not survey.is_fp32([node]):
        return None
    if node.op in ("Add", "Identity", "Neg", "Sub", "Sum"):
        signs = {"Neg": [-1], "Sub": [1, -1]}.get(node.op, [1] * len(node.inputs))
        return Sum(zeros, [(operand, sign * ones) for operand, sign in zip(node.inputs, signs, strict=True)])
    if node.op == "BatchNormalization":
        given = [values.astype(np.float64) for values in map(survey.weight, node.inputs[1:]) if values is not None]
        if len(given) < 4 or len(node.outputs) > 1 or node.attrs.get("training_mode"):
            return None
        gamma, beta, mean, variance = given
        scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return Sum(beta - mean * scale, [(node.inputs[0], scale)])
    for x, other in (node.inputs, node.inputs[::-1])[: 1 if node.op == "Div" else 2]:
        factor = _by_channel(survey.weight(other), rank, channels)
        if factor is not None and (node.op == "Mul" or factor.all()):
            return Sum(zeros, [(x, factor if node.op == "Mul" else 1 / factor)])
    return None


def _by_channel(values: Array | None, rank: int, channels: int) -> Array | None:
    """A finite constant with one number for each channel or for all, as a vector."""
    if values is None or values.size != padded(values.shape, rank)[1] or not np.isfinite(values).all():
        return None
    return np.broadcast_to(values.ravel().astype(np.float64), channels)


RULE = OptimizeRule(find, rewrite)
