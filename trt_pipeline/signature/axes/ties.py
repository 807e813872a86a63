"""Which axes must grow together, and which only seem to. Their names do not say, so the model is tried."""

from __future__ import annotations

import itertools

from trt_pipeline.graph.model import Model
from trt_pipeline.records.signature import Signature
from trt_pipeline.signature.axes.declared import with_declared_axes
from trt_pipeline.signature.probe import Probe, Sizes

#: Subsets of more kinds of axis than this are too many to try.
_MOST_KINDS = 6


def find_ties(probe: Probe, sizes: Sizes, axes: list[str]) -> list[list[str]]:
    """The smallest sets of `axes` that can change by one amount from `sizes`. An axis in none is fixed.

    A decoder has two, its past with its mask and its tokens with its mask. Axes that look alike, such as the length
    of each layer's past, are tried as one.
    """
    kinds: dict[object, list[str]] = {}
    for axis in axes:
        meaning = next(meaning for meaning in probe.signature.inputs.values() if axis in meaning.axes)
        kinds.setdefault((sizes[axis], meaning.dtype, meaning.shape, meaning.axes.index(axis)), []).append(axis)
    counts = range(1, len(kinds) + 1) if len(kinds) <= _MOST_KINDS else (1, len(kinds))
    ties: list[list[str]] = []
    for chosen in (chosen for count in counts for chosen in itertools.combinations(kinds.values(), count)):
        tie = list(itertools.chain(*chosen))
        if any(set(smaller) <= set(tie) for smaller in ties):
            continue
        shortest = min(sizes[axis] for axis in tie)
        if any(probe.takes(moved(sizes, tie, step)) for step in filter(None, (max(shortest, 8), -(shortest // 2)))):
            ties.append(tie)
    return ties


def moved(sizes: Sizes, tie: list[str], step: int) -> dict[str, int]:
    return {axis: size + step if axis in tie else size for axis, size in sizes.items()}


def with_shared_inputs(signature: Signature, model: Model) -> Signature:
    """Marks the inputs whose first axis counts something else than samples, as CLIP's prompts are beside its images.

    They are those that an output crosses with the batch.
    """
    first_axes = {
        t.name: t.shape[0] for t in model.graph.inputs if signature.inputs[t.name].axes[:1] not in ((), (None,))
    }
    main = max(first_axes, key=lambda name: len(signature.inputs[name].shape), default=None)
    if main is None or len(signature.inputs[main].shape) < 3:
        return signature
    others = [
        name
        for name, axis in first_axes.items()
        if name != main and signature.inputs[name].batch_axis == 0 and (axis is None or axis != first_axes[main])
    ]
    if not others:
        return signature
    shared = {name: signature.inputs[name].model_copy(update={"shared": True}) for name in others}
    trial = with_declared_axes(signature.model_copy(update={"inputs": signature.inputs | shared}), model)
    probe, counts = Probe(model, trial), [axis for name in others if (axis := trial.inputs[name].axes[0])]
    if (sizes := probe.find_sizes(dict.fromkeys(counts, 1))) is None:
        return signature
    few = probe.run(probe.feeds({**sizes, **dict.fromkeys(counts, 3)}, 2))
    more = few and probe.run(probe.feeds({**sizes, **dict.fromkeys(counts, 5)}, 3))
    grown = [set(zip(few[name].shape, more[name].shape, strict=False)) for name in few] if few and more else []
    return trial if any({(2, 3), (3, 5)} <= pairs for pairs in grown) else signature
