"""The `Split`, `Slice` and `Gather` nodes that take fixed rows of a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.operators import INT32_MAX
from trt_pipeline.graph.pattern import describe
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.optimize.rule import Survey


@dataclass(frozen=True)
class Cut:
    result: gs.Tensor
    axis: int
    #: Only on a dynamic axis are any negative.
    rows: tuple[int, ...]
    #: Whether the result lacks the axis, as that of `x[:, 0]` does.
    drops_axis: bool = False

    @property
    def source(self) -> gs.Tensor:
        return self.result.inputs[0].inputs[0]


def first_cuts(survey: Survey) -> list[gs.Node]:
    """For each computed tensor that is cut, one of the nodes that cut it."""
    nodes = [node for node in survey.find("Gather", "Slice", "Split") if survey.facts[node.inputs[0]].value is None]
    return list({node.inputs[0].name: node for node in nodes if survey.writer(node.inputs[0])}.values())


def cuts_of(survey: Survey, node: gs.Node) -> list[Cut]:
    """Empty unless the node takes rows that are known, along one axis."""
    reader = {"Gather": _gathered, "Slice": _sliced, "Split": _split}.get(node.op)
    found = list(reader(survey, node)) if reader and not node.domain and survey.shape(node.inputs[0]) else []
    return found if all(cut.rows for cut in found) else []


def all_cuts(survey: Survey, node: gs.Node) -> list[Cut]:
    """The cuts that `node` and its siblings make, provided that nothing else needs the tensor."""
    source, [first, *_] = node.inputs[0], cuts_of(survey, node)
    if (readers := survey.readers(source)) is None:
        raise Declined(f'"{source.name}" is also needed whole, as an output or by a subgraph')
    found = []
    for reader in readers:
        cuts = cuts_of(survey, reader)
        if not cuts or reader.inputs[0] is not source or cuts[0].axis != first.axis:
            raise Declined(f'"{source.name}" is also used by {describe(reader)}')
        found += [cut for cut in cuts if survey.matcher.is_needed(cut.result)]
    return found


def _gathered(survey: Survey, node: gs.Node) -> Iterator[Cut]:
    shape, indices = survey.shape(node.inputs[0]), survey.facts.constant(node.inputs[1])
    if indices is None or indices.ndim > 1:
        return
    axis, rows = node.attrs.get("axis", 0) % len(shape), indices.ravel().tolist()
    if isinstance(length := shape[axis], int):
        rows = [row % length for row in rows] if all(-length <= row < length for row in rows) else []
    yield Cut(node.outputs[0], axis, tuple(rows), drops_axis=indices.ndim == 0)


def _sliced(survey: Survey, node: gs.Node) -> Iterator[Cut]:
    shape = survey.shape(node.inputs[0])
    bounds = {"axis": 0, "step": 1}
    for name, operand in zip(("start", "end", "axis", "step"), node.inputs[1:], strict=False):
        if operand.name:
            if (value := survey.facts.constant(operand)) is None or value.size != 1:
                return
            bounds[name] = value.item()
    start, end, axis, step = bounds["start"], bounds["end"], bounds["axis"] % len(shape), bounds["step"]
    if step < 1:
        return
    if isinstance(length := shape[axis], int):
        yield Cut(node.outputs[0], axis, tuple(range(length)[start:end:step]))
    elif (start, end) == (0, 1) or (start == -1 and end >= INT32_MAX):  # any longer one may be cut short
        yield Cut(node.outputs[0], axis, (start,))


def _split(survey: Survey, node: gs.Node) -> Iterator[Cut]:
    shape = survey.shape(node.inputs[0])
    axis = node.attrs.get("axis", 0) % len(shape)
    lengths = [size for part in node.outputs for size in survey.shape(part)[axis : axis + 1] if isinstance(size, int)]
    if len(lengths) == len(node.outputs) and sum(lengths) == shape[axis]:
        for part, length, end in zip(node.outputs, lengths, np.cumsum(lengths).tolist(), strict=True):
            yield Cut(part, axis, tuple(range(end - length, end)))
