"""The graph that nvinfer is given: the bundle's final one, with what nvinfer cannot do."""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs
from scipy.special import expit, softmax

from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.check.run import adapt
from trt_pipeline.errors import CheckFailed
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model
from trt_pipeline.handover.deepstream.nvinfer import Frontend
from trt_pipeline.handover.deepstream.roles import Role
from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Array, Shape
from trt_pipeline.tasks.outputs import tasks_for

_PARSED_TYPES = (np.float32, np.int32, np.int64)


def fit_graph(model: Model, shape: Shape, frontend: Frontend, role: Role) -> list[str]:
    """Edit `model` for inputs of this shape, whatever their batch. Returns what was changed, in words."""
    g = Builder(model, "deepstream")
    changes = _fit_input(g, shape, frontend)
    if unread := [tensor.name for tensor in model.graph.outputs if tensor.name not in role.outputs]:
        changes.append(f"leaves out {', '.join(unread)}")
    served = [tensor for tensor in model.graph.outputs if tensor.name in role.outputs]
    model.graph.outputs = [_fit_output(g, tensor, role, changes) for tensor in served]
    model.tidy()
    return changes


def _fit_input(g: Builder, shape: Shape, frontend: Frontend) -> list[str]:
    (frames,), changes = g.graph.inputs, []
    if list(frames.shape[1:]) != list(shape[1:]):
        frames.shape = [frames.shape[0], *shape[1:]]
        changes.append("has a fixed height and width")
    if frontend.gains is None and frames.dtype == np.float32:
        return changes
    name, frames.name = frames.name, g.model.fresh_name(f"{frames.name}/standardised")
    g.graph.inputs = [gs.Variable(name, np.dtype(np.float32), list(frames.shape))]
    values = g.wrap(g.graph.inputs[0])
    if frontend.gains:
        values = values * frontend.per_channel(frontend.gains)
    g.replace(frames, values.astype(frames.dtype))
    return [*changes, "divides each channel by its deviation" if frontend.gains else "takes float32"]


def _fit_output(g: Builder, tensor: gs.Variable, role: Role, changes: list[str]) -> gs.Variable:
    name, shape = tensor.name, list(tensor.shape)
    value = original = g.wrap(tensor)
    if tensor.dtype not in _PARSED_TYPES:
        if tensor.dtype == np.uint8 and tensor.inputs[0].op == "Cast":  # TensorRT has uint8 only at a graph's ends
            value = g.wrap(tensor.inputs[0].inputs[0])
        value = value.astype(np.int32 if np.dtype(tensor.dtype).kind in "iub" else np.float32)
        changes.append(f"gives {name} as {np.dtype(value.dtype).name}")
    # nvinfer takes the first axis for the batch, and the second for a classifier's classes.
    if len(shape) == 1 or (role.parser is None and len(shape) > 2):
        value, shape = g.reshape(value, [0, -1]), [shape[0], 1 if len(shape) == 1 else role.classes]
        changes.append(f"gives {name} with two axes")
    if name == role.logits:
        value = g.op("Softmax", value, axis=1) if role.activation == "Softmax" else g.op("Sigmoid", value)
        changes.append(f"ends in a {role.activation.lower()}")
    return tensor if value is original else g.output(value, name, shape)


def require_same_answers(
    bundle: Bundle, final: Model, written: Model, plan: Preprocessing, frontend: Frontend, role: Role
) -> None:
    """Run the golden inputs through the final graph, and their pixels through nvinfer's scaling and `written`."""
    (name,), reference, subject = bundle.signature.inputs, Session(final), Session(written)
    mean, std = (frontend.per_channel(tuple(values)) for values in (plan.mean, plan.std))
    cases = [read_case(bundle, case) for case in bundle.manifest.golden]
    cases = [(feeds, golden) for feeds, golden in cases if plan.canvas(feeds[name].shape) == frontend.canvas]
    if not cases:
        raise CheckFailed(f"{bundle.path} has no golden batch at its first profile's size. Run its recipe again.")
    for feeds, golden in cases:
        expected = golden | dict(reference.run(adapt(feeds, final)))
        if role.logits:
            expected[role.logits] = _probabilities(expected[role.logits], role)
        given = subject.run({name: frontend.normalise((feeds[name] * std + mean) / plan.scale)})
        actual = {key: given[key].reshape(expected[key].shape).astype(expected[key].dtype) for key in role.outputs}
        for task in tasks_for(bundle.manifest.criteria, role.outputs):
            if not (comparison := task.compare(expected, actual)).passed:
                raise CheckFailed(
                    f'the graph for nvinfer differs from the bundle\'s in "{comparison.output}": {comparison.problem}. '
                    "Nothing was written."
                )


def _probabilities(logits: Array, role: Role) -> Array:
    rows = logits.reshape(len(logits), -1).astype(np.float32)
    return np.reshape(softmax(rows, axis=1) if role.activation == "Softmax" else expit(rows), logits.shape)
