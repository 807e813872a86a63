"""TensorRT's C++ headers: where they are, and which TensorRT they can serve."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import HostError

ROOT_VARIABLE = "TENSORRT_ROOT"
#: Debian packages and NGC images, RPMs, then where tar files are usually unpacked.
SYSTEM_FOLDERS = (
    "usr/include/*-linux-gnu",
    "usr/include",
    "usr/local/include",
    "usr/local/cuda/include",
    "usr/local/[Tt]ensor[Rr][Tt]*/include",
    "opt/[Tt]ensor[Rr][Tt]*/include",
)
FILESYSTEM_ROOT = Path("/")

_FIRST_WITH_PLUGIN_V3 = 10
#: The classic headers that are known to fit a TensorRT-RTX release. Those of 10.x crash 1.7.
_CLASSIC_MAJOR_FOR_RTX = {(1, 7): 11}


@dataclass(frozen=True, order=True)
class Release:
    """A TensorRT, or its headers, to the precision that matters for a plugin."""

    backend: str
    major: int
    minor: int

    @classmethod
    def parse(cls, backend: str, version: str) -> Release:
        major, minor = version.split(".")[:2]
        return cls(backend, int(major), int(minor))

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.backend == 'rtx' else 'TensorRT'} {self.major}.{self.minor}"


@dataclass(frozen=True)
class Headers:
    folder: Path
    release: Release


def serves(headers: Release, runtime: Release | None) -> bool:
    """Whether a library built with `headers` works in `runtime`, or in some TensorRT if that is None."""
    if runtime is None:
        return headers.backend == "rtx" or headers.major >= _FIRST_WITH_PLUGIN_V3
    if headers.backend == "rtx":
        return headers == runtime
    return headers.major == _classic_major(runtime)


def wanted_headers(runtime: Release | None) -> str:
    """`serves`, in words."""
    if runtime is None:
        return f"the headers of TensorRT {_FIRST_WITH_PLUGIN_V3} or later"
    choices = [str(runtime)] if runtime.backend == "rtx" else []
    if major := _classic_major(runtime):
        choices.append(f"TensorRT {major}.x")
    return f"the headers of {' or '.join(choices)}"


def available_headers() -> list[Headers]:
    """Those under `TENSORRT_ROOT` if it is set, and otherwise those on the system."""
    if root := os.environ.get(ROOT_VARIABLE):
        base = Path(root).expanduser().absolute()
        folders = [base / "include", *sorted(base.glob("include/*-linux-gnu")), base]
    else:
        folders = [folder for pattern in SYSTEM_FOLDERS for folder in sorted(FILESYSTEM_ROOT.glob(pattern))]
    return [Headers(folder, release) for folder in folders if (release := _release_in(folder))]


def find_headers(runtime: Release | None) -> Headers:
    available = available_headers()
    for headers in available:
        if serves(headers.release, runtime):
            return headers
    if available:
        found = "; ".join(f"{headers.folder} has those of {headers.release}" for headers in available)
        found += f", which cannot work with {runtime or 'our plugins'}"
    elif root := os.environ.get(ROOT_VARIABLE):
        found = f"{ROOT_VARIABLE} is {root}, which has no include/NvInferRuntime.h with its NvInferVersion.h"
    else:
        found = "NvInferRuntime.h is not under /usr or /opt, and pip's TensorRT comes without it"
    raise HostError(
        f"{wanted_headers(runtime)}: {found}. Set {ROOT_VARIABLE} to an unpacked TensorRT archive "
        "or to a clone of https://github.com/NVIDIA/TensorRT at that release."
    )


def _classic_major(runtime: Release) -> int | None:
    if runtime.backend == "rtx":
        return _CLASSIC_MAJOR_FOR_RTX.get((runtime.major, runtime.minor))
    return runtime.major


def _release_in(folder: Path) -> Release | None:
    try:
        (folder / "NvInferRuntime.h").stat()
        text = (folder / "NvInferVersion.h").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None
    numbers = dict(re.findall(r"^\s*#\s*define\s+(\w+)\s+(\d+)\b", text, re.MULTILINE))
    for backend, macro in (("rtx", "TRT_{}_RTX"), ("tensorrt", "TRT_{}_ENTERPRISE"), ("tensorrt", "NV_TENSORRT_{}")):
        major, minor = (numbers.get(macro.format(part)) for part in ("MAJOR", "MINOR"))
        if major and minor:
            return Release(backend, int(major), int(minor))
    return None
