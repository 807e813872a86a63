"""Getting a library that is safe to load: a prebuilt one, a cached one, or a new one."""

from __future__ import annotations

import logging
import os
import platform
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from trt_pipeline.errors import HostError
from trt_pipeline.outputs import record_written, require_replaceable
from trt_pipeline.plugin_library.headers import Release, serves, wanted_headers
from trt_pipeline.plugin_library.toolchain import LIBRARY_NAME, compile_library, find_toolchain, source_folder
from trt_pipeline.storage import cache_entry, replacing, sha256_file, write_text

PREBUILT_VARIABLE = "TRT_PIPELINE_PLUGIN_LIBRARY"

#: CMake reads these, and they change what it builds.
_BUILD_VARIABLES = ("CUDAARCHS", "CUDAFLAGS", "CXXFLAGS", "LDFLAGS")
#: plugins/common/plugin.cpp writes this into the library.
_STAMP = re.compile(rb"trt-pipeline plugins built with (rtx|tensorrt) (\d+\.\d+)\0")

_log = logging.getLogger(__name__)


def ensure_library(tensorrt_version: str, backend: str) -> Path:
    """A library for this TensorRT: the one that the environment names, a cached one, or one built now."""
    runtime = Release.parse(backend, tensorrt_version)
    if prebuilt := os.environ.get(PREBUILT_VARIABLE):
        return _checked_prebuilt(Path(prebuilt).expanduser().absolute(), runtime)
    return build_library(runtime)


def build_library(runtime: Release | None, *, force: bool = False) -> Path:
    """The cached library for `runtime`, built if need be. With no runtime, the headers found decide."""
    entry = cache_entry("plugins", "library", _fingerprint())
    if runtime and not force and (cached := _find_cached(entry, runtime)):
        return cached
    toolchain = find_toolchain(runtime)
    release = toolchain.headers.release
    library = entry / f"{release.backend}-{release.major}.{release.minor}" / LIBRARY_NAME
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_name("lock")):
            # Another process may have built it while this one waited.
            if force or not _is_intact(library):
                _log.info("Building the plugin library with the headers of %s. This happens once.", release)
                with tempfile.TemporaryDirectory(dir=library.parent, prefix="build-") as folder:
                    built = compile_library(toolchain, Path(folder), library.with_name("build.log"))
                    shutil.move(built, library)
                write_text(_digest_file(library), sha256_file(library))
    except OSError as error:
        raise HostError(
            f"cannot build the plugin library in {library.parent}: {error.strerror}. "
            "Make room there, or set TRT_PIPELINE_CACHE to a folder that can be written."
        ) from error
    return library


def copy_library(library: Path, target: Path) -> Path:
    """`target` is a folder unless it is named like a library. A process that has the old file loaded keeps it."""
    if target.is_dir() or ".so" not in target.suffixes:
        target = target / library.name
    if not (target.is_file() and sha256_file(target) == sha256_file(library)):
        require_replaceable([target])
    try:
        with replacing(target) as scratch:
            shutil.copy(library, scratch)
    except OSError as error:
        raise HostError(f"cannot write {target}: {error.strerror}. The library is in {library}.") from error
    record_written([target])
    return target


def _checked_prebuilt(library: Path, runtime: Release) -> Path:
    start = f"{PREBUILT_VARIABLE} names {library}, which"
    remedy = f"Unset it, or make that file with: trt-pipeline plugins build -o {shlex.quote(str(library))}"
    try:
        stamp = _STAMP.search(library.read_bytes())
    except OSError as error:
        raise HostError(f"{start} cannot be read: {error.strerror}. {remedy}") from error
    if not stamp:
        raise HostError(
            f"{start} is not trt-pipeline's plugin library. "
            "Unset it, and list libraries of your own under build.plugins in the recipe."
        )
    headers = Release.parse(stamp[1].decode(), stamp[2].decode())
    if not serves(headers, runtime):
        raise HostError(
            f"{start} was built with the headers of {headers}, and {runtime} needs {wanted_headers(runtime)}. {remedy}"
        )
    return library


def _find_cached(entry: Path, runtime: Release) -> Path | None:
    """Needs neither compiler nor headers. The latest build wins, so that a forced one takes effect."""
    fitting = [
        library
        for library in entry.glob(f"*-*.*/{LIBRARY_NAME}")
        if serves(Release.parse(*library.parent.name.split("-")), runtime) and _is_intact(library)
    ]
    return max(fitting, key=lambda library: library.stat().st_mtime_ns, default=None)


def _digest_file(library: Path) -> Path:
    return library.with_name("sha256")


def _is_intact(library: Path) -> bool:
    try:
        return _digest_file(library).read_bytes() == sha256_file(library).encode()
    except OSError:
        return False


def _fingerprint() -> str:
    """Of everything but the compilers and headers. The machine is in it because hosts can share a cache."""
    sources = source_folder()
    files = sorted(path for path in sources.glob("*/*") if path.suffix in (".cpp", ".cu", ".cuh", ".h"))
    parts = [
        platform.machine(),
        *platform.libc_ver(),
        *(os.environ.get(name, "") for name in _BUILD_VARIABLES),
        *(f"{path.relative_to(sources)} {sha256_file(path)}" for path in [sources / "CMakeLists.txt", *files]),
    ]
    return "\0".join(parts)
