"""The kernels that TensorRT-RTX has compiled for a plan, kept on disk so that the next start need not.

`cpp/src/runtime_cache.h` reads and writes the same files.
"""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trt_pipeline.records.engine import EngineRecord, Gpu
from trt_pipeline.storage import replacing

#: A file is the SHA-256 of its content in hex, then the content, so that TensorRT is never handed a damaged one.
_DIGEST_LENGTH = 64


def cache_name(engine: EngineRecord, gpu: Gpu) -> str:
    return re.sub(r"[^A-Za-z0-9.-]", "_", f"{engine.sha256[:32]}-{gpu.name}-cuda{gpu.cuda_driver}")


class RuntimeCache:
    """An `IRuntimeCache` and its file. Whatever goes wrong with the file costs only the time to compile again."""

    def __init__(self, native: Any, path: Path) -> None:
        self.native, self._path, self._digest = native, path, b""
        with suppress(OSError):
            stored = path.read_bytes()
            digest, content = stored[:_DIGEST_LENGTH], stored[_DIGEST_LENGTH:]
            if digest == _digest(content) and native.deserialize(content):
                self._digest = digest
                path.touch()  # the cache is trimmed by last use

    def save(self) -> None:
        serialised = self.native.serialize()
        content = b"" if serialised is None else bytes(serialised)
        if content and (digest := _digest(content)) != self._digest:
            with suppress(OSError), replacing(self._path) as scratch:
                scratch.write_bytes(digest + content)
            self._digest = digest


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
