"""Hashing files, and writing them so that a crash never leaves half of one."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_pipeline.errors import InputError


def cache_root() -> Path:
    """Where downloads, stage results and built libraries are kept."""
    if chosen := os.environ.get("TRT_PIPELINE_CACHE"):
        return require_utf8(Path(chosen).expanduser().absolute())
    return require_utf8(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trt-pipeline")


def cache_entry(area: str, kind: str, key: str) -> Path:
    """The place of one file or folder in the cache. `cache trim` knows our entries by the form of this name."""
    return cache_root() / area / f"{kind}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}"


def require_utf8(path: Path) -> Path:
    """For a path that goes into a recipe or a manifest, or to TensorRT, all of which take only text."""
    try:
        str(path).encode()
    except UnicodeEncodeError as error:
        raise not_utf8(str(path)) from error
    return path


def not_utf8(name: str) -> InputError:
    shown = os.fsencode(name).decode(errors="backslashreplace")
    return InputError(f"the name {shown} is not UTF-8, so it cannot be stored as text. Rename it.")


def sha256_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was for, so name `path` when a disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        with writing_to(path):
            yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """A file that a recipe names."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Paths are relative to the recipe.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(target):
        shutil.copyfile(source, target)
