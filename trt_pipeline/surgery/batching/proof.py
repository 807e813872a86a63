"""Comparing the freed graph with the original, which runs on distinct samples at the batch it was exported at."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.batching.placement import Stuck
from trt_pipeline.surgery.batching.probe import Trace
from trt_pipeline.surgery.batching.routes import Place, one_sample
from trt_pipeline.tasks.detection.candidates import equally_wide
from trt_pipeline.tasks.tensor import compare_arrays

#: Where tensors hold the batch, by name. One that is absent has it first, and one with `None` has none.
Places = Mapping[str, Place | None]

#: How many inner tensors are held at once while looking for the first that differs.
_CHUNK = 64


class CrossesSamples(InputError):
    """No way of freeing the batch would keep the model's answers."""


@dataclass(frozen=True)
class Proof:
    places: Places
    batches: list[int]
    relative_error: float
    #: Whether the samples gave different outputs. If not, mixing them up would not have shown.
    distinct: bool


def in_exported_batches(
    run: Callable[[Tensors], dict[str, Array]], feeds: Tensors, places: Places, exported: int
) -> dict[str, Array]:
    """What `run` gives for `exported` samples at a time, joined. The first samples fill up the last batch."""
    batched = {name: place for name in feeds if (place := places.get(name, Place(0)))}
    counts = [feeds[name].shape[place.axis] for name, place in batched.items() if name in places]
    count = min(counts or [feeds[name].shape[place.axis] for name, place in batched.items()] or [1])
    results = []
    for start in range(0, count, exported):
        samples = [sample % count for sample in range(start, start + exported)]
        part = {
            name: _join([one_sample(feeds[name], place, count, sample) for sample in samples], place)
            for name, place in batched.items()
        }
        results.append(run({**feeds, **part}))
    results = equally_wide(results)
    slots = [divmod(sample, exported) for sample in range(count)]
    return {
        name: _join([one_sample(results[batch][name], place, exported, slot) for batch, slot in slots], place)
        if (place := places.get(name, Place(0)))
        else values
        for name, values in results[0].items()
    }


def prove(original: Model, freed: Model, probe: Trace, places: Places | None) -> Proof:
    """Raise unless `freed` equals `original` on each sample. Without `places`, the outputs' shapes show them."""
    session, reference = _session(freed), _session(original)
    outputs = [tensor.name for tensor in freed.graph.outputs]
    # Past the exported batch, a node that treats each place in it differently has to repeat itself.
    sizes = list(dict.fromkeys((max(3, probe.batch + 1), min(2, probe.batch), 1)))
    worst, distinct = 0.0, False
    for size in sizes:
        shapes = probe.trials[-1 if size == sizes[0] else 0]
        batch_shapes = {
            name: tuple(size if axis == probe.axes.get(name) else own for axis, own in enumerate(shape))
            for name, shape in shapes.items()
        }
        feeds = synthetic_feeds(original, batch_shapes, seed=size)
        try:
            actual = session.run(feeds)
        except OracleError as error:
            raise InputError(f"a batch of {size} still fails. {error}") from error
        if places is None:
            places = _grown_axes(reference.run(synthetic_feeds(original, shapes)), actual, probe, size)
        try:
            expected = in_exported_batches(reference.run, feeds, places, probe.batch)
        except ValueError as error:  # the results cannot be split or joined
            raise InputError("an output does not have the same size for every sample.") from error
        for name in outputs:
            problem, difference = _differ(expected[name], actual[name])
            if problem:
                raise _first_difference(original, freed, feeds, probe, places, name, problem)
            worst = max(worst, difference)
        if size > probe.batch:
            _require_no_change(reference, feeds, expected, probe, places)
        distinct = distinct or _samples_differ(expected, places, size)
    assert places is not None
    return Proof(places, sorted(sizes), worst, distinct)


def _require_no_change(original: Session, feeds: Tensors, freed: Tensors, probe: Trace, places: Places) -> None:
    """An original whose inputs are dynamic may take this batch as it is, and read across its samples on purpose."""
    try:
        outputs = original.run(feeds)
    except OracleError:
        return
    for name, values in outputs.items():
        expected = freed[name]
        if (place := places.get(name)) and place.axis < values.ndim and values.shape != expected.shape:
            expected = expected.take(range(min(values.shape[place.axis], expected.shape[place.axis])), place.axis)
            crosses = not _differ(expected, values)[0]
        else:
            crosses = values.shape == expected.shape and bool(_differ(expected, values)[0])
        if crosses:
            raise CrossesSamples(
                f"the model takes a larger batch than {probe.batch} already, and then reads across its samples for "
                f'output "{name}". Freeing it would change that answer. If each sample should be treated alone, fix '
                f"the batch at {probe.batch} with set_input_shapes first."
            )


def _session(model: Model, outputs: Sequence[str] = ()) -> Session:
    """ONNX Runtime trusts recorded shapes, and the proof must not."""
    bare = model.copy()
    forget_shapes(bare)
    return Session(bare, outputs)


def _join(samples: Sequence[Array], place: Place) -> Array:
    head, tail = samples[0].shape[: place.axis], samples[0].shape[place.axis + 1 :]
    size = samples[0].shape[place.axis]
    parts = [sample.reshape(*head, place.outer, size // place.outer, *tail) for sample in samples]
    return np.stack(parts, place.axis + 1).reshape(*head, size * len(samples), *tail)


def _grown_axes(exported: Tensors, actual: Tensors, probe: Trace, size: int) -> Places:
    """Each output needs an axis that is the batch and nothing else: `[1,-1]` grows too, but is baked."""
    places: dict[str, Place | None] = dict.fromkeys([*probe.trials[0], *exported])
    places |= {name: Place(axis) for name, axis in probe.axes.items()}
    for name, values in exported.items():
        sizes = list(zip(values.shape, actual[name].shape, strict=False))
        if (probe.batch, size) in sizes:
            places[name] = Place(sizes.index((probe.batch, size)))
        elif name in probe.batched:
            raise InputError(f'output "{name}" has no batch axis.')
    return places


def _samples_differ(outputs: Tensors, places: Places, size: int) -> bool:
    return any(
        not np.array_equal(one_sample(values, place, size, 0), one_sample(values, place, size, sample))
        for name, values in outputs.items()
        if (place := places.get(name))
        for sample in range(1, size)
    )


def _differ(expected: Array, actual: Array) -> tuple[str, float]:
    if expected.dtype.kind == "f" and expected.shape == actual.shape:
        both = np.isnan(expected) & np.isnan(actual)  # seeded inputs may lie outside the model's domain
        expected, actual = np.where(both, 0, expected), np.where(both, 0, actual)
    # Another batch size may sum in another order, and no more than that.
    tolerance = Tolerance(relative=1e-4 if expected.dtype.itemsize > 2 else 5e-3)
    comparison = compare_arrays("", expected, actual, tolerance)
    return comparison.problem, comparison.metrics.get("relative", 0.0)


def _first_difference(
    original: Model, freed: Model, feeds: Tensors, probe: Trace, places: Places, output: str, problem: str
) -> InputError:
    tensors = freed.tensors()
    names = [name for name in tensors if places.get(name) and name not in feeds]
    for start in range(0, len(names), _CHUNK):
        chunk = names[start : start + _CHUNK]
        expected = in_exported_batches(_session(original, chunk).run, feeds, places, probe.batch)
        actual = _session(freed, chunk).run(feeds)
        if found := next(((n, why) for n in chunk if (why := _differ(expected[n], actual[n])[0])), None):
            output, problem = found
            break
    return Stuck(original.tensor(output).inputs[0], f"gives a sample another result in a batch than alone: {problem}.")
