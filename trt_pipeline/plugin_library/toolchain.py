"""The programs that compile the plugins, and running them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.child import supervise
from trt_pipeline.errors import HostError
from trt_pipeline.plugin_library.headers import Headers, Release, find_headers

LIBRARY_NAME = "libtrt_pipeline_plugins.so"
DEFAULT_CUDA_HOME = Path("/usr/local/cuda")

_OLDEST_NVCC = (12, 0)
_OLDEST_CMAKE = (3, 20)


@dataclass(frozen=True)
class Toolchain:
    nvcc: Path
    cmake: Path
    headers: Headers


def source_folder() -> Path:
    """The CMake project: inside an installed wheel, or beside the package in a checkout."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "_plugins", package.parent / "plugins"):
        if (folder / "CMakeLists.txt").is_file():
            return folder
    raise HostError(f"the plugins' sources are missing from {package}. Reinstall trt-pipeline.")


def find_nvcc() -> Path:
    if chosen := os.environ.get("CUDACXX"):
        candidates, where = [chosen], f"CUDACXX is {chosen}, which is not a program"
    else:
        homes = [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
        candidates = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", f"{DEFAULT_CUDA_HOME}/bin/nvcc"]
        where = f"it is not under CUDA_HOME, on PATH or in {DEFAULT_CUDA_HOME}"
    remedy = "Install the CUDA toolkit, or set CUDACXX to its nvcc."
    return _find_program("nvcc", _OLDEST_NVCC, candidates, where, remedy)


def find_cmake() -> Path:
    # pip puts cmake beside the interpreter, which is on PATH only in an activated environment.
    candidates = [str(Path(sys.executable).with_name("cmake")), "cmake"]
    return _find_program("CMake", _OLDEST_CMAKE, candidates, "it is not on PATH", 'Run "pip install cmake".')


def find_toolchain(runtime: Release | None) -> Toolchain:
    """Raises one error that lists everything that is missing."""
    if sys.platform != "linux":
        raise HostError("the plugin library builds only on Linux. On Windows, use WSL.")
    finders: list[Callable[[], object]] = [find_nvcc, find_cmake, _find_host_tools, lambda: find_headers(runtime)]
    missing = []
    for find in finders:
        try:
            find()
        except HostError as error:
            missing.append(f"  - {error}")
    if missing:
        raise HostError("\n".join(["the plugin library cannot be built without:", *missing]))
    return Toolchain(find_nvcc(), find_cmake(), find_headers(runtime))


def compile_library(toolchain: Toolchain, folder: Path, log: Path) -> Path:
    """Build in `folder`, with the commands and their output in `log`."""
    configure = [
        *(toolchain.cmake, "-S", source_folder(), "-B", folder),
        *("-G", "Unix Makefiles" if shutil.which("make") else "Ninja"),
        f"-DCMAKE_CUDA_COMPILER={toolchain.nvcc}",
        f"-DTENSORRT_INCLUDE_DIR={toolchain.headers.folder}",
    ]
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
    log.write_bytes(b"")
    for command in (configure, [toolchain.cmake, "--build", folder, "--parallel", jobs]):
        if _run([str(part) for part in command], log):
            raise HostError(
                f"the plugin library failed to compile with {toolchain.nvcc} and the headers in "
                f"{toolchain.headers.folder}:\n{_excerpt(log)}\nThe commands and all their output are in {log}."
            )
    return folder / LIBRARY_NAME


def _find_host_tools() -> None:
    lacking = []
    if not (os.environ.get("CXX") or shutil.which("c++") or shutil.which("g++")):
        lacking.append("g++")
    if not (shutil.which("make") or shutil.which("ninja")):
        lacking.append("make")
    if lacking:
        raise HostError(f'{" and ".join(lacking)}: not on PATH. On Debian, run "apt install build-essential".')


def _find_program(name: str, oldest: tuple[int, int], candidates: Iterable[str], not_found: str, remedy: str) -> Path:
    refused = []
    for path in dict.fromkeys(filter(None, map(shutil.which, candidates))):
        version = _version_of(path)
        if version and version >= oldest:
            return Path(path).absolute()
        refused.append(f"{path} is {version[0]}.{version[1]}" if version else f"{path} gives no version")
    raise HostError(f"{name} {oldest[0]}.{oldest[1]} or later: {'; '.join(refused) or not_found}. {remedy}")


def _version_of(program: str) -> tuple[int, int] | None:
    try:
        output = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
    except OSError:
        return None
    match = re.search(rb"(?:release|version) (\d+)\.(\d+)", output)
    return (int(match[1]), int(match[2])) if match else None


def _run(command: list[str], log: Path) -> int | None:
    with log.open("a", encoding="utf-8") as output:
        print("$", shlex.join(command), file=output, flush=True)
        return supervise(command, output)


def _excerpt(log: Path, count: int = 6) -> str:
    """The first lines that report a fault, or failing that the last ones."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    faults = [line for line in lines if re.search(r"\b(error|fatal)\b", line, re.IGNORECASE)]
    return "\n".join(f"  {line.strip()[:300]}" for line in faults[:count] or lines[-count:])
