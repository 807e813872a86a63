"""Turning a block's masks and biases into the one additive bias that fused kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.sizes import Dim, Dims, Size
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.block import Term, View
from trt_pipeline.surgery.fusion.frames import dims_of
from trt_pipeline.surgery.fusion.layout import Layout
from trt_pipeline.surgery.fusion.masks import HIDDEN, lowest_value, triangle

#: Adding an ordinary score to this changes nothing in FP32, so adding it is the same as replacing the score.
_ABSORBING = -1e15


def arranged(layout: Layout, view: View) -> Value:
    """The view as a tensor."""
    x, taken = layout.value(view.tensor), [axis for axis in view.axes if axis is not None]
    left_out = [axis for axis in range(len(layout.shape(x))) if axis not in taken]
    return layout.reshape(layout.transpose(x, left_out + taken), dims_of(layout.facts, view))


def split_causal(facts: Facts, terms: Sequence[Term], queries: Dim, keys: Dim) -> tuple[list[Term], bool]:
    """The terms that need a bias, and whether one of the others was a causal mask.

    Beside other terms, only minus infinity is the same as the causal flag: a finite mask lets a query attend
    to later keys once the other terms have hidden all the earlier ones.
    """
    effects = [_effect(facts, term, queries, keys) for term in terms]
    active = [(term, effect) for term, effect in zip(terms, effects, strict=True) if effect != 0]
    for position, (_, effect) in enumerate(active):
        rest = [term for index, (term, _) in enumerate(active) if index != position]
        final = effect == -math.inf and all(term.kind == "add" for term in rest[position:])
        if effect is not None and effect <= HIDDEN and (final or not rest):
            return rest, True
    return [term for term, _ in active], False


def may_hide_everything(facts: Facts, terms: Sequence[Term], dtype: np.dtype) -> bool:
    """Whether the terms could make a score minus infinity."""
    lowest = 0.0
    for term in terms:
        if term.kind == "add":
            lowest += _lowest_added(facts, term)
        else:
            lowest = max(lowest, term.number) if term.kind == "floor" else min(lowest, term.number)
    return lowest < _lowest(dtype)


def build_bias(layout: Layout, terms: Sequence[Term], rows: Dims, dtype: np.dtype) -> Value | None:
    """What the terms add to the scores, with the rank of `[*rows, keys]`."""
    _check(layout.facts, terms)
    bias = None
    for term in terms:
        if term.kind == "floor" and bias is None:
            continue
        bias = apply_term(layout, replace(term, number=_fill(term, dtype)) if term.selects else term, bias, rows, dtype)
    return bias


def apply_term(layout: Layout, term: Term, scores: Value | None, rows: Dims, dtype: np.dtype) -> Value:
    """`scores` are grouped as `rows`. `None` stands for zeros."""
    g = layout.g
    before = g.constant(0, dtype) if scores is None else scores
    if term.operand is None:
        return g.maximum(before, max(term.number, _lowest(dtype)))
    operand = layout.regroup(arranged(layout, term.operand), term.rows, rows)
    if term.selects:
        fill = g.constant(term.number if math.isinf(term.number) else max(term.number, _lowest(dtype)), dtype)
        return g.where(operand, fill, before) if term.kind == "hide" else g.where(operand, before, fill)
    operand = layout.convert(operand, dtype)
    operand = operand if term.number == 1 else operand * term.number
    return operand if scores is None else scores + operand


def sees_any_key(layout: Layout, terms: Sequence[Term], bias: Value) -> Value | None:
    """For each query, whether a key is left that no finite fill has replaced. `None` if there are no such fills."""
    fills = [
        max(_fill(term, bias.dtype), _lowest(bias.dtype)) for term in terms if term.selects and term.number > -math.inf
    ]
    return layout.g.reduce("Max", bias, 3, keepdims=True) > max(fills) / 2 if fills else None


def _check(facts: Facts, terms: Sequence[Term]) -> None:
    for term in terms:
        if term.kind == "floor" and term.number > _ABSORBING:
            raise Declined(f"it raises the scores to at least {term.number:g}")
        if not term.selects or term.number <= _ABSORBING:
            continue
        if term.number > HIDDEN:
            raise Declined(f"it sets masked scores to {term.number:g}, which is too high to hide them")
        # A query that sees no key is shared out among the least hidden, which only the exact numbers decide.
        rivals = (
            _lowest_added(facts, other) <= HIDDEN / 2 if other.kind == "add" else other.number != term.number
            for other in terms
        )
        if any(rivals):
            raise Declined(f"it sets masked scores to {term.number:g} and has another mask, which no bias can match")


def _fill(term: Term, dtype: np.dtype) -> float:
    """A fill that would not absorb the scores gives way to one that does."""
    return term.number if term.number <= _ABSORBING else _lowest(dtype)


def _lowest(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).min)  # type: ignore[no-untyped-call]


def _lowest_added(facts: Facts, term: Term) -> float:
    assert term.operand is not None
    return lowest_value(facts, term.operand.tensor) * term.number if term.number > 0 else -math.inf


def _effect(facts: Facts, term: Term, queries: Dim, keys: Dim) -> float | None:
    """What the term adds beyond the diagonal, if that is all that it does. Zero if it does nothing."""
    pair = None if term.operand is None else triangle(facts, term.operand.tensor)
    if term.operand is None or pair is None:
        return None
    if term.kind == "add":
        below, above = (float(value) * term.number for value in pair)
    else:
        hides_below, hides_above = (value == (term.kind == "hide") for value in pair)
        if hides_below or (hides_above and term.number > HIDDEN):
            return None
        below, above = 0.0, term.number if hides_above else 0.0
    if below != 0 or above == 0:
        return 0.0 if below == 0 else None
    shape = facts[term.operand.tensor].shape or ()
    sizes = [dim.wanted if isinstance(dim, Size) and dim.wanted else dim for dim in shape[-2:]]
    upright = term.operand.axes[-2:] == (len(shape) - 2, len(shape) - 1) and term.rows[-1] == queries
    return above if upright and [queries, keys] in (sizes, list(shape[-2:])) else None
