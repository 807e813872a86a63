"""The GPU architectures that TensorRT-RTX is asked to build for, and those that its plan then runs on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from trt_pipeline import host
from trt_pipeline.errors import HostError, InputError, quoted
from trt_pipeline.records.engine import Backend

#: What a plan is for when nothing is asked.
RTX_DEFAULT_ARCHITECTURES = ("sm_80", "sm_86", "sm_89", "sm_120", "sm_121")
#: Those that `ComputeCapability` has a name for. Any other can only be built for as `CURRENT`, alone.
RTX_ARCHITECTURES = ("sm_75", *RTX_DEFAULT_ARCHITECTURES)
_OLDEST = 75
#: The builder's words, both when it drops default targets and when it refuses ones that were asked for.
_LACKS_TYPE = re.compile(r"target\(s\):? (sm\d+(?:, sm\d+)*), because the model contains HW-specific datatypes: (\w+)")


def rtx_targets(backend: Backend, wanted: Sequence[str]) -> list[str]:
    """`wanted`, or else the default ones and this host's GPU."""
    gpu = host.find_gpu()
    targets = list(wanted or RTX_DEFAULT_ARCHITECTURES)
    if gpu and not wanted and gpu.architecture not in targets:
        targets = [gpu.architecture, *(targets if gpu.architecture in RTX_ARCHITECTURES else ())]
    if gpu and targets == [gpu.architecture] and int(gpu.architecture[3:]) < _OLDEST:
        raise HostError(
            f"{backend} needs sm_{_OLDEST} or later, and this host's {gpu.name} is {gpu.architecture}. "
            "Use classic TensorRT, or set build.gpus to build for other hosts.",
            key=("build", "backend"),
        )
    unnamed = [name for name in targets if name not in RTX_ARCHITECTURES]
    if unnamed and targets != [gpu and gpu.architecture]:
        raise InputError(
            f"{backend} cannot build for {quoted(unnamed)} here, only for {quoted(RTX_ARCHITECTURES)}, or for this "
            "host's GPU alone. Build on that GPU.",
            key=("build", "gpus"),
        )
    return targets


def compute_capabilities(targets: Sequence[str], *, chosen: bool) -> list[str]:
    """Names in `ComputeCapability`. Given none, the builder takes the default targets that have the graph's types."""
    if not chosen and tuple(targets) == RTX_DEFAULT_ARCHITECTURES:
        return []
    return [f"SM{name[3:]}" if name in RTX_ARCHITECTURES else "CURRENT" for name in targets]


def missing_types(messages: Iterable[str]) -> dict[str, str]:
    """The architectures that cannot run the graph, each with the data type that it lacks."""
    found = (match for message in messages for match in _LACKS_TYPE.finditer(message))
    return {f"sm_{name[2:]}": match[2] for match in found for name in match[1].split(", ")}
