"""An attention block as it was found, before any of it is rewritten.

The scores have one axis for the keys. Their other axes are the *rows*: batch, heads, windows and whatever else,
and last the queries. Exporters regroup the rows freely between the two products, so each step records the
grouping that it saw.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import onnx_graphsurgeon as gs

from trt_pipeline.graph.sizes import Dims
from trt_pipeline.surgery.fusion.rewriting import Block


@dataclass(frozen=True)
class View:
    """A tensor, and which of its axes to take in which order. `None` stands for a new axis of size 1."""

    tensor: gs.Tensor
    axes: tuple[int | None, ...]

    def __hash__(self) -> int:
        return hash((self.tensor.name, self.axes))

    def __eq__(self, other: object) -> bool:
        # Graphsurgeon's tensors cannot be hashed, and compare by their contents.
        return isinstance(other, View) and (self.tensor.name, self.axes) == (other.tensor.name, other.axes)


@dataclass(frozen=True)
class Term:
    """One change to the scaled scores."""

    #: `add`: `number` times the operand is added. `hide` and `show`: scores are replaced by `number` where the
    #: operand is true, or false. `floor`: scores below `number` are raised to it.
    kind: Literal["add", "hide", "show", "floor"]
    number: float
    #: Broadcasts over `[*rows, keys]`.
    operand: View | None = None
    rows: Dims = ()

    @property
    def selects(self) -> bool:
        return self.kind in ("hide", "show")


@dataclass(frozen=True)
class Attention(Block):
    #: `[..., Lq, D]` and `[..., Lk, D]`. Their leading axes broadcast to those of `rows`.
    query: View
    key: View
    rows: Dims
    #: `[..., Lk, Dv]`. Its leading axes broadcast to those of `result_rows`.
    value: View
    result_rows: Dims
    #: Takes `[*result_rows, Dv]` to the result's own order.
    result_perm: tuple[int, ...]
    scale: float
    #: Tensors that multiply the product (or, if flagged, divide it) and are the same for every key.
    gains: tuple[tuple[View, bool], ...]
    terms: tuple[Term, ...]
    #: Whether a query that sees no key gives zeros rather than NaN.
    guarded: bool
    #: Unless zero, the scaled product s becomes `softcap * tanh(s / softcap)` before the terms.
    softcap: float = 0.0
    #: For an `Attention` node: the result's shape if it merges the heads, and its other outputs.
    merged: Dims | None = None
    others: tuple[tuple[gs.Tensor, gs.Tensor], ...] = ()
