"""Stage results, kept by the hash of everything that went into them."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from trt_pipeline.storage import cache_entry, cache_root, copy_file, sha256_file, writing_to

RecordT = TypeVar("RecordT", bound=BaseModel)
_INDEX = "entry.json"
#: The names of our entries, by their folder. The cache may be a folder where the user keeps downloads or logs of
#: their own, so nothing else is ever listed or trimmed. All but the kernels, which C++ names, come from `cache_entry`.
_ENTRIES = {
    "stages": r"[a-z_-]+-[0-9a-f]{32}",
    "downloads": r"onnx-[0-9a-f]{32}",
    "memo": r"answer-[0-9a-f]{32}",
    "plugins": r"library-[0-9a-f]{32}",
    "timings": r"tactics-[0-9a-f]{32}",
    "logs": r"(build|export)-[0-9a-f]{32}(\.log)?",
    "kernels": r"[0-9a-f]{32}-.+-cuda\d+\.\d+",
}


@dataclass(frozen=True)
class CachedStage(Generic[RecordT]):
    record: RecordT
    #: The SHA-256 of each file that the stage wrote, by its path in the bundle.
    files: dict[str, str]
    cached: bool


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size_bytes: int
    last_used: float


def cached_stage(
    stage: str,
    key: Mapping[str, object],
    record_type: type[RecordT],
    produce: Callable[[Path], RecordT],
    bundle: Path,
    *,
    force: bool = False,
) -> CachedStage[RecordT]:
    """Copy a stage's files into `bundle`, first calling `produce` on an empty folder if the cache lacks them.

    An entry that is missing a file, or has a changed one, counts as absent.
    """
    entry = cache_entry("stages", stage, digest([key, _source_digest()]))
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        result = None if force else _read(entry, record_type)
        with writing_to(entry):
            result = result or _write(entry, produce)
        os.utime(entry)
        for name in result.files:
            copy_file(entry / "files" / name, bundle / name)
    return result


def list_entries() -> list[CacheEntry]:
    """Stage results, downloads, built libraries, timings, compiled kernels and logs, most recently used first."""
    entries = []
    for path in (path for area in _ENTRIES for path in cache_root().glob(f"{area}/*")):
        if re.fullmatch(_ENTRIES[path.parent.name], path.name) and not path.is_symlink():
            try:
                size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
                entries.append(CacheEntry(path, size, path.stat().st_mtime))
            except FileNotFoundError:  # another run replaced it meanwhile
                continue
    return sorted(entries, key=lambda entry: -entry.last_used)


def trim(max_bytes: int) -> list[CacheEntry]:
    """Remove the least recently used entries until the rest fit, and return them. Those in use stay."""
    entries, removed = list_entries(), []
    excess = sum(entry.size_bytes for entry in entries) - max_bytes
    for entry in reversed(entries):
        if excess <= 0 < max_bytes:
            break
        try:
            with FileLock(entry.path.with_suffix(".lock"), timeout=0):
                shutil.rmtree(entry.path) if entry.path.is_dir() else entry.path.unlink(missing_ok=True)
        except Timeout:
            continue
        excess -= entry.size_bytes
        removed.append(entry)
    return removed


def _read(entry: Path, record_type: type[RecordT]) -> CachedStage[RecordT] | None:
    try:
        index = json.loads((entry / _INDEX).read_bytes())
        record, files = index["record"], index["files"]
        intact = index["digest"] == digest([record, files]) and all(
            sha256_file(entry / "files" / name) == sha256 for name, sha256 in files.items()
        )
        return CachedStage(record_type.model_validate(record), files, cached=True) if intact else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _write(entry: Path, produce: Callable[[Path], RecordT]) -> CachedStage[RecordT]:
    shutil.rmtree(entry, ignore_errors=True)
    folder = entry / "files"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        record = produce(folder)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): sha256_file(path) for path in paths}
        # The index comes last and vouches for itself, so a killed run leaves an entry that reads as absent.
        stored = json.loads(record.model_dump_json())
        (entry / _INDEX).write_text(json.dumps({"record": stored, "files": files, "digest": digest([stored, files])}))
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise
    return CachedStage(record, files, cached=False)


def digest(value: object) -> str:
    """The SHA-256 of records, options and anything that JSON can hold."""
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


@functools.cache
def _source_digest() -> str:
    """Installs from git share a version number, so the code itself is part of every key."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))).hexdigest()
