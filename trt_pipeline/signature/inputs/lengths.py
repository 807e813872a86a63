"""Recognising an input that holds the lengths of another's sequences."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import operand, producer
from trt_pipeline.graph.operators import LENGTHS_POSITION, RECURRENT_OPS
from trt_pipeline.graph.walk import descendants, skip_back
from trt_pipeline.inputs.lengths import KIND
from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.signature.evidence import InputEvidence

#: PyTorch sorts the lengths before it packs sequences.
_KEEP_LENGTHS = ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "TopK", "Unsqueeze")


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    sequences = {name: axis for name, meaning in known.items() if (axis := _time_axis(meaning)) is not None}
    found = {}
    for tensor in evidence.model.graph.inputs:
        name, meaning, stated = tensor.name, known[tensor.name], evidence.stated(tensor.name)
        if not meaning.is_undecided or "int" not in meaning.dtype or meaning.shape[1:] not in ((), (1,)):
            continue
        if stated:
            sources = [other for other in sequences if stated.length_of in (other, evidence.final_name(other))]
            because = "samples.kinds says so"
        elif _is_read_as_lengths(tensor):
            sources = [other for other in sequences if _reach(evidence, name, other, sequences[other]) is not False]
            because = "the graph reads it as the lengths of sequences"
        else:
            sources = [other for other in sequences if _reach(evidence, name, other, sequences[other])]
            because = "its samples reach the length of that input's, and never pass it"
        if len({known[source].axes[sequences[source]] for source in sources}) == 1:
            settings = {"axis": sequences[sources[0]]}
            update = {"kind": KIND.name, "source": sources[0], "settings": settings, "because": because}
            found[name] = meaning.model_copy(update=update)
    return found


def _time_axis(meaning: InputMeaning) -> int | None:
    """Its only dynamic axis beside the batch. A fixed one is never cut, and needs no lengths to follow it."""
    axes = [axis for axis, size in enumerate(meaning.shape) if size == -1 and axis != meaning.batch_axis]
    return axes[0] if len(axes) == 1 else None


def _is_read_as_lengths(tensor: gs.Tensor) -> bool:
    """By a recurrent layer, or by a comparison that makes a mask of positions."""
    readers = list(descendants([tensor], lambda node: node.op in _KEEP_LENGTHS))
    lengths = {tensor.name, *(t.name for node in readers if node.op in _KEEP_LENGTHS for t in node.outputs)}
    return any(
        (given := operand(node, LENGTHS_POSITION)) is not None and given.name in lengths
        if node.op in RECURRENT_OPS
        else node.op.startswith(("Less", "Greater")) and any(map(_counts_positions, node.inputs))
        for node in readers
    )


def _counts_positions(tensor: gs.Tensor) -> bool:
    node = producer(skip_back(tensor, ("Expand", *_KEEP_LENGTHS)))
    return node is not None and node.op == "Range"


def _reach(evidence: InputEvidence, name: str, source: str, axis: int) -> bool | None:
    """`True` if the longest of the samples' lengths is the source's, and `False` if one is impossible."""
    lengths, sequences = evidence.arrays.get(name), evidence.arrays.get(source)
    rank = len(evidence.specs[source].shape)
    if (
        lengths is None
        or sequences is None
        or not lengths.size
        or lengths.dtype.kind not in "iu"
        or sequences.ndim < rank
    ):
        return None
    steps = sequences.shape[axis - rank]
    return False if lengths.min() < 0 or lengths.max() > steps else True if lengths.max() == steps > 1 else None
