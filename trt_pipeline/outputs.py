"""Files that a command writes where the user says: each may take the place of an earlier one of ours, and no other.

A picture or a plan has no room to say who wrote it, so the cache keeps a receipt with its name and its hash.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.storage import cache_entry, sha256_file


def require_replaceable(paths: Iterable[Path]) -> None:
    """Call this before writing any of `paths`, and `record_written` after."""
    receipts: dict[Path, set[bytes]] = {}
    for path in filter(os.path.lexists, paths):
        if path.parent not in receipts:
            receipt_file = _receipt_file(path.parent)
            receipts[path.parent] = set(receipt_file.read_bytes().split()) if receipt_file.is_file() else set()
        if path.is_symlink() or not path.is_file() or _receipt(path) not in receipts[path.parent]:
            raise InputError(
                f"this would overwrite {path}, which trt-pipeline has no record of writing, or which has changed "
                "since. Choose another -o, or move that away."
            )


def record_written(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # the next command then refuses the file, which loses nothing
            receipt_file = _receipt_file(path.parent)
            receipt_file.parent.mkdir(parents=True, exist_ok=True)
            with receipt_file.open("ab") as file:
                file.write(_receipt(path) + b"\n")


def _receipt_file(folder: Path) -> Path:
    return cache_entry("receipts", "folder", str(folder.resolve()))


def _receipt(path: Path) -> bytes:
    return hashlib.sha256(os.fsencode(f"{path.name}/{sha256_file(path)}")).hexdigest().encode()
