"""One pass over the samples, which gathers the statistics of every site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.progress import track
from trt_pipeline.quantize.layers import Layer, QdqSite, Window
from trt_pipeline.quantize.statistics import Distribution, Moments
from trt_pipeline.shapes import Array, Tensors

#: About this many windows, over all batches, go into a covariance.
_WINDOWS = 6144
_FEWEST_PER_BATCH = 32


@dataclass(frozen=True)
class SiteStatistics:
    #: Of the even and of the odd batches, so that a range found on one half can be tried on the other.
    halves: tuple[Distribution, Distribution]
    moments: dict[Window, Moments]

    @property
    def used_halves(self) -> list[Distribution]:
        """A single batch fills only one."""
        return [half for half in self.halves if half.counts.any()]

    def of(self, layer: Layer) -> Moments:
        return self.moments[_window(layer)]


def calibrate(
    model: Model, sites: Sequence[QdqSite], carried: Sequence[str], batches: Sequence[Tensors], threads: int | None
) -> tuple[dict[str, SiteStatistics], dict[str, list[Distribution]]]:
    """By the name of the site, and of the carried tensor. One that was always empty is missing."""
    session = Session(model, [*(site.tensor for site in sites), *carried], threads=threads, literal=True)
    rng = np.random.default_rng(0)
    limit = max(_WINDOWS // len(batches), _FEWEST_PER_BATCH)
    found: dict[str, SiteStatistics] = {}
    halves: dict[str, dict[int, Distribution]] = {}
    for number, feeds in enumerate(track(batches, "calibrating")):
        tensors = session.run(feeds)
        for site in sites:
            if not tensors[site.tensor].size:
                continue
            values = _channels_second(tensors[site.tensor], site)
            first = site.name not in found
            if first:
                found[site.name] = _start(site, values.shape[1])
            observed = found[site.name]
            _add(observed.halves[number % 2], site.tensor, values, rng)
            for moments in observed.moments.values():
                moments.add(values, limit, rng)
        for name in (name for name in carried if tensors[name].size):
            half = halves.setdefault(name, {}).setdefault(number % 2, Distribution(tensors[name].shape[1]))
            _add(half, name, tensors[name], rng)
    return found, {name: list(both.values()) for name, both in halves.items()}


def _add(half: Distribution, name: str, values: Array, rng: np.random.Generator) -> None:
    half.add(values.reshape(*values.shape[:2], -1), rng)
    if not np.isfinite(half.high - half.low).all():
        raise InputError(
            f'"{name}" is not finite on the samples, so it has no range to quantise. '
            "Check the samples and their scaling.",
            key=("samples",),
        )


def _start(site: QdqSite, channels: int) -> SiteStatistics:
    moments = {window: Moments(window, channels) for window in dict.fromkeys(map(_window, site.layers))}
    return SiteStatistics((Distribution(channels), Distribution(channels)), moments)


def _window(layer: Layer) -> Window:
    """Each tap of a transposed convolution sees single positions of the input."""
    return Window(layer.window.groups) if layer.is_transposed else layer.window


def _channels_second(values: Array, site: QdqSite) -> Array:
    return values if site.channel_axis == 1 else values.reshape(1, -1, values.shape[-1]).swapaxes(1, 2)
