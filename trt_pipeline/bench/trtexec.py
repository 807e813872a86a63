"""NVIDIA's trtexec on the same plan, shapes and inputs, as a check on our own throughput."""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import HostError
from trt_pipeline.gpu.feeds import conform
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.bench import BenchCase, TrtexecResult
from trt_pipeline.records.engine import BackendName
from trt_pipeline.shapes import Tensors

#: Our throughput should be at least this share of trtexec's.
_TARGET = 0.98
_PROGRAMS: dict[BackendName, str] = {"tensorrt": "trtexec", "rtx": "tensorrt_rtx"}
#: Where JetPack, NVIDIA's Debian packages and NGC's images put it, which is not always on PATH.
_FOLDERS = ("/usr/src/tensorrt/bin", "/opt/tensorrt/bin")
_TIMEOUT_SECONDS = 900


def find_trtexec(backend: BackendName) -> str:
    name = _PROGRAMS[backend]
    program = shutil.which(name) or shutil.which(name, path=os.pathsep.join(_FOLDERS))
    if program is None:
        raise HostError(
            f'"{name}" is not on PATH. It comes with NVIDIA\'s own packages and images, and not from pip. '
            "Install it, or leave the comparison with trtexec out.",
            key=("bench", "trtexec"),
        )
    return str(Path(program).absolute())


def compare(
    program: str, bundle: Bundle, case: BenchCase, feeds: Tensors, options: BenchOptions
) -> tuple[BenchCase, list[str]]:
    """`case` with trtexec's result, and any warning. Our own figures stay good if trtexec fails."""
    try:
        result = _run(program, bundle, case, feeds, options.warm_up_seconds)
    except HostError as error:
        return case, [str(error)]
    missed = f"{case.name} reached {result.ratio} of trtexec's throughput, under {_TARGET}."
    return case.model_copy(update={"trtexec": result}), [missed] if result.ratio < _TARGET else []


def _run(program: str, bundle: Bundle, case: BenchCase, feeds: Tensors, warm_up_seconds: float) -> TrtexecResult:
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        files = {}
        for index, (name, values) in enumerate(conform(feeds, bundle.engine.inputs).items()):
            if values.size:
                files[name] = f"input{index}.bin"
                Path(scratch, files[name]).write_bytes(values.tobytes())
        dynamic = [spec.name for spec in bundle.engine.inputs if -1 in spec.shape]
        arguments = [
            f"--loadEngine={bundle.plan.absolute()}",
            f"--useProfile={case.profile}",
            f"--warmUp={1000 * warm_up_seconds:.0f}",
            *_by_name("--shapes", {name: "x".join(map(str, case.shapes[name])) for name in dynamic}),
            *_by_name("--loadInputs", files),
            *_matching_flags(_call([program, "--help"], scratch).stdout, case.cuda_graph),
            *_plugin_flags(bundle),
        ]
        done = _call([program, *arguments], scratch)
    queries = re.search(r"Throughput: (\d[\d.e+]*) qps", done.stdout)
    if done.returncode or not queries:
        lines = done.stdout.strip().splitlines()
        reason = next((line for line in lines if "[E]" in line), lines[-1] if lines else "it printed nothing")
        raise HostError(f"{Path(program).name} failed on {case.name}: {reason}")
    throughput = float(queries[1]) * case.batch  # a query is one batch
    relative = [argument.replace(f"{bundle.path.absolute()}{os.sep}", "") for argument in arguments]
    return TrtexecResult(
        command=shlex.join([Path(program).name, *relative]),
        throughput=throughput,
        ratio=round(case.timings["compute"].throughput.value / throughput, 4),
    )


def _by_name(flag: str, values: dict[str, str]) -> list[str]:
    """The quotes are trtexec's own, for names with colons."""
    return [f"{flag}=" + ",".join(f"'{name}':{value}" for name, value in values.items())] if values else []


def _matching_flags(usage: str, cuda_graph: bool) -> list[str]:
    """Our own settings, in the words of this program's `--help`. Version 11 changed the defaults."""
    flags = [] if "--includeDataTransfers" in usage else ["--noDataTransfers"]
    flags += [] if "--noSpinWait" in usage else ["--useSpinWait"]
    if "--rtxCudaGraphStrategy" in usage:
        flags.append(f"--rtxCudaGraphStrategy={'wholeGraph' if cuda_graph else 'disable'}")
    elif cuda_graph != ("--noCudaGraph" in usage):
        flags.append("--useCudaGraph" if cuda_graph else "--noCudaGraph")
    # The first gives the context its memory as we do, without which a plan built with REQUIRE_USER_ALLOCATION fails.
    optional = {"--allocationStrategy": "profile", "--specializeStrategyDS": "eager"}
    return flags + [f"{flag}={value}" for flag, value in optional.items() if flag in usage]


def _plugin_flags(bundle: Bundle) -> list[str]:
    if any(library.embedded for library in bundle.engine.plugins):
        return ["--versionCompatible"]  # the only flag that lets a plan bring host code
    paths = [str(bundle.file(library.path).absolute()) for library in bundle.engine.plugins]
    return [f"--{'dynamic' if _has_creators(path) else 'static'}Plugins={path}" for path in paths]


def _has_creators(path: str) -> bool:
    return any(hasattr(ctypes.CDLL(path), entry) for entry in ("getCreators", "getPluginCreators"))


def _call(command: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(f"{command[0]} did not run: {error}") from error
