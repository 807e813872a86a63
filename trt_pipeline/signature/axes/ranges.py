"""Ranges for the dynamic axes. They cover the samples, and the model has been seen to run at each of their corners."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.inputs.metadata import text_config
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.state.decoder import Decoder, DecoderSource
from trt_pipeline.inputs.text.settings import ids_input
from trt_pipeline.shapes import POINTS, Shape, ShapeRange, Tensors
from trt_pipeline.signature.axes.sample_sizes import array_sizes, longest_text, photo_range
from trt_pipeline.signature.axes.ties import find_ties, moved
from trt_pipeline.signature.probe import IMAGE_SIDES, LENGTHS, Probe, Sizes

_BATCHES = (1, 4, 8)
#: Tokenizers allow thousands of tokens, which would make every check slow.
_LONGEST = 512
#: The widths of a line of text.
_NARROWEST, _WIDEST = 32, 1280
#: How many prompts may go with a batch of images, unless the samples have more.
_PROMPTS = 16
#: A decoder takes a prompt of this many tokens, unless the samples have more, and as many again after it.
_PROMPT = 256

Corners = tuple[Sizes, Sizes, Sizes]


@dataclass(frozen=True)
class Ranges:
    batches: tuple[int, int, int]
    #: For every input.
    profiles: list[dict[str, ShapeRange]]
    #: A small batch of the samples, at the optimal sizes.
    example: Tensors
    #: The most tokens that the model runs with, if a sample has more and no configuration says so.
    max_length: int | None


def choose_ranges(model: Model, samples: SampleSet) -> Ranges:
    if decoder := Decoder.of(samples.inputs.signature):
        return _for_a_decoder(decoder, model, samples)
    probe = Probe(model, samples.inputs.signature, lambda shapes: samples.batch(shapes, 0))
    own = {axis: sizes for source in samples.sources for axis, sizes in source.size_ranges().items()}
    given = array_sizes(samples) | {axis: sizes[0] for axis, sizes in own.items()}
    if probe.sides.keys() <= own.keys() or (corners := _photo_corners(probe, given, samples)) is None:
        if (sizes := probe.find_sizes(given)) is None:
            raise InputError(_cannot_run(probe, samples))
        corners = (sizes, sizes, sizes) if probe.sides.keys() <= given.keys() else _picture_corners(probe, sizes)
    corners, max_length = _with_lengths(probe, corners, given, samples, decided=own)
    low, best, high = ({**sizes, **{axis: own[axis][at] for axis in own}} for at, sizes in enumerate(corners))
    corners = low, best, high
    can_batch = all(source.can_pad for source in samples.sources) and probe.takes(low, batch=2)
    batches = _BATCHES if can_batch else (1, 1, 1)
    shapes = [probe.shapes(sizes, batch) for sizes, batch in zip(corners, batches, strict=True)]
    return Ranges(batches, [_profile(shapes)], probe.feeds(corners[1], min(batches[-1], 2)), max_length)


def _profile(corners: Sequence[Mapping[str, Shape]]) -> dict[str, ShapeRange]:
    return {name: ShapeRange(**{p: at[name] for p, at in zip(POINTS, corners, strict=True)}) for name in corners[0]}


def _for_a_decoder(decoder: Decoder, model: Model, samples: SampleSet) -> Ranges:
    """One profile takes a whole prompt and an empty cache, and the other one token at a time."""
    texts = [source.texts for source in samples.sources if isinstance(source, DecoderSource)]
    longest = max([_PROMPT, *(count for source in texts for count in source.token_counts())])
    total = min(2 * longest, text_config(model.metadata).max_length or 2 * longest)
    prompt, rows = min(longest, total), max(decoder.signature.inputs[decoder.ids].shape[0], 1)
    prefill = [decoder.shapes(rows, 0, count) for count in (1, max(prompt // 4, 1), prompt)]
    decode = [decoder.shapes(rows, past, 1) for past in (1, max(total // 4, 1), total - 1)]
    return Ranges((rows, rows, rows), [_profile(prefill), _profile(decode)], {}, None)


def _cannot_run(probe: Probe, samples: SampleSet) -> str:
    if not probe.axes and not samples.seeded:
        return f"the model does not run on these samples. {probe.problem}"
    return (
        f"the model runs on none of the inputs that were tried. {probe.problem}\n"
        "Pass --samples with an npz file that has real values for every input, at shapes that the model takes."
    )


def _photo_corners(probe: Probe, given: Sizes, samples: SampleSet) -> Corners | None:
    """From the smallest photo to the largest, if the model takes both."""
    if (sides := photo_range(samples, probe)) is None or (low := probe.find_sizes({**given, **sides[0]})) is None:
        return None
    has_size = any(one.config.size for one in image_settings(probe.signature).values())
    if not has_size and (usual := probe.find_sizes(given)) and _is_line(probe, usual):
        return None  # a recogniser runs at heights near its own, but reads badly there
    high = {**low, **sides[1]}
    return (low, high, high) if high == low or probe.takes(high) else None


def _is_line(probe: Probe, sizes: Sizes) -> bool:
    return len({sizes[axis] for axis in probe.sides}) > 1


def _picture_corners(probe: Probe, sizes: Sizes) -> Corners:
    """Squares from the smallest that the model takes, or lines of the one height that it takes."""
    widths = [axis for axis, side in probe.sides.items() if side == 1]

    def first(axes: Iterable[str], sides: Iterable[int]) -> Sizes:
        return next(filter(probe.takes, ({**sizes, **dict.fromkeys(axes, side)} for side in sides)), sizes)

    if _is_line(probe, sizes):
        return first(widths, [_NARROWEST]), sizes, first(widths, [_WIDEST])
    largest = first(
        list(probe.sides), (side for side in IMAGE_SIDES[::-1] if side > max(map(sizes.__getitem__, probe.sides)))
    )
    return sizes, largest, largest


def _with_lengths(
    probe: Probe, corners: Corners, given: Sizes, samples: SampleSet, decided: Collection[str]
) -> tuple[Corners, int | None]:
    """Each length gets a range around that of its samples. Those that are tied to it follow."""
    signature, base = probe.signature, corners[0]
    ties = find_ties(probe, base, [axis for axis in probe.axes if axis not in probe.sides and axis not in decided])
    if not ties:
        return corners, None
    tokens = signature.inputs[ids].axes[1] if (ids := ids_input(signature)) else None
    # Only a decoder has ties that overlap, and it goes on one step at a time.
    is_decoder = any(set(first) & set(second) for first, second in itertools.combinations(ties, 2))
    growing = {one.axes[one.grows_along] for one in signature.inputs.values() if one.grows_along is not None}
    prompts = {meaning.axes[0] for meaning in signature.inputs.values() if meaning.shared}
    limit = min(text_config(probe.model.metadata).max_length or 0, _LONGEST)
    longest, is_sound = longest_text(samples), _like(probe, base)
    most_prompts = max([_PROMPTS, *(len(source) for source in samples.all_sources if source.is_shared)])

    def corner(start: Sizes, wanted: Callable[[str], Iterable[int]], direction: int) -> Sizes:
        for tie in ties:
            leader = min(tie, key=lambda axis: (sum(axis in other for other in ties), base[axis]))
            steps = sorted({size - start[leader] for size in wanted(leader)}, key=lambda step: -direction * step)
            options = [moved(start, tie, step) for step in steps if step * direction > 0]
            start = next((one for one in options if min(one.values()) >= 0 and is_sound(one)), start)
        return start

    def shortest(axis: str) -> Iterable[int]:
        from_one = is_decoder or axis == tokens or axis in prompts or any(tokens in tie for tie in ties if tie[1:])
        parts = [base[axis] // part for part in (2, 4, 8) if base[axis] > 64 * part]
        sizes = [1 if from_one else LENGTHS[0], *LENGTHS, *parts]
        return [0, *sizes] if axis in growing else sizes

    def usual(axis: str) -> Iterable[int]:
        return () if axis in given or axis in prompts else LENGTHS

    def largest(axis: str) -> Iterable[int]:
        if axis in prompts:
            return [most_prompts]
        return (*LENGTHS, limit, longest) if axis == tokens else LENGTHS

    low, best = corner(base, shortest, -1), corner(base, usual, 1)
    high, max_length = corner(best, largest, 1), None
    if tokens and high[tokens] < longest and (tie := next((tie for tie in ties if tokens in tie), None)):
        steps = range(longest - high[tokens])
        step = bisect.bisect(steps, False, key=lambda step: not is_sound(moved(high, tie, step))) - 1
        high = moved(high, tie, step)
        max_length = high[tokens]
    sides = [{axis: sizes[axis] for axis in probe.sides} for sizes in corners]
    return ({**low, **sides[0]}, {**best, **sides[1]}, {**high, **sides[2]}), max_length


def _like(probe: Probe, base: Sizes) -> Callable[[Sizes], bool]:
    """Whether the model runs at other sizes as it does at `base`. At a length of 1 it may lose an axis, or give NaN."""

    def traits(sizes: Sizes) -> object:
        outputs = probe.run(probe.feeds(sizes))
        return outputs and [(one.ndim, one.dtype.kind == "f" and bool(np.isnan(one).any())) for one in outputs.values()]

    expected = traits(base)
    return lambda sizes: traits(sizes) == expected
