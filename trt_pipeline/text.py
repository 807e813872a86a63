"""Names and figures as people read them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

#: Control characters, lone surrogates and the two non-characters, which XML forbids or terminals obey,
#: and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def wildcard_matches(pattern: str, names: Iterable[str]) -> dict[str, str]:
    """The names that fit a pattern with at most one `*`, each with the part that the `*` stands for."""
    start, star, end = pattern.partition("*")
    fitting = (name for name in names if name.startswith(start) and name[len(start) :].endswith(end))
    return {name: name[len(start) : len(name) - len(end)] for name in fitting if star or name == pattern}


def printable(text: str) -> str:
    """`text` with each character that cannot be shown spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_number(value: float) -> str:
    """Three significant digits, or all of those before the point."""
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    if not 1e-3 <= abs(value) < 1e9:
        return re.sub(r"(?:\.0)?e\+?(-?)0?", r"e\1", f"{value:.1e}")
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def format_bytes(size: float) -> str:
    scale, unit = next(
        (step for step in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if abs(size) >= step[0] * 0.9995), (1, "B")
    )
    return f"{format_number(size / scale)} {unit}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
