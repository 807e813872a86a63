"""Building the library under sanitizers, installing it, and building the test programs on that install."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

from trt_pipeline.engine.backends import find_backend
from trt_pipeline.plugin_library.headers import Release, available_headers, serves

HERE = Path(__file__).parent
LIBRARY = HERE.parents[1] / "cpp"
FLAGS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -Werror -g1"
#: A sanitizer's default is 1, which would pass for a failed check.
SANITIZERS = {"ASAN_OPTIONS": "exitcode=99:protect_shadow_gap=0", "UBSAN_OPTIONS": "exitcode=99"}


@dataclass(frozen=True)
class Programs:
    folder: Path

    def run(self, program, *arguments, expect=0, text=True, stdin=None, **environment):
        result = subprocess.run(
            [self.folder / program, *map(str, arguments)],
            stdin=stdin,
            capture_output=True,
            check=False,
            env=os.environ | SANITIZERS | {name: str(value) for name, value in environment.items()},
            timeout=120,
            **({"encoding": "utf-8", "errors": "replace"} if text else {}),
        )
        assert result.returncode == expect, result.stderr
        return result

    def probe(self, *arguments, expect=0):
        """What it printed, or with `expect`, its error."""
        result = self.run("probe", *arguments, expect=expect)
        return result.stderr if expect else result.stdout


def cmake(*arguments, check=True):
    result = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def real_tensorrt():
    """CMake's settings for linking to the RTX wheel, where there are headers for it. Otherwise it looks by itself."""
    wheel, backend = find_spec("tensorrt_rtx_libs"), find_backend("rtx")
    for headers in available_headers() if wheel and backend else ():
        if serves(headers.release, Release.parse("rtx", backend.version)):
            library = next(Path(wheel.origin).parent.glob("libtensorrt_rtx.so*"))
            return [f"-DTENSORRT_INCLUDE_DIR={headers.folder}", f"-DTENSORRT_LIBRARY={library}"]
    return []


def build_programs(folder):
    if not shutil.which("cmake"):
        pytest.fail("the C++ tests need a compiler: apt install g++ cmake nlohmann-json3-dev libssl-dev")
    common = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS={FLAGS}"]
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", 2)
    cmake("-S", LIBRARY, "-B", folder / "library", *common, *real_tensorrt())
    cmake("--build", folder / "library", "--parallel", jobs)
    cmake("--install", folder / "library", "--prefix", folder / "installed")
    shutil.rmtree(folder / "moved", ignore_errors=True)
    (folder / "installed").rename(folder / "moved")
    cmake("-S", HERE, "-B", folder / "programs", *common, f"-DCMAKE_PREFIX_PATH={folder / 'moved'}")
    cmake("--build", folder / "programs", "--parallel", jobs)
    return Programs(folder / "programs")
