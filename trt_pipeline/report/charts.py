"""Line and bar charts as inline SVG. The style sheet colours them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from trt_pipeline.text import format_number

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 14, 40
_COLOURS = 6


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    #: Shown on hovering. Only a point that has one gets a dot.
    note: str = ""
    interval: tuple[float, float] | None = None
    alarm: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Bar:
    height: float
    #: The index of its group, which decides its colour.
    group: int
    #: Shown on hovering.
    note: str


@dataclass(frozen=True)
class _Scale:
    ticks: list[float]
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        """The position of `value`. Whatever is out of range, infinity included, stays on the edge."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if low == high:
            share = 0.5
        else:
            share = math.log(value / low) / math.log(high / low) if self.log else (value - low) / (high - low)
        return round(self.start + share * (self.end - self.start), 1)


def line_chart(
    title: str,
    series: Sequence[Series],
    x_label: str,
    *,
    x_ticks: Mapping[float, str] | None = None,
    log: bool = False,
    from_zero: bool = True,
    limit: tuple[str, float] | None = None,
    size: tuple[int, int] = (520, 240),
) -> Markup:
    """A figure, or nothing if there are no points. `limit` is a named level to draw across it."""
    points = [point for line in series for point in line.points]
    if not points:
        return Markup()
    width, height = size
    levels = [value for point in points for value in (point.y, *(point.interval or ())) if math.isfinite(value)]
    levels += [limit[1]] if limit else []
    y_ticks = _decades(levels) if log else _round_ticks([*levels, 0] if from_zero or not levels else levels)
    y = _Scale(y_ticks, height - _BOTTOM, _TOP, log)
    positions = [point.x for point in points]
    x = _Scale([min(positions), max(positions)], _LEFT + 10, width - _RIGHT)
    x_ticks = _whole_ticks(x) if x_ticks is None else x_ticks
    parts = _axes(x, x_ticks, x_label, y, size, lowest_is_zero=log and 0 in levels)
    if limit:
        parts += [_level(y(limit[1]), width, "limit"), _text(_LEFT + 6, y(limit[1]) + 13, "start", limit[0])]
    parts += [_line(line, number % _COLOURS, x, y) for number, line in enumerate(series)]
    return _figure(title, [line.name for line in series], parts, size)


def scatter_chart(title: str, series: Sequence[Series], x_label: str) -> Markup:
    """A figure with a logarithmic height, or nothing if there are no points."""
    if not (points := [point for group in series for point in group.points]):
        return Markup()
    size = width, height = 1040, 300
    levels = [point.y for point in points if math.isfinite(point.y)]
    y = _Scale(_decades(levels), height - _BOTTOM, _TOP, log=True)
    x = _Scale(_round_ticks([point.x for point in points]), _LEFT + 10, width - _RIGHT)
    parts = _axes(x, {tick: format_number(tick) for tick in x.ticks}, x_label, y, size, lowest_is_zero=0 in levels)
    for colour, group in enumerate(series):
        parts += [_line(Series(group.name, [point]), colour, x, y) for point in group.points]
    return _figure(title, [group.name for group in series], parts, size)


def bar_chart(title: str, bars: Sequence[Bar], groups: Sequence[str], x_label: str) -> Markup:
    """A figure as wide as the page, with bars numbered from 1."""
    size = width, height = 1040, 210
    y = _Scale(_round_ticks([0, *(bar.height for bar in bars)]), height - _BOTTOM, _TOP)
    x = _Scale([0.5, len(bars) + 0.5], _LEFT, width - _RIGHT)
    thickness = min(0.8 * (x.end - x.start) / max(len(bars), 1), 40)
    parts = _axes(x, _whole_ticks(x), x_label, y, size)
    shape = Markup('<rect class="s{}" x="{:.1f}" y="{}" width="{:.2f}" height="{:.1f}"><title>{}</title></rect>')
    for number, bar in enumerate(bars, 1):
        top = y(bar.height)
        parts.append(shape.format(bar.group, x(number) - thickness / 2, top, thickness, y.start - top, bar.note))
    return _figure(title, groups, parts, size)


def _axes(
    x: _Scale,
    x_ticks: Mapping[float, str],
    x_label: str,
    y: _Scale,
    size: tuple[int, int],
    lowest_is_zero: bool = False,
) -> list[Markup]:
    width, height = size
    parts = [_level(y(tick), width, "grid") for tick in y.ticks]
    labels = [format_number(tick) if y.log or not 1e-3 <= abs(tick) < 1e6 else f"{tick:,.6g}" for tick in y.ticks]
    if lowest_is_zero:
        labels[0] = "0"
    parts += [_text(_LEFT - 7, y(tick) + 4, "end", label) for tick, label in zip(y.ticks, labels, strict=True)]
    parts += [_text(x(tick), height - _BOTTOM + 17, "middle", label) for tick, label in x_ticks.items()]
    return [*parts, _text((_LEFT + width - _RIGHT) / 2, height - 5, "middle", x_label)]


def _whole_ticks(x: _Scale) -> dict[float, str]:
    whole = [tick for tick in _round_ticks(x.ticks) if tick == int(tick)]
    return {tick: format_number(tick) for tick in whole if x.ticks[0] <= tick <= x.ticks[-1]}


def _level(y: float, width: int, kind: str) -> Markup:
    return Markup('<path class="{}" d="M{} {}H{}"/>').format(kind, _LEFT, y, width - _RIGHT)


def _figure(title: str, keys: Sequence[str], parts: Sequence[Markup], size: tuple[int, int]) -> Markup:
    width, height = size
    key = Markup('<span class="key s{}">{}</span>')
    legend = [key.format(number % _COLOURS, name) for number, name in enumerate(keys) if len(keys) > 1]
    return Markup(
        '<figure class="chart"><figcaption><b>{title}</b>{legend}</figcaption>'
        '<svg role="img" aria-label="{title}" viewBox="0 0 {width} {height}">{parts}</svg></figure>'
    ).format(title=title, legend=Markup().join(legend), width=width, height=height, parts=Markup().join(parts))


def _text(x: float, y: float, anchor: str, text: str) -> Markup:
    return Markup('<text x="{:g}" y="{:g}" text-anchor="{}">{}</text>').format(x, y, anchor, text)


def _line(line: Series, colour: int, x: _Scale, y: _Scale) -> Markup:
    parts = [Markup('<polyline points="{}"/>').format(" ".join(f"{x(p.x)},{y(p.y)}" for p in line.points))]
    for point in line.points:
        if point.interval:
            parts.append(Markup('<path d="M{} {}V{}"/>').format(x(point.x), *map(y, point.interval)))
        if point.note:
            dot = Markup('<circle class="{}" cx="{}" cy="{}" r="3.5"><title>{}</title></circle>')
            parts.append(dot.format("alarm" if point.alarm else "dot", x(point.x), y(point.y), point.note))
    return Markup('<g class="series s{}">{}</g>').format(colour, Markup().join(parts))


def _round_ticks(values: Sequence[float]) -> list[float]:
    """About five multiples of 1, 2 or 5 times a power of ten, which enclose `values`."""
    low, high = min(values), max(values)
    if high - low <= abs(high) * 1e-4:
        low, high = low - abs(low) * 0.05, high + (abs(high) * 0.05 or 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _decades(values: Sequence[float]) -> list[float]:
    """Powers of ten that enclose `values`, with one more below them to stand for zero if it occurs."""
    exponents = [math.log10(value) for value in values if value > 0] or [0.0]
    high = min(math.ceil(max(exponents)), 300)
    low = min(math.floor(min(exponents)), high - 1)
    step = math.ceil((high - low) / 6)
    ticks = [10.0**exponent for exponent in range(high, low - step, -step)][::-1]
    return [ticks[0] / 10**step, *ticks] if 0 in values else ticks
