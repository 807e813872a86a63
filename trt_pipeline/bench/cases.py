"""Which shapes to time, and real inputs of those shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.gpu.feeds import choose_profile
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.shapes import (
    POINTS,
    Array,
    BatchAxes,
    Profile,
    Shape,
    Tensors,
    batch_size,
    shapes_at,
    with_batch_size,
)


@dataclass(frozen=True)
class Workload:
    name: str
    profile: int
    shapes: dict[str, Shape]
    batch: int
    #: The inputs and outputs of a state, which a service leaves on the GPU.
    resident: frozenset[str] = frozenset()


def plan_workloads(profiles: Sequence[Profile], batch_axes: BatchAxes, options: BenchOptions) -> list[Workload]:
    """Needs no GPU, so a size that no profile admits can be refused on any host."""
    ranges = [_batch_range(profile, batch_axes) for profile in profiles]
    workloads = [
        Workload(
            f"profile{number}-batch{size}", number, with_batch_size(shapes_at(profile, "opt"), batch_axes, size), size
        )
        for number, profile in enumerate(profiles)
        for size in _sizes(*ranges[number], options)
    ]
    for size in options.batch_sizes or ():
        if all(workload.batch != size for workload in workloads):
            taken = dict.fromkeys(f"{low} to {high}" for low, _, high in ranges)
            raise InputError(
                f"the engine cannot be timed at batch {size}: it takes {' and '.join(taken)}. "
                "Choose another size, or widen the recipe's range.",
                key=("bench", "batch_sizes"),
            )
    for index, shapes in enumerate(options.shapes):
        try:
            number, filled = _place(profiles, shapes)
        except InputError as error:
            raise InputError(str(error), key=("bench", "shapes", index)) from error
        if not any((workload.profile, workload.shapes) == (number, filled) for workload in workloads):
            workloads.append(Workload(f"profile{number}-shapes{index}", number, filled, batch_size(filled, batch_axes)))
    return workloads


def real_inputs(bundle: Bundle, workload: Workload) -> dict[str, Array]:
    """The nearest golden samples, cut or repeated to size. Noise would give NMS and loops the wrong amount of work."""

    def likeness(feeds: Tensors) -> tuple[bool, bool, int]:
        shapes = {name: values.shape for name, values in feeds.items()}
        same_samples = with_batch_size(shapes, bundle.batch_axes, workload.batch) == workload.shapes
        sizes = [values.size for values in feeds.values()]
        return all(sizes), same_samples, sum(sizes)

    cases = [case for case in bundle.manifest.golden if case.profile == workload.profile]
    nearest = max((read_case(bundle, case)[0] for case in cases), key=likeness)
    return {name: _fit(nearest[name], shape) for name, shape in workload.shapes.items()}


def _fit(values: Array, shape: Shape) -> Array:
    if not math.prod(shape):
        return np.empty(shape, values.dtype)
    for axis, size in enumerate(shape):
        if size != values.shape[axis]:
            values = values.take(np.arange(size), axis=axis, mode="wrap")
    return values


def _batch_range(profile: Profile, batch_axes: BatchAxes) -> tuple[int, int, int]:
    low, best, high = (batch_size(shapes_at(profile, point), batch_axes) for point in POINTS)
    return low, best, high


def _sizes(low: int, best: int, high: int, options: BenchOptions) -> list[int]:
    sizes = {max(low, 1), best, high} if options.batch_sizes is None else set(options.batch_sizes)
    if options.batch_sizes is None and options.latency_budget_ms:  # more to choose the best from
        sizes.update(1 << power for power in range(high.bit_length()))
    return sorted(size for size in sizes if max(low, 1) <= size <= high)


def _place(profiles: Sequence[Profile], shapes: Mapping[str, Shape]) -> tuple[int, dict[str, Shape]]:
    if unknown := [name for name in shapes if name not in profiles[0]]:
        raise InputError(f'the engine has no input "{unknown[0]}". {suggest(unknown[0], profiles[0])}')
    number = choose_profile(profiles, shapes)
    return number, shapes_at(profiles[number], "opt") | dict(shapes)
