"""Running the builder's process, and turning however it ends into a result or one clear error."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trt_pipeline.crashes import explain_crash, was_killed
from trt_pipeline.engine import targets, worker
from trt_pipeline.errors import HostError, InputError

#: Called with the builder's current phase, its finished steps and their total.
OnProgress = Callable[[str, int, int], None]
_NOT_ON_TURING = re.compile(r"Cannot compile operation '(.*)' for Turing \(SM75\): (.*?)\. In ")


@dataclass
class Transcript:
    """All that the child said."""

    messages: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: What was printed outside the protocol: tracebacks, and a native library's last words.
    stray: list[str] = field(default_factory=list)
    #: The operator of each node that the parser read, by the node's name.
    operators: dict[str, str] = field(default_factory=dict)
    activity: str = "starting"
    ending: dict[str, Any] = field(default_factory=dict)
    #: What it said after the plan was built, while it counted each profile's kernels.
    counts: list[Transcript] = field(default_factory=list)


def run_worker(request: dict[str, Any], scratch: Path, log: Path, on_progress: OnProgress | None) -> Transcript:
    """Returns once a plan is built. The child is killed if the caller is interrupted."""
    # Through runpy, because running the file would put its folder, with our module names, first on the path.
    command = [
        sys.executable,
        "-c",
        "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv[1], None, '__main__')",
    ]
    transcript = Transcript()
    with (
        log.open("w", encoding="utf-8") as log_file,
        subprocess.Popen(
            [*command, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_environment(request["backend"], scratch),
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps(request)}\n".encode())
            with open(child.stdout.fileno(), encoding="utf-8", errors="replace", closefd=False) as lines:
                for line in lines:
                    log_file.write(_follow(line, transcript, on_progress))
            child.wait()
        finally:
            child.kill()
    if transcript.ending.get("event") != "built":
        raise _failure(transcript, child.returncode)
    return transcript


def _follow(line: str, transcript: Transcript, on_progress: OnProgress | None) -> str:
    """Take note of one line, and return what belongs in the log."""
    stray, mark, payload = line.partition(worker.MARK)
    event: dict[str, Any]
    try:
        event = json.loads(payload) if mark else {"event": "stray"}
    except json.JSONDecodeError:  # cut short by a crash
        event, stray = {"event": "stray"}, line
    if event["event"] == "counting":
        transcript.counts.append(Transcript())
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
        case "built" | "counted" | "refused":
            transcript.ending = event
    return stray


def _failure(transcript: Transcript, status: int) -> HostError | InputError:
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
    if refusal := transcript.ending.get("message"):
        explained = "cannot parse" in refusal and not refusal.endswith(": ")
        message = refusal if explained else f"{refusal.strip()} {cause}".strip()
        lacking = transcript.ending["host"] or "out of memory" in cause.lower()
        return HostError(message) if lacking else InputError(message)
    last_output = " ".join([cause, *transcript.stray[-2:]])
    message = explain_crash("the TensorRT builder", status, doing=transcript.activity, last_output=last_output)
    return HostError(message) if was_killed(status) or transcript.activity == "starting" else InputError(message)


def _environment(backend: str, scratch: Path) -> dict[str, str]:
    """RTX's parser opens `libtensorrt_rtx.so` for any plugin node, and aborts, as the wheel only has `.so.1`."""
    environment = dict(os.environ)
    spec = find_spec("tensorrt_rtx_libs") if backend == "rtx" else None
    if spec and spec.origin and (library := next(Path(spec.origin).parent.glob("libtensorrt_rtx.so.*"), None)):
        (scratch / "libtensorrt_rtx.so").symlink_to(library)
        search_path = [str(scratch), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))
    return environment
