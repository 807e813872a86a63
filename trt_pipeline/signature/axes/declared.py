"""The axes as the graph declares them. This runs nothing, so it is read again after every pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import Model
from trt_pipeline.graph.operators import RECURRENT_OPS
from trt_pipeline.inputs.image.settings import IMAGE
from trt_pipeline.records.signature import Signature, TensorMeaning

MeaningT = TypeVar("MeaningT", bound=TensorMeaning)
#: A fixed size, the name of a dynamic axis, or `None` for a dynamic axis that has no name.
Dim = int | str | None


def with_declared_axes(signature: Signature, model: Model) -> Signature:
    """`signature` with the batch axes and the names of the dynamic axes that `model`'s shapes suggest."""
    inputs, outputs = ({t.name: _dims(t) for t in tensors} for tensors in (model.graph.inputs, model.graph.outputs))
    recurrent = {tensor.name for tensor in model.graph.inputs if _has_batch_second(tensor)}
    shared = {name for name, meaning in signature.inputs.items() if meaning.shared}
    samples = {name: dims for name, dims in inputs.items() if name not in {*shared, *signature.state}}
    fed = {output: name for name, output in signature.state.items()}
    batch = inputs[min(recurrent)][1] if recurrent else _commonest_first_axis(samples, outputs)

    def read_input(name: str, meaning: MeaningT) -> MeaningT:
        dims = inputs[name]
        axis, why = _input_axis(dims, batch, is_state=name in signature.state or dims in outputs.values())
        if name in recurrent:
            axis, why = 1, "a recurrent layer reads it so"
        elif name in shared:
            axis, why = None, "an output crosses its rows with the batch"
        elif meaning.kind == IMAGE and len(dims) == 3:
            axis, why = None, "it is one image"
        return _with_axes(meaning, dims, axis, batch, why, unnamed=name)

    def read_output(name: str, meaning: MeaningT) -> MeaningT:
        dims = outputs[name]
        states = [one.batch_axis for other, one in read.items() if one.batch_axis and inputs[other] == dims]
        axis = states[0] if states else _output_axis(dims, batch)
        has_batch = any(one.batch_axis is not None for one in read.values())
        if not has_batch or (axis == 0 and dims[0] and any(inputs[other][0] == dims[0] for other in shared)):
            axis = None
        axis = read[fed[name]].batch_axis if name in fed else axis
        why = "no axis is declared like the batch" if axis is None else "it is declared like the batch"
        return _with_axes(meaning, dims, axis, batch, why, unnamed=None)

    read = {name: read_input(name, meaning) for name, meaning in signature.inputs.items()}
    for output, name in fed.items():
        growing = _growing_axis(inputs[name], outputs.get(output, ()), read[name].batch_axis)
        read[name] = read[name].model_copy(update={"grows_along": growing})
    given = {name: read_output(name, meaning) for name, meaning in signature.outputs.items()}
    return signature.model_copy(update={"inputs": read, "outputs": given})


def _dims(tensor: gs.Tensor) -> tuple[Dim, ...]:
    """ONNX's inference calls the sizes that it does not know `unk__0` and so on."""
    return tuple(None if str(size).startswith("unk__") else size for size in tensor.shape or ())


def _growing_axis(taken: Sequence[Dim], given: Sequence[Dim], batch_axis: int | None) -> int | None:
    """A state's only other dynamic axis, unless it comes out under the name that it went in with."""
    axes = [axis for axis, size in enumerate(taken) if not isinstance(size, int) and axis != batch_axis]
    if len(axes) != 1 or (taken[axes[0]] and given[axes[0] : axes[0] + 1] == (taken[axes[0]],)):
        return None
    return axes[0]


def _has_batch_second(tensor: gs.Tensor) -> bool:
    """A recurrent layer's sequence and its states hold the batch on axis 1."""
    return len(tensor.shape or ()) == 3 and any(
        node.op in RECURRENT_OPS and not node.attrs.get("layout") and position in (0, 5, 6)
        for node in tensor.outputs
        for position, read in enumerate(node.inputs)
        if read is tensor
    )


def _commonest_first_axis(inputs: Mapping[str, Sequence[Dim]], outputs: Mapping[str, Sequence[Dim]]) -> Dim:
    """A batch runs through most tensors, where the first axis of a state or a table is that tensor's own."""

    def support(dims: Sequence[Dim]) -> tuple[bool, int, int]:
        in_outputs = sum(_output_axis(other, dims[0]) is not None or dims[0] in other[:2] for other in outputs.values())
        in_inputs = sum(dims[0] in other[:2] for other in inputs.values() if len(other) > 1)
        return bool(in_outputs), in_inputs + in_outputs, len(dims)

    return max(filter(None, inputs.values()), key=support, default=(1,))[0]


def _input_axis(dims: Sequence[Dim], batch: Dim, *, is_state: bool) -> tuple[int | None, str]:
    dynamic = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
    if isinstance(batch, str) and batch in dims:
        return dims.index(batch), f'that axis is named "{batch}"'
    if dims and (dims[0] == batch or (0 in dynamic and not isinstance(batch, int))):
        return 0, "it is the first axis"
    if is_state and len(dims) == 3 and (dims[1] == batch or (dynamic == [1] and not isinstance(batch, int))):
        return 1, "it is a state, with the batch's size on that axis"
    return None, "no axis has the size of the batch" if dims else "it is a scalar"


def _output_axis(dims: Sequence[Dim], batch: Dim) -> int | None:
    if isinstance(batch, int):
        return 0 if dims and dims[0] == batch else None
    if batch is not None and batch in dims:
        return dims.index(batch)
    return 0 if dims and not isinstance(dims[0], int) else None


def _with_axes(
    meaning: MeaningT, dims: Sequence[Dim], batch_axis: int | None, batch: Dim, why: str, unnamed: str | None
) -> MeaningT:
    """The batch gets one name throughout. An input's other axes are named after the input, if they have no name."""

    def name(axis: int, size: Dim) -> str | None:
        if isinstance(size, int):
            return None
        if axis == batch_axis and not isinstance(batch, int):
            return batch or "batch"
        return size or (unnamed and f"{unnamed}_{axis}")

    axes = tuple(name(axis, size) for axis, size in enumerate(dims))
    return meaning.model_copy(update={"batch_axis": batch_axis, "axes": axes, "axes_because": why})
