"""The outputs' axes as the samples show them. A declared shape only suggests which axis counts samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.text.settings import ids_input
from trt_pipeline.records.signature import OutputMeaning, Signature
from trt_pipeline.shapes import Shape, Tensors, batch_size

#: How many rows these give depends on the values.
_SELECTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


def with_observed_axes(
    signature: Signature, model: Model | None, examples: Sequence[Tensors], input_shapes: Sequence[Mapping[str, Shape]]
) -> Signature:
    """`examples` are the outputs for inputs of `input_shapes`."""
    if not examples:
        return signature
    batches = [max(batch_size(shapes, signature.batch_axes), 1) for shapes in input_shapes[: len(examples)]]
    ids = ids_input(signature)
    lengths = [shapes[ids][1] for shapes in input_shapes[: len(examples)]] if ids else []
    selected = _selected(model) if model and len(set(batches)) == 1 else set()
    outputs = {}
    for name, meaning in signature.outputs.items():
        shapes = [example[name].shape for example in examples]
        by_chance = name in selected and meaning.shape[:1] == (-1,) and name not in signature.grouped_outputs
        outputs[name] = _with_tokens(_with_batch(meaning, [] if by_chance else shapes, batches), shapes, lengths)
    inputs = signature.inputs
    if len(set(batches)) > 1 and not signature.detections and all(one.batch_axis is None for one in outputs.values()):
        whole = {"batch_axis": None, "axes_because": "no output has a row for each of its rows"}
        inputs = {name: one.model_copy(update=whole) if one.is_undecided else one for name, one in inputs.items()}
    return signature.model_copy(update={"inputs": inputs, "outputs": outputs})


def _selected(model: Model) -> set[str]:
    flow = Flow(model)
    return flow.downstream(tensor for node in flow.find(*_SELECTING) for tensor in node.outputs)


def _following(shapes: Sequence[Shape], sizes: Sequence[int]) -> list[int]:
    """The axes that have these sizes in turn."""
    return [axis for axis, seen in enumerate(zip(*shapes, strict=False)) if list(seen) == list(sizes)]


def _with_batch(meaning: OutputMeaning, shapes: Sequence[Shape], batches: Sequence[int]) -> OutputMeaning:
    axes = [axis for axis in _following(shapes, batches) if axis in (0, meaning.batch_axis) or len(set(batches)) > 1]
    if meaning.batch_axis in axes or (meaning.batch_axis is None and not axes):
        return meaning
    because = "that axis follows the batch" if axes else "no axis follows the batch"
    return meaning.model_copy(update={"batch_axis": axes[0] if axes else None, "axes_because": because})


def _with_tokens(meaning: OutputMeaning, shapes: Sequence[Shape], lengths: Sequence[int]) -> OutputMeaning:
    """At a fixed length, a vector may have as many entries by chance."""
    axes = [axis for axis in _following(shapes, lengths) if axis != meaning.batch_axis]
    if len(set(lengths)) == 1:
        axes = [axis for axis in axes if meaning.shape[axis : axis + 1] == (-1,) or (axis == 1 and len(shapes[0]) == 3)]
    return meaning.model_copy(update={"token_axes": tuple(axes)})
