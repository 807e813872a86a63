"""What quantising each site alone does to the model's answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trt_pipeline.graph.flow import Flow, reads
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.judge import Goal
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.progress import track
from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.write import Fitted, write_sites
from trt_pipeline.records.comparison import Comparison
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, excess, pool, smooth_excess

#: All the trials together get about this many multiplications, and their batches this much memory.
_MULTIPLICATIONS, _BYTES = 200e9, 256 << 20
_FEWEST_BATCHES, _MOST_BATCHES = 2, 24
#: What an output that is not finite counts for.
_RUINED = 1e3


def measure_sensitivity(
    model: Model, fitted: Sequence[Fitted], grid: Grid, goal: Goal, multiplications: int
) -> list[float]:
    """Each site's error, as a multiple of the goal's limits. `multiplications` is the model's count for one batch."""
    count = round(_MULTIPLICATIONS / (multiplications * len(fitted) / 2))
    errors = []
    for batches in _each_alone(model, fitted, grid, goal, int(np.clip(count, _FEWEST_BATCHES, _MOST_BATCHES))):
        squares = [min(smooth_excess(batch, goal.criteria), _RUINED) ** 2 for batch in batches]
        errors.append(math.sqrt(sum(squares) / len(squares)))
    return errors


def measure_blame(model: Model, fitted: Sequence[Fitted], grid: Grid, goal: Goal) -> list[float]:
    """Likewise on a few batches that went wrong, where changed answers count too."""
    return [
        min(excess(pool(batches, [1] * len(batches), goal.criteria), goal.criteria), _RUINED)
        for batches in _each_alone(model, fitted, grid, goal, len(goal.batches))
    ]


def _each_alone(
    model: Model, fitted: Sequence[Fitted], grid: Grid, goal: Goal, count: int
) -> Iterator[list[list[Comparison]]]:
    """For each site, the comparisons on up to `count` batches when it alone is quantised.

    Only what comes after a site is run for it, from tensors that are computed once.
    """
    flow = Flow(model)
    cuts = [_cut_before(flow, one) for one in fitted]
    outputs = [tensor.name for tensor in model.graph.outputs]
    session = Session(model, [*outputs, *(name for cut in cuts for name in cut)], threads=goal.threads, literal=True)
    examples = _examples(session.run, goal, count)
    del session
    for index in track(range(len(fitted)), "measuring each layer's effect"):
        rest = Session(write_sites(model, [fitted[index]], grid, fold=False), inputs=cuts[index], threads=goal.threads)
        yield [compare_outputs(expected, rest.run(tensors), goal.criteria) for tensors, expected in examples]


def _examples(run: Callable[[Tensors], Tensors], goal: Goal, count: int) -> list[tuple[Tensors, Tensors]]:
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


def _cut_before(flow: Flow, fitted: Fitted) -> list[str]:
    """The computed FP32 tensors that the site does not affect, and that what it does affect needs."""
    names = {layer.name for layer in fitted.site.layers}
    outer = flow.model.graph.nodes
    affected = flow.downstream(node.outputs[0] for node in outer if node.name in names)
    varying = flow.downstream(flow.model.graph.inputs) & {tensor.name for node in outer for tensor in node.outputs}
    needed = [
        tensor for node in outer if any(result.name in affected for result in node.outputs) for tensor in reads(node)
    ]
    return list(dict.fromkeys(t.name for t in needed if is_fp32(t) and t.name in varying and t.name not in affected))
