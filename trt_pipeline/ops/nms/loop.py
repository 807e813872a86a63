"""A `Loop` that runs while a condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value

#: From the body's builder, the round's number and the state: whether to go on (`None` is always), and the new state.
Round = Callable[[Builder, Value, list[Value]], tuple[Value | None, Sequence[Value]]]


def repeat_while(
    g: Builder, condition: Value, start: Sequence[tuple[Value, int]], step: Round, limit: int
) -> list[Value]:
    """The state after at most `limit` rounds. `start` has each of its values with its rank."""
    scope = f"{g.scope}/loop"

    def variable(name: str, dtype: np.dtype[np.generic] | type, rank: int) -> gs.Variable:
        return gs.Variable(g.model.fresh_name(f"{scope}/{name}"), np.dtype(dtype), [None] * rank)

    state = [variable("state", value.dtype, rank) for value, rank in start]
    body = gs.Graph(inputs=[variable("round", np.int64, 0), variable("running", np.bool_, 0), *state], name="round")
    inner = Builder(g.model, scope, body)
    goes_on, after = step(inner, inner.wrap(body.inputs[0]), [*map(inner.wrap, state)])
    goes_on = goes_on or inner.op("Identity", inner.wrap(body.inputs[1]))
    for result, like in zip((goes_on, *after), body.inputs[1:], strict=True):
        result.tensor.shape = list(like.shape)
        body.outputs.append(result.tensor)
    values = [value for value, _ in start]
    return g.node("Loop", [g.ints(limit), condition, *values], [value.dtype for value in values], body=body)


def any_image(flags: Value) -> Value:
    """One flag from `[B,K]`."""
    return flags.builder.reduce("Max", flags.astype(np.float32), 0, 1) > 0
