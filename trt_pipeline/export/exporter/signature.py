"""A model's inputs, the seeded batches that exercise them, and the framework's outputs for those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .job import ExportError, Job, attempt, unknown

Arrays = dict[str, NDArray[Any]]
Sizes = Mapping[str, Sequence[int]]

BATCH = "batch"
_BATCHES = (1, 3)
_IMAGE_SIDES = (224, 256)
_LENGTHS = (16, 24)


@dataclass(frozen=True)
class Input:
    name: str
    #: A dynamic axis is a name. `None` while the shape is unknown.
    shape: tuple[int | str, ...] | None = None
    dtype: str = "float32"
    values: tuple[float, float] | None = None

    @property
    def dynamic_axes(self) -> dict[int, str]:
        return {axis: size for axis, size in enumerate(self.shape or ()) if isinstance(size, str)}


def named_axes(name: str, shape: Iterable[int | str | None]) -> tuple[int | str, ...]:
    """Name each unknown size. TensorRT takes axes of one name to be equal, so only the batch shares its name."""
    stem = "".join(letter if letter.isalnum() else "_" for letter in name)
    return tuple(
        (f"{stem}_{axis}" if axis else BATCH) if size is None or size == -1 else size for axis, size in enumerate(shape)
    )


def with_options(declared: Iterable[Input], job: Job) -> list[Input]:
    """The inputs as the model declares them, changed as the recipe asks."""
    inputs = {entry.name: entry for entry in declared}
    for name, options in job["inputs"].items():
        if name not in inputs:
            raise unknown("input", name, inputs, "inputs")
        changes = {key: value for key, value in options.items() if value is not None}
        if "shape" in changes:
            changes["shape"] = named_axes(name, changes["shape"])
        inputs[name] = replace(inputs[name], **changes)
    if shapeless := [name for name, entry in inputs.items() if entry.shape is None] if inputs else ["x"]:
        example = f"inputs: {{{shapeless[0]}: [batch, 3, 224, 224]}}"
        raise ExportError(f"the model does not say what shapes it takes. Give them, as in {example}.", "inputs")
    return list(inputs.values())


def axis_sizes(inputs: Sequence[Input], job: Job, suggested: Sizes | None = None) -> Sizes:
    """The two sizes at which each dynamic axis is compared."""
    sizes: dict[str, Sequence[int]] = {}
    for entry in inputs:
        for axis, name in entry.dynamic_axes.items():
            usual = _IMAGE_SIDES if len(entry.shape or ()) == 4 else _LENGTHS
            sizes.setdefault(name, (suggested or {}).get(name, usual if axis and name != BATCH else _BATCHES))
    for name in job["sizes"]:
        if name not in sizes:
            raise unknown("dynamic axis", name, sizes, "sizes")
    return {**sizes, **job["sizes"]}


def example(inputs: Sequence[Input], sizes: Sizes) -> Arrays:
    """A batch to trace with. Tracers take a size of 1 for a constant."""
    return _batch(inputs, {name: max(pair[0], 2) for name, pair in sizes.items()}, seed=2)


def cases(inputs: Sequence[Input], sizes: Sizes) -> dict[str, Arrays]:
    """The two batches on which the graph is held to the framework, by label."""
    batches = {}
    for index in (0, 1):
        chosen = {name: pair[index] for name, pair in sizes.items()}
        label = ", ".join(f"{name} {size}" for name, size in chosen.items())
        if not label or label in batches:
            label = f"sample {index + 1}"
        batches[label] = _batch(inputs, chosen, seed=index)
    return batches


def record(inputs: Sequence[Input], sizes: Sizes, run: Callable[[Arrays], Arrays], folder: Path) -> Job:
    """Save each case with what the framework computes for it, and describe them. `None` is a size that varied."""
    batches = cases(inputs, sizes)
    shapes: dict[str, list[int | None]] = {}
    for index, (label, feeds) in enumerate(batches.items()):
        with running(label, feeds):
            outputs = run(feeds)
        np.savez(folder / f"case{index}.npz", *feeds.values(), *outputs.values())
        for name, values in outputs.items():
            pairs = zip(shapes.get(name, values.shape), values.shape, strict=False)
            shapes[name] = [size if size == before else None for before, size in pairs]
    return {
        "inputs": {entry.name: entry.shape for entry in inputs},
        "outputs": shapes,
        "cases": list(batches),
    }


def running(label: str, feeds: Arrays) -> Any:
    shapes = ", ".join(f"{name} {values.dtype} {list(values.shape)}" for name, values in feeds.items())
    advice = (
        'Check "inputs" and "sizes". If the model takes one batch size only, give it that size '
        "and free it with the dynamic_batch pass."
    )
    return attempt(f"running the model at {label} ({shapes})", advice, "inputs")


def chosen(available: Iterable[str], job: Job) -> list[str]:
    """The names of the outputs to keep."""
    names = list(available)
    for name in job["outputs"]:
        if name not in names:
            raise unknown("output", name, names, "outputs")
    return list(dict.fromkeys(job["outputs"])) or names


def _batch(inputs: Sequence[Input], sizes: Mapping[str, int], seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    batch = {}
    for entry in inputs:
        shape = tuple(sizes[size] if isinstance(size, str) else size for size in entry.shape or ())
        low, high = entry.values or (0, 255 if entry.dtype == "uint8" else 1)
        values: Any
        if entry.values is None and "mask" in entry.name.lower() and len(shape) == 2:
            # Padded as a tokenizer pads: each row is shorter than the one before, and none is empty.
            values = np.arange(shape[1]) < np.maximum(shape[1] - 3 * np.arange(shape[0])[:, None], 1)
        elif np.dtype(entry.dtype).kind == "f":
            values = random.uniform(low, high, shape)
        else:
            values = random.integers(int(low), int(high), shape, endpoint=True)
        batch[entry.name] = np.asarray(values, entry.dtype)
    return batch
