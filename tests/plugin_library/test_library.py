"""Caching and choosing libraries, with a shell script in place of CMake."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from tests.plugin_library.hosts import put_tools, put_version
from trt_pipeline.cli.plugins import app
from trt_pipeline.engine import backends
from trt_pipeline.errors import HostError
from trt_pipeline.plugin_library import ensure_library, library
from trt_pipeline.plugin_library.toolchain import LIBRARY_NAME, source_folder

RTX = ("1.7.1.116", "rtx")


@pytest.fixture
def builds(bare_host):
    """How many builds have run, on a host with all that they need."""
    put_version(bare_host / "usr/include", 11, 1)
    journal = put_tools(bare_host)
    return lambda: journal.read_text().count("\n")


def test_a_cached_library_needs_neither_compiler_nor_headers(bare_host, builds, empty_cache, monkeypatch):
    monkeypatch.setenv("CUDACXX", str(bare_host / "bin/nvcc"))
    built = ensure_library(*RTX)
    monkeypatch.delenv("CUDACXX")
    assert built.is_relative_to(empty_cache)
    shutil.rmtree(bare_host)
    assert ensure_library(*RTX) == ensure_library("11.4.0.1", "tensorrt") == built
    with pytest.raises(HostError, match=r"the headers of TensorRT 10\.x"):
        ensure_library("10.16.0.72", "tensorrt")


def test_a_change_of_sources_or_architectures_builds_again(builds, monkeypatch, tmp_path):
    sources = shutil.copytree(source_folder(), tmp_path / "sources")
    first = ensure_library(*RTX)
    monkeypatch.setattr(library, "source_folder", lambda: sources)
    assert ensure_library(*RTX) == first
    for file in ("common/ptx.cuh", "nms/launch.h", "nms/nms.cu", "nms/operator.cpp", "CMakeLists.txt"):
        (sources / file).write_text("changed")
        ensure_library(*RTX)
    monkeypatch.setenv("CUDAARCHS", "103")
    ensure_library(*RTX)
    assert builds() == 7


def test_a_damaged_library_is_built_again(builds):
    ensure_library(*RTX).write_text("bui")
    assert ensure_library(*RTX).read_text() == "built\n"


def test_builds_at_the_same_time_compile_once(bare_host, builds):
    put_tools(bare_host, f'/bin/sleep 0.2; echo built > "$2/{LIBRARY_NAME}"')
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: ensure_library(*RTX), range(3)))) == 1
    assert builds() == 1


def test_a_failed_build_quotes_the_compiler_and_keeps_the_earlier_library(bare_host, builds):
    earlier = ensure_library(*RTX)
    put_tools(bare_host, "echo noise; echo 'nvcc fatal : Unsupported gpu architecture'; echo more noise; exit 2")
    with pytest.raises(HostError, match=r"failed to compile.*:\n  nvcc fatal : Unsupported gpu.*\n.*build\.log"):
        library.build_library(None, force=True)
    assert "--build" in earlier.with_name("build.log").read_text()
    assert ensure_library(*RTX).read_text() == "built\n"


def test_an_interrupt_stops_the_compiler_and_leaves_no_library(bare_host, builds, empty_cache):
    pid = bare_host / "pid"
    put_tools(bare_host, f"echo $$ > '{pid}'; /bin/sleep 0.2; kill -USR1 $PPID; exec /bin/sleep 60")
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ensure_library(*RTX)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)
    assert {path.name for path in empty_cache.glob("plugins/*/*/*")} <= {"build.log", "lock"}


def test_a_cache_that_cannot_be_written_is_named(builds, empty_cache):
    empty_cache.touch()
    with pytest.raises(HostError, match=r"cannot build the plugin library in .* set TRT_PIPELINE_CACHE"):
        ensure_library(*RTX)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read: No such file"),
        (b"\x7fELF", "is not trt-pipeline's plugin library"),
        (b"trt-pipeline plugins built with tensorrt 10.16\0", "headers of TensorRT 10.16, and TensorRT-RTX 1.7 needs"),
    ],
)
def test_an_unfit_prebuilt_library_is_refused_rather_than_replaced(builds, monkeypatch, tmp_path, content, problem):
    if content:
        (tmp_path / "lib.so").write_bytes(content)
    monkeypatch.setenv("TRT_PIPELINE_PLUGIN_LIBRARY", str(tmp_path / "lib.so"))
    with pytest.raises(HostError, match=problem):
        ensure_library(*RTX)
    assert builds() == 0


def test_a_prebuilt_library_needs_no_tools(bare_host, monkeypatch):
    (bare_host / "lib.so").write_bytes(b"\x7fELF trt-pipeline plugins built with tensorrt 11.1\0")
    monkeypatch.setenv("TRT_PIPELINE_PLUGIN_LIBRARY", str(bare_host / "lib.so"))
    assert ensure_library(*RTX) == bare_host / "lib.so"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout.strip()


@pytest.fixture
def no_tensorrt(monkeypatch):
    monkeypatch.setattr(backends, "find_backend", lambda name: None)


def test_the_command_builds_what_run_then_finds(builds, no_tensorrt):
    assert command() == command() == str(ensure_library(*RTX))
    assert builds() == 1
    command("--force")
    assert builds() == 2


@pytest.mark.parametrize(("target", "file"), [("a/b.so", "a/b.so"), ("a/lib", f"a/lib/{LIBRARY_NAME}")])
def test_the_command_copies_the_library(builds, no_tensorrt, tmp_path, target, file):
    assert command("-o", tmp_path / target) == str(tmp_path / file)
    assert (tmp_path / file).read_text() == "built\n"


def test_the_command_refuses_a_backend_that_is_not_installed(builds, no_tensorrt):
    with pytest.raises(HostError, match=r'"tensorrt" is not installed.*pip install tensorrt'):
        command("--backend", "tensorrt")
