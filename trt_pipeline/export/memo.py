"""Small answers that are slow to get, kept in the cache so that an unchanged rerun is quick."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from trt_pipeline.cache import digest
from trt_pipeline.errors import InputError
from trt_pipeline.storage import cache_entry, sha256_file, write_text

_FORMAT_VERSION = 1
#: Reading a smaller file again costs next to nothing.
_LARGE_BYTES = 16 << 20
#: Timestamps can be this coarse, so a younger file could change again without its stamp changing.
_SETTLED_SECONDS = 2.0

T = TypeVar("T")


def recall(question: Any) -> Any:
    """What was remembered for `question`, or `None` if nothing was or the entry is damaged."""
    try:
        entry = json.loads(_entry(question).read_bytes())
        return entry["answer"] if entry["sha256"] == digest(entry["answer"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def remember(question: Any, answer: Any) -> None:
    with contextlib.suppress(OSError):  # only time is lost
        write_text(_entry(question), json.dumps({"answer": answer, "sha256": digest(answer)}))


def about_file(path: Path, examine: Callable[[Path], T]) -> T:
    """`examine(path)`, without reading a large file again while it stays untouched."""
    try:
        stat = path.stat()
        if stat.st_size < _LARGE_BYTES or time.time() - stat.st_ctime < _SETTLED_SECONDS:
            return examine(path)
        # A copy can preserve the modification time, but not the inode's change time.
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        question = [examine.__name__, str(path.resolve())]
        if (known := recall(question)) and known["stamp"] == stamp:
            return cast(T, known["value"])
        value = examine(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    remember(question, {"stamp": stamp, "value": value})
    return value


def file_hash(path: Path) -> str:
    return about_file(path, sha256_file)


def _entry(question: Any) -> Path:
    return cache_entry("memo", "answer", digest([_FORMAT_VERSION, question]))
