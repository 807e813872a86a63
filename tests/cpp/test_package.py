"""The CMake package, and the engine component with NVIDIA's real headers and library."""

import shutil
import subprocess

import pytest

from tests.bundle.editing import variant
from tests.cpp.programs import LIBRARY, cmake, real_tensorrt
from trt_pipeline import __version__, host
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.plugin_library.headers import available_headers

pytestmark = pytest.mark.slow


@pytest.fixture
def real(programs):
    if not (real_tensorrt() and (programs.folder / "real_self_test").exists()):
        pytest.skip("needs the CUDA toolkit, and headers for TensorRT-RTX under TENSORRT_ROOT or on the system")
    return lambda bundle, expect: programs.run("real_self_test", bundle, expect=expect, LSAN_OPTIONS="detect_leaks=0")


def test_the_library_has_the_projects_version():
    assert f"project(trt_pipeline VERSION {__version__} " in (LIBRARY / "CMakeLists.txt").read_text()


def test_the_real_library_reports_all_four_parts_of_its_version(real, bundle, tmp_path):
    error = real(variant(bundle, tmp_path / "b", backend="rtx", tensorrt_version="1.0.0.1"), 3).stderr
    assert f"built by TensorRT-RTX 1.0.0.1, and this host has {find_backend('rtx')}." in error


def test_without_a_gpu_the_real_example_says_so(real, bundle):
    if host.find_gpu():
        pytest.skip("this host has a GPU")
    assert real(bundle, 3).stderr.startswith("error: this host has no usable GPU")


@pytest.mark.gpu
def test_the_real_example_passes_on_a_gpu(real, demo):
    if not host.find_gpu() or open_bundle(demo).engine.backend != "rtx":
        pytest.skip("needs a GPU, and TensorRT-RTX as the builder")
    assert "matches the reference" in real(demo, 0).stdout


@pytest.mark.parametrize(("backend", "launcher"), [("tensorrt", "launcher_classic"), ("rtx", "launcher_rtx")])
def test_the_engine_compiles_with_nvidias_headers(tmp_path, backend, launcher):
    headers, nvcc = [each for each in available_headers() if each.release.backend == backend], shutil.which("nvcc")
    if not (headers and nvcc):
        pytest.skip(f"needs nvcc, and the headers of {backend} under TENSORRT_ROOT or on the system")
    sources = [LIBRARY / f"src/{name}.cpp" for name in ("engine", "context", "executor", launcher)]
    flags = ["-std=c++17", f"-DTRT_PIPELINE_RTX={backend == 'rtx':d}", "-Xcompiler=-fsyntax-only,-Wall,-Wextra,-Werror"]
    for source in sources:
        command = [nvcc, "-c", *flags, "-I", LIBRARY / "include", "-isystem", headers[0].folder, source]
        subprocess.run(command, check=True, cwd=tmp_path)


def test_a_host_without_tensorrt_is_told_what_is_missing(tmp_path):
    configure = ["-S", LIBRARY, "-B", tmp_path, f"-DTENSORRT_INCLUDE_DIR={tmp_path}"]
    assert "cannot be built without" in cmake(*configure).stdout
    required = cmake(*configure, "-DTRT_PIPELINE_ENGINE=ON", check=False)
    assert required.returncode and "TENSORRT_ROOT" in required.stderr
