"""The text of `config.pbtxt`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from google.protobuf.text_encoding import CEscape

from trt_pipeline.errors import InputError
from trt_pipeline.handover.triton_batching import Batching
from trt_pipeline.inputs.state.rolling import first_shapes
from trt_pipeline.records.engine import EngineRecord
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import TensorSpec

LABELS = "labels.txt"
#: How many sequences Triton keeps open at once. Others wait.
_SEQUENCES = 64

#: All that Triton's TensorRT backend can bind.
_TYPES = {
    "bool": "TYPE_BOOL",
    "uint8": "TYPE_UINT8",
    "int8": "TYPE_INT8",
    "int32": "TYPE_INT32",
    "int64": "TYPE_INT64",
    "float16": "TYPE_FP16",
    "bfloat16": "TYPE_BF16",
    "float32": "TYPE_FP32",
}


def render_config(
    name: str,
    engine: EngineRecord,
    signature: Signature,
    batching: Batching,
    plans: Mapping[str, str],
    labelled: Sequence[str],
    notes: Iterable[str],
) -> str:
    """`plans` has file names by architecture, and `labelled` the outputs that score the classes in `LABELS`."""
    batched = batching.max_batch_size > 0
    lines = [f"# {line}" for note in notes for line in textwrap.wrap(note, 118, break_long_words=False)]
    lines += [f"name: {_string(name)}", 'platform: "tensorrt_plan"', f"max_batch_size: {batching.max_batch_size}"]
    for role, specs in (("input", engine.inputs), ("output", engine.outputs)):
        for spec in (spec for spec in specs if spec.name not in (*signature.state, *signature.state.values())):
            labels = [f"label_filename: {_string(LABELS)}"] if spec.name in labelled else []
            lines += _block(role, [*_tensor(role, spec, batched), *labels])
    # Triton loads only the first profile unless it is given the list.
    profiles = ", ".join(_string(str(number)) for number in batching.profiles)
    lines += _block("instance_group", ["kind: KIND_GPU", "count: 1", f"profile: [{profiles}]"])
    if signature.state:
        lines += _sequence_batching(engine, signature, batched)
    elif batching.max_batch_size > 1:
        lines.append("dynamic_batching {}")
    for architecture, file in plans.items():
        capability = f"{architecture[3:-1]}.{architecture[-1]}"
        lines += _block("cc_model_filenames", [f"key: {_string(capability)}", f"value: {_string(file)}"])
    return "".join(f"{line}\n" for line in lines)


def _sequence_batching(engine: EngineRecord, signature: Signature, batched: bool) -> list[str]:
    """Triton keeps each sequence's state, and leaves it uninitialised unless it is told how it starts."""
    if engine.aliases:
        raise InputError(
            f'the engine updates "{next(iter(engine.aliases.values()))}" in place, which Triton cannot do. '
            "Serve it with Runner or the C++ loader, or export the model with a cache that grows."
        )
    lines = [f"oldest {{ max_candidate_sequences: {_SEQUENCES} }}"]
    for spec in (spec for spec in engine.inputs if spec.name in signature.state):
        _, data_type, dims, *_ = _tensor("state", spec, batched)
        first = list(first_shapes(signature, 1)[spec.name][batched:]) or [1]
        start = _block("initial_state", [data_type, f"dims: {first}", "zero_data: true", 'name: "zeros"'])
        names = [f"input_name: {_string(spec.name)}", f"output_name: {_string(signature.state[spec.name])}"]
        lines += _block("state", [*names, data_type, dims, *start])
    return _block("sequence_batching", lines)


def _tensor(role: str, spec: TensorSpec, batched: bool) -> list[str]:
    if spec.dtype not in _TYPES:
        raise InputError(f'Triton cannot serve {role} "{spec.name}", which is {spec.dtype}. Cast it in the model.')
    if not spec.shape or 0 in spec.shape:
        what = "has an axis of length 0" if spec.shape else "is a scalar"
        raise InputError(
            f'Triton cannot serve {role} "{spec.name}", which {what}. Reshape it in the model, or remove it with the '
            "prune pass."
        )
    dims = list(spec.shape[1:] if batched else spec.shape)
    fields = [f"name: {_string(spec.name)}", f"data_type: {_TYPES[spec.dtype]}", f"dims: {dims or [1]}"]
    # `dims` cannot be empty, so clients see a tensor that is nothing but its batch axis as [B,1].
    return fields if dims else [*fields, "reshape { shape: [] }"]


def _block(field: str, lines: Iterable[str]) -> list[str]:
    return [f"{field} {{", *(f"  {line}" for line in lines), "}"]


def _string(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'
