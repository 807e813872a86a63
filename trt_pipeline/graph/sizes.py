"""Arithmetic on the sizes of dynamic axes: just enough to prove that two of them are equal.

Products and exact quotients are kept, since they are what reshapes do. Anything else becomes a new symbol that
is named after its expression, so the same expression always gives the same symbol.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

_OPAQUE = "~"


@dataclass(frozen=True)
class Size:
    """`factor` times the product of `symbols`."""

    symbols: tuple[str, ...]
    factor: Fraction = Fraction(1)
    #: Sizes that leave this one as it is when they are broadcast against it.
    absorbs: frozenset[Dim] = field(default=frozenset(), compare=False, repr=False)
    #: The length that a slice asked for, of which this is all unless the axis was shorter.
    wanted: Dim | None = field(default=None, compare=False, repr=False)

    @property
    def is_opaque(self) -> bool:
        return any(symbol.startswith(_OPAQUE) for symbol in self.symbols)

    def __str__(self) -> str:
        return "*".join(self.symbols if self.factor == 1 else (str(self.factor), *self.symbols))


Dim = int | Size
Dims = tuple[Dim, ...]


def opaque(*expression: object) -> Size:
    text = " ".join(map(str, expression))
    return Size((f"{_OPAQUE}{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}",))


def product(dims: Iterable[Dim]) -> Dim:
    dims = list(dims)
    factor = math.prod(dim.factor if isinstance(dim, Size) else dim for dim in dims)
    return _dim([symbol for dim in dims if isinstance(dim, Size) for symbol in dim.symbols], Fraction(factor))


def ratio(total: Dim, part: Dim) -> Dim | None:
    """`total / part` where it is known to divide exactly, or `None` if that is no product of symbols."""
    (above, numerator), (below, denominator) = _terms(total), _terms(part)
    if not denominator or below - above:
        return None
    symbols, factor = list((above - below).elements()), numerator / denominator
    return _dim(symbols, factor) if symbols or factor.denominator == 1 else None


def quotient(total: Dim, part: Dim) -> Dim:
    """ONNX's integer division, which rounds towards zero."""
    if isinstance(total, int) and isinstance(part, int) and part:
        return math.trunc(Fraction(total, part))
    exact = ratio(total, part)
    whole = exact is not None and _terms(exact)[1].denominator == 1
    return exact if exact is not None and whole else opaque(total, "/", part)


def add(left: Dim, right: Dim) -> Dim:
    if left == 0 or right == 0:
        return left or right
    (symbols, first), (others, second) = _terms(left), _terms(right)
    if symbols == others:
        return _dim(list(symbols.elements()), first + second)
    return opaque("+", *sorted(map(str, (left, right))))


def subtract(left: Dim, right: Dim) -> Dim:
    return add(left, product([-1, right]))


def at_most(wanted: Dim, available: Dim) -> Dim:
    """The length of `x[:wanted]`."""
    return wanted if wanted == available else Size(opaque("min", wanted, available).symbols, wanted=wanted)


def broadcast(*shapes: Sequence[Dim]) -> Dims:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast(result[axis], dim)
    return tuple(result)


def padded(shape: Sequence[Dim], rank: int) -> Dims:
    """`shape` as broadcasting sees it beside a tensor of this rank."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def _broadcast(left: Dim, right: Dim) -> Dim:
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, int) or isinstance(right, int):
        return left if isinstance(left, int) else right
    for kept, other in ((left, right), (right, left)):
        parts = other.absorbs or {other}
        if other.wanted == kept or other.wanted in kept.absorbs or parts <= kept.absorbs:
            return kept
    parts = (left.absorbs or frozenset({left})) | (right.absorbs or {right})
    # Forgetting the parts of a long chain costs a proof now and then, and keeps the work linear.
    kept_parts = parts if len(parts) <= 8 else frozenset()
    return Size(opaque("broadcast", *sorted(map(str, parts))).symbols, absorbs=kept_parts)


def _terms(dim: Dim) -> tuple[Counter[str], Fraction]:
    return (Counter(dim.symbols), dim.factor) if isinstance(dim, Size) else (Counter(), Fraction(dim))


def _dim(symbols: list[str], factor: Fraction) -> Dim:
    if len(symbols) > 8:
        return opaque(factor, *sorted(symbols))
    return Size(tuple(sorted(symbols)), factor) if symbols and factor else int(factor)
