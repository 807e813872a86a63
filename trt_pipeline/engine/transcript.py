"""What the builder's process says, as a result or as one clear error."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trt_pipeline.child import Exit, run_program
from trt_pipeline.engine import targets, worker
from trt_pipeline.errors import HostError, InputError

#: Called with the builder's current phase, its finished steps and their total.
OnProgress = Callable[[str, int, int], None]
_OF_THE_GRAPH = ("TensorRT cannot parse", "TensorRT could not build the graph", "TensorRT's parser refused")
_NOT_ON_TURING = re.compile(r"Cannot compile operation '(.*)' for Turing \(SM75\): (.*?)\. In ")


class BuildFailed(InputError):
    """The parser or the builder refused the graph, or crashed on it."""


@dataclass
class BuildTranscript:
    """All that the child said."""

    messages: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: What was printed outside the protocol: tracebacks, and a native library's last words.
    stray: list[str] = field(default_factory=list)
    #: The operator of each node that the parser read, by the node's name.
    operators: dict[str, str] = field(default_factory=dict)
    activity: str = "starting"
    #: Its answer, or what it counted.
    ending: dict[str, Any] = field(default_factory=dict)
    #: What it said after the plan was built, while it counted each profile's kernels.
    counts: list[BuildTranscript] = field(default_factory=list)


def run_worker(request: dict[str, Any], scratch: Path, log: Path, on_progress: OnProgress | None) -> BuildTranscript:
    """Returns once a plan is built."""
    transcript = BuildTranscript()
    with log.open("w", encoding="utf-8") as log_file:
        ended = run_program(
            Path(worker.__file__),
            request,
            scratch,
            lambda line: log_file.write(_follow(line, transcript, on_progress)),
            environment=_environment(request["backend"], scratch),
        )
    transcript.ending = ended.result or {}
    if not transcript.ending or "error" in transcript.ending:
        raise _failure(transcript, ended)
    return transcript


def _follow(line: str, transcript: BuildTranscript, on_progress: OnProgress | None) -> str:
    """Take note of one line, and return what belongs in the log."""
    stray, mark, payload = line.partition(worker.MARK)
    event: dict[str, Any]
    try:
        event = json.loads(payload) if mark else {"event": "stray"}
    except json.JSONDecodeError:  # cut short by a crash
        event, stray = {"event": "stray"}, line
    if event["event"] == "counting":
        transcript.counts.append(BuildTranscript())
    transcript = transcript.counts[-1] if transcript.counts else transcript
    if stray.strip():
        transcript.stray.append(stray.strip())
    match event["event"]:
        case "log":
            transcript.messages.append(event["message"])
            if event["severity"].endswith("ERROR"):
                transcript.errors.append(" ".join(event["message"].split()))
            return f"{stray}[{event['severity']}] {event['message']}\n"
        case "node":
            transcript.operators[event["name"]] = event["op"]
            transcript.activity = f'parsing node "{event["name"]}" ({event["op"]})'
        case "parsed":
            transcript.activity = "optimising the graph"
        case "progress" if on_progress:
            on_progress(event["phase"], event["done"], event["total"])
        case "counting":
            return f"{stray}[INFO] The plan is built. What follows only counts its work at the optimal shapes.\n"
        case "counted":
            transcript.ending = event
    return stray


def _failure(transcript: BuildTranscript, ended: Exit) -> HostError | InputError:
    cause = " ".join([error[:600] for error in transcript.errors if "cudaError 35" not in error][:1])
    if missing := targets.missing_types(transcript.errors):
        return InputError(
            f"the graph uses {', '.join(dict.fromkeys(missing.values()))}, which {', '.join(missing)} cannot run. "
            "Choose another precision, or set build.gpus to newer GPUs.",
            key=("build", "gpus"),
        )
    if turing := _NOT_ON_TURING.search(cause):
        return InputError(
            f'TensorRT-RTX cannot build node "{turing[1]}" for sm_75: {turing[2]}. Let that node be FP16, use classic '
            "TensorRT, or set build.gpus to newer GPUs.",
            key=("build", "gpus"),
        )
    if refusal := transcript.ending.get("error"):
        explained = "cannot parse" in refusal and not refusal.endswith(": ")
        message = refusal if explained else f"{refusal.strip()} {cause}".strip()
        lacking = transcript.ending["host"] or "out of memory" in cause.lower()
        blame = BuildFailed if refusal.startswith(_OF_THE_GRAPH) else InputError
        return HostError(message) if lacking else blame(message)
    last_line = " ".join([cause, *transcript.stray[-2:]])
    message = replace(ended, last_line=last_line).explain("the TensorRT builder", transcript.activity)
    return HostError(message) if ended.killed or transcript.activity == "starting" else BuildFailed(message)


def _environment(backend: str, scratch: Path) -> dict[str, str]:
    """RTX's parser opens `libtensorrt_rtx.so` for any plugin node, and aborts, as the wheel only has `.so.1`."""
    spec = find_spec("tensorrt_rtx_libs") if backend == "rtx" else None
    if spec and spec.origin and (library := next(Path(spec.origin).parent.glob("libtensorrt_rtx.so.*"), None)):
        (scratch / "libtensorrt_rtx.so").symlink_to(library)
        return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(scratch), os.environ.get("LD_LIBRARY_PATH")]))}
    return {}
