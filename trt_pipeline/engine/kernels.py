"""Reading what the builder made out of its log and the engine inspector's JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from trt_pipeline.records.engine import Kernel

#: One step of an engine, in the form of the inspector's JSON.
Layer = Mapping[str, Any]

_LAYER = re.compile(
    r"^Name: (.*?), LayerType: (.*?), Inputs: (.*?), (?:Constants: (.*?), )?Outputs: (.*)Metadata: (.*)$", re.MULTILINE
)
_TENSOR = re.compile(r"Dimensions: (\[[-\d,]*\]),(?: Strides: (\[[-\d,]*\]),)?.*?Datatype: (\w+)")
_TACTIC = re.compile(r"TacticName: ([^,]*)")
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x00-\x1f ]*(?:\[ONNX Layer: |$))")
_FUSED_ATTENTION = re.compile(r"_gemm_mha|_fmha|_mha_v\d", re.IGNORECASE)
_TYPE = re.compile(r"(?:\b(?:u?int|bf|bfloat|fp|float)(\d+))|\b(half|float|bool)\b", re.IGNORECASE)
_BITS = {"half": 16, "float": 32, "bool": 8}
#: Steps that launch nothing on the GPU. A TrainStation is where the host waits for a shape that depends on the data.
_HOST_STEPS = {"shape_call", "signal", "wait", "jmp", "cjmp", "NoOp", "Constant", "TrainStation"}
_MOVES = {"memset", "copy"}
_COPYING_LAYERS = {"copy", "Reformat", "Shuffle", "Slice", "Concatenation"}
#: A generated kernel's name strings together the first four letters of its operators, and ends in "Etc" if cut short.
_COPYING_NAME = re.compile(r"__myl_(?:Move|Tran|Resh|Slic|Conc|Repl|Cast)+(?:_|$)")


def kernels_from_log(messages: Iterable[str]) -> list[Kernel]:
    """Every profile's kernels, from the one message that starts with `Layers:`."""
    listing = next((message for message in messages if message.startswith("Layers:")), "")
    return _kernels(_parse_layer(*fields) for fields in _LAYER.findall(listing))


def kernels_from_inspector(text: str) -> list[Kernel]:
    return _kernels(json.loads(text)["Layers"])


def count_fused_attentions(kernels: Iterable[Kernel]) -> int:
    """Each profile has its own kernels, so one whose nodes another computes too is not counted again."""
    fused = {frozenset(kernel.nodes or [kernel.name]) for kernel in kernels if _FUSED_ATTENTION.search(kernel.name)}
    return len([nodes for nodes in fused if not any(nodes < other for other in fused)])


def logged_bytes(messages: Iterable[str], what: str) -> int | None:
    """The largest figure in lines such as `Total Activation Memory: 8796672 bytes`, one for each profile."""
    matches = (re.match(rf"Total {what} Memory: (\d+)", message) for message in messages)
    return max((int(match[1]) for match in matches if match), default=None)


def _parse_layer(name: str, kind: str, inputs: str, constants: str, rest: str, metadata: str) -> Layer:
    def tensors(text: str) -> list[Layer]:
        return [
            {"Dimensions": json.loads(shape), "Strides": json.loads(strides or "[]"), "Datatype": dtype}
            for shape, strides, dtype in _TENSOR.findall(text)
        ]

    tactic = _TACTIC.search(rest)
    return {
        "Name": name,
        "LayerType": kind,
        "Inputs": tensors(inputs),
        "Constants": tensors(constants),
        "Outputs": tensors(rest),
        "TacticName": tactic and tactic[1],
        "Metadata": metadata,
    }


def _kernels(layers: Iterable[Layer]) -> list[Kernel]:
    return [
        Kernel(
            name=layer["Name"],
            kind=layer["LayerType"],
            nodes=_ONNX_NODE.findall(layer.get("Metadata", "")),
            bytes_read=_bytes([*layer.get("Inputs", ()), *layer.get("Constants", ())]),
            bytes_written=_bytes(layer.get("Outputs", ())),
            copies_to_host=layer["LayerType"] == "DeviceToShapeHost" or layer["Name"].startswith("copy_d2h"),
            only_copies=layer["LayerType"] in _COPYING_LAYERS or bool(_COPYING_NAME.match(layer["Name"])),
        )
        for layer in layers
        if not _runs_on_host(layer)
    ]


def _runs_on_host(layer: Layer) -> bool:
    """A loop's counter and condition are steps too: they have no tactic, and work on single numbers."""
    if layer["LayerType"] in _HOST_STEPS:
        return True
    shapes = [tensor.get("Dimensions") for side in ("Inputs", "Outputs") for tensor in layer.get(side, ())]
    return layer.get("TacticName") == "" and layer["LayerType"] not in _MOVES and all(s == [1] for s in shapes)


def _bytes(tensors: Iterable[Layer]) -> int | None:
    total = 0
    for tensor in tensors:
        shape, strides = tensor.get("Dimensions", [-1]), tensor.get("Strides") or ()
        dtype = _TYPE.search(tensor.get("Datatype") or tensor.get("Format/Datatype", ""))
        broadcast = {axis for axis, stride in enumerate(strides) if stride == 0}
        sizes = [size for axis, size in enumerate(shape) if axis not in broadcast]
        if not dtype or -1 in sizes:
            return None
        total += math.prod(sizes) * (int(dtype[1]) if dtype[1] else _BITS[dtype[2].lower()]) // 8
    return total
