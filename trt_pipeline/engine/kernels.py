"""Reading what the builder made out of its log and the engine inspector's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from trt_pipeline.records.engine import Kernel

_LAYER = re.compile(r"^Name: (.*?), LayerType: (.*?), .*Metadata: (.*)$", re.MULTILINE)
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x00-\x1f ]*(?:\[ONNX Layer: |$))")
_FUSED_ATTENTION = re.compile(r"_gemm_mha|_fmha|_mha_v\d", re.IGNORECASE)
#: Steps that launch nothing on the GPU.
_HOST_STEPS = {"shape_call", "signal", "wait", "jmp", "cjmp", "NoOp", "Constant"}


def kernels_from_log(messages: Iterable[str]) -> list[Kernel]:
    """Every profile's kernels, from the one message that starts with `Layers:`."""
    listing = next((message for message in messages if message.startswith("Layers:")), "")
    return _kernels(_LAYER.findall(listing))


def kernels_from_inspector(text: str) -> list[Kernel]:
    layers = json.loads(text)["Layers"]
    return _kernels((layer["Name"], layer["LayerType"], layer.get("Metadata", "")) for layer in layers)


def count_fused_attentions(kernels: Iterable[Kernel]) -> int:
    """Each profile has its own kernels, so those that compute the same nodes count once."""
    return len({frozenset(kernel.nodes or [kernel.name]) for kernel in kernels if _FUSED_ATTENTION.search(kernel.name)})


def logged_bytes(messages: Iterable[str], what: str) -> int | None:
    """The largest figure in lines such as `Total Activation Memory: 8796672 bytes`, one for each profile."""
    matches = (re.match(rf"Total {what} Memory: (\d+)", message) for message in messages)
    return max((int(match[1]) for match in matches if match), default=None)


def _kernels(layers: Iterable[tuple[str, str, str]]) -> list[Kernel]:
    return [
        Kernel(name=name, kind=kind, nodes=_ONNX_NODE.findall(metadata))
        for name, kind, metadata in layers
        if kind not in _HOST_STEPS
    ]
