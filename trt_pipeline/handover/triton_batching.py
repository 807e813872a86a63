"""How far Triton may batch requests to an engine.

Triton joins requests along the first axis and cuts every output along it again. It takes that on trust, so a wrong
`max_batch_size` hands one client another's results.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH
from trt_pipeline.errors import quoted
from trt_pipeline.graph.io import load_model
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Profile, Shape
from trt_pipeline.tasks.outputs import tasks_for

#: How far a row's answer may move with its neighbours, as it does a little under dynamic quantisation.
_INDEPENDENT = 1e-2


@dataclass(frozen=True)
class Batching:
    #: 0 if Triton must pass each request on as it is.
    max_batch_size: int
    #: The profiles that Triton can load under that limit.
    profiles: tuple[int, ...]
    warning: str | None = None


def plan_batching(bundle: Bundle) -> Batching:
    profiles = bundle.engine.profiles
    if obstacle := _input_obstacle(bundle) or _output_obstacle(bundle) or _mixing_obstacle(bundle):
        warning = f"Triton cannot batch requests, so max_batch_size is 0 and clients send whole tensors: {obstacle}"
        return Batching(0, tuple(range(len(profiles))), warning)
    limit = min(_reach(profile, profiles) for profile in profiles)
    largest = max(_batch_range(profile)[1] for profile in profiles)
    return Batching(
        limit,
        tuple(number for number, profile in enumerate(profiles) if _batch_range(profile)[0] <= limit),
        f"max_batch_size is {limit}, not {largest}, because the profiles do not take every batch up to {largest} "
        "at every shape."
        if limit < largest
        else None,
    )


def _input_obstacle(bundle: Bundle) -> str | None:
    engine = bundle.engine
    for name in bundle.signature.state:
        if (meaning := bundle.signature.inputs[name]).batch_axis != 0 or meaning.grows_along is not None:
            return f'the state "{name}" {"grows" if meaning.grows_along else "does not have its batch first"}.'
    if not engine.inputs:
        return "the engine has no inputs."
    if scalars := [spec.name for spec in engine.inputs if not spec.shape]:
        return f"there is no batch axis in {quoted(scalars)}."
    for profile in engine.profiles:
        if len({(bounds.min[0], bounds.max[0]) for bounds in profile.values()}) > 1:
            return f"the first axes of {quoted(profile)} have different ranges, so they are not one batch axis."
    ranges = {_batch_range(profile) for profile in engine.profiles}
    if len(ranges) == 1 and min(ranges)[0] == min(ranges)[1]:
        return f"the batch is fixed at {min(ranges)[0]}. Give the recipe a batch range, with dynamic_batch if needed."
    for number, profile in enumerate(engine.profiles):
        if not _reach(profile, engine.profiles):
            return f"the shapes of profile {number} are not taken one at a time. Start its batch range at 1."
    return None


def _output_obstacle(bundle: Bundle) -> str | None:
    """A dynamic first axis may count anything, so the golden outputs have to show that it follows the batch."""
    manifest = bundle.manifest
    names = [spec.name for spec in bundle.engine.outputs]
    for task in tasks_for(manifest.check.criteria, names) if manifest.check else ():
        if task.unbatched:
            return task.unbatched
    unbatched = [spec.name for spec in bundle.engine.outputs if spec.shape[:1] != (-1,)]
    for case in manifest.golden:
        batch = _stored_shape(bundle, next(iter(case.inputs.values())))[:1]
        unbatched += [name for name, file in case.outputs.items() if _stored_shape(bundle, file)[:1] != batch]
    if unbatched:
        return f"there is no batch axis in {quoted(dict.fromkeys(unbatched))}. The prune pass can drop outputs."
    return None


def _mixing_obstacle(bundle: Bundle) -> str | None:
    """The first and the last row must get the same answers among copies of themselves as among other samples."""
    batches = (read_case(bundle, case)[0] for case in bundle.manifest.golden)
    varied = [feeds for feeds in batches if any((values != values[:1]).any() for values in feeds.values())]
    if not varied:
        return None
    feeds = min(varied, key=lambda feeds: sum(values.size for values in feeds.values()))
    model = load_model(bundle.file(FINAL_GRAPH))
    feeds = {tensor.name: feeds[tensor.name].astype(tensor.dtype) for tensor in model.graph.inputs}
    session = Session(model)
    together = session.run(feeds)
    for row in (0, -1):
        alone = session.run({name: values[[row] * len(values)] for name, values in feeds.items()})
        for name, values in alone.items():
            own, shared = (
                np.nan_to_num(np.asarray(side[row], np.float64), posinf=0, neginf=0)
                for side in (values, together[name])
            )
            if own.shape == shared.shape and np.linalg.norm(own - shared) > _INDEPENDENT * np.linalg.norm(own):
                return f'each row of "{name}" depends on the others in its batch, which would be other clients\'.'
    return None


def _stored_shape(bundle: Bundle, name: str) -> Shape:
    return tuple(np.load(bundle.file(name), mmap_mode="r").shape)


def _batch_range(profile: Profile) -> tuple[int, int]:
    bounds = next(iter(profile.values()))
    return bounds.min[0], bounds.max[0]


def _reach(profile: Profile, profiles: Sequence[Profile]) -> int:
    """The largest n such that any 1 to n samples of the shapes in `profile` fit one of `profiles`."""
    reach = 0
    for low, high in sorted(_batch_range(other) for other in profiles if _takes_samples_of(other, profile)):
        if low <= reach + 1:
            reach = max(reach, high)
    return reach


def _takes_samples_of(wide: Profile, narrow: Profile) -> bool:
    return all(
        wide[name].admits((wide[name].min[0], *corner[1:]))
        for name, bounds in narrow.items()
        for corner in (bounds.min, bounds.max)
    )
