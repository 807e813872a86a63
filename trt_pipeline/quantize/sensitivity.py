"""What quantising each site alone does to the model's answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from trt_pipeline.graph.extract import cut_before
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.judge import PrecisionGoal
from trt_pipeline.progress import track
from trt_pipeline.quantize.write import Calibration, links_of, write_sites
from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, excess, pool, smooth_excess

#: All the trials together get about this many multiplications, and their batches this much memory.
_MULTIPLICATIONS, _BYTES = 200e9, 256 << 20
_FEWEST_BATCHES, _MOST_BATCHES = 2, 24
#: What an output that is not finite counts for.
_RUINED = 1e3
#: Each trial runs the rest of the model, so a trial for every site would take time that grows with the square of its
#: size. Beyond this many, neighbours are tried together, and the worst groups are then halved this many times.
_MOST_GROUPS, _SPLITS = 64, 12


def measure_sensitivity(
    model: Model, calibration: Calibration, goal: PrecisionGoal, multiplications: int
) -> dict[str, float]:
    """Each site's error, as a multiple of the goal's limits. `multiplications` is the model's count for one batch."""
    count = round(_MULTIPLICATIONS / (multiplications * min(len(calibration.fitted), _MOST_GROUPS) / 2))

    def error(batches: list[list[Comparison]]) -> float:
        squares = [min(smooth_excess(batch, goal.criteria), _RUINED) ** 2 for batch in batches]
        return math.sqrt(sum(squares) / len(squares))

    return _each_alone(model, calibration, goal, int(np.clip(count, _FEWEST_BATCHES, _MOST_BATCHES)), error)


def measure_blame(model: Model, calibration: Calibration, goal: PrecisionGoal) -> dict[str, float]:
    """Likewise on a few batches that went wrong, where changed answers count too."""

    def error(batches: list[list[Comparison]]) -> float:
        return min(excess(pool(batches, [1] * len(batches), goal.criteria), goal.criteria), _RUINED)

    return _each_alone(model, calibration, goal, len(goal.batches), error)


def _each_alone(
    model: Model,
    calibration: Calibration,
    goal: PrecisionGoal,
    count: int,
    error: Callable[[list[list[Comparison]]], float],
) -> dict[str, float]:
    """Each site's `error` on up to `count` batches when it alone is quantised.

    Only what comes after a site is run for it, from tensors that are computed once.
    """
    flow, names = Flow(model), [one.site.name for one in calibration.fitted]
    size = -(-len(names) // _MOST_GROUPS)
    groups = [tuple(names[start : start + size]) for start in range(0, len(names), size)]
    cuts = {name: cut for group in groups for cut in [_cut_before(flow, calibration, group)] for name in group}
    wanted = [*(tensor.name for tensor in model.graph.outputs), *(name for cut in cuts.values() for name in cut)]
    examples = _examples(Session(model, wanted, threads=goal.threads, literal=True).run, goal, count)

    def measure(group: tuple[str, ...]) -> float:
        rest = Session(write_sites(model, calibration, group, alone=True), inputs=cuts[group[0]], threads=goal.threads)
        return error([compare_outputs(expected, rest.run(tensors), goal.criteria) for tensors, expected in examples])

    errors = {group: measure(group) for group in track(groups, "measuring each layer's effect")}
    for _ in range(_SPLITS):
        if worst := max((group for group in errors if len(group) > 1), key=errors.__getitem__, default=None):
            del errors[worst]
            errors |= {half: measure(half) for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :])}
    # Independent errors add in squares.
    return {name: found / math.sqrt(len(group)) for group, found in errors.items() for name in group}


def _examples(run: Callable[[Tensors], Tensors], goal: PrecisionGoal, count: int) -> list[tuple[Tensors, Tensors]]:
    """The inner tensors and the expected outputs of up to `count` batches, spread over all."""
    examples: list[tuple[Tensors, Tensors]] = []
    room, count = _BYTES, min(count, len(goal.batches))
    for turn in range(count):
        feeds = goal.batches[turn * len(goal.batches) // count]
        tensors = {**feeds, **run(feeds)}
        assert goal.expected
        examples.append((tensors, goal.expected(feeds)))
        room -= sum(values.nbytes for values in tensors.values())
        if room < 0 and len(examples) >= _FEWEST_BATCHES:
            break
    return examples


def _cut_before(flow: Flow, calibration: Calibration, sites: Sequence[str]) -> list[str]:
    names = {layer.name for one in calibration.fitted if one.site.name in sites for layer in one.site.layers}
    names.update(link.node for link in links_of(calibration, sites, alone=True))
    return cut_before(flow, names)
