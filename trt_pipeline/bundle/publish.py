"""Putting a bundle in place whole, or not at all.

A bundle is assembled in a hidden folder beside its destination, and the two then swap names in one step.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trt_pipeline.bundle.reader import MANIFEST, REPORT
from trt_pipeline.errors import InputError
from trt_pipeline.storage import sha256_file, writing_to

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def exclusive(destination: Path) -> Iterator[None]:
    """Wait for any other writer of this bundle, and finish what a killed one left half done."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_beside(destination, "lock")):
        parked = _beside(destination, "previous")
        if parked.exists() and not destination.exists():
            parked.rename(destination)
        for leftover in (parked, _beside(destination, "staging")):
            shutil.rmtree(leftover, ignore_errors=True)
        yield


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """An empty folder to assemble the bundle in. Nobody else writes `destination` meanwhile."""
    destination = destination.resolve()
    require_replaceable(destination)
    with exclusive(destination):
        folder = _beside(destination, "staging")
        folder.mkdir()
        try:
            with writing_to(destination):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, destination: Path) -> None:
    """Make `staged` the bundle at `destination`. Files there that were not the old bundle's are kept."""
    destination = destination.resolve()
    _flush(staged)
    if not destination.exists():
        staged.rename(destination)
        return
    _carry_over(destination, staged)
    shutil.copymode(destination, staged)
    if not _exchange(staged, destination):
        parked = destination.rename(_beside(destination, "previous"))
        staged.rename(destination)
        parked.rename(staged)


def own_files(folder: Path) -> dict[str, str | None]:
    """The files of the bundle in `folder`, if it holds one, with their hashes where the manifest has them.

    It is read leniently, so that a damaged bundle can be replaced.
    """
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        ours = "format_version" in manifest and "stages" in manifest
        return {MANIFEST: None, REPORT: None, **manifest["files"]} if ours else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def require_replaceable(destination: Path) -> None:
    elsewhere = f"Name a folder of its own, such as {destination / 'bundle'}."
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination} is a file, and a bundle is a folder. Choose another -o.")
    if os.path.ismount(destination) or Path.cwd().is_relative_to(destination):
        what = "a mount point" if os.path.ismount(destination) else "in use as the working directory"
        raise InputError(f"a bundle is replaced whole, which {destination} cannot be: it is {what}. {elsewhere}")
    _require_no_mounts(destination)


def _require_no_mounts(folder: Path) -> None:
    """The old folder is deleted after the swap, which must not reach into another file system."""
    for parent, names, _ in os.walk(folder):
        if mount := next((path for name in names if os.path.ismount(path := Path(parent, name))), None):
            raise InputError(f"{folder} cannot be replaced, because {mount} is a mount point. Choose another -o.")


def _carry_over(old: Path, staged: Path) -> None:
    """Link other people's files into the new bundle, and any of ours that they have changed.

    One that is in the way is kept under another name.
    """
    ours = own_files(old)
    our_folders = {parent.as_posix() for name in ours for parent in Path(name).parents}

    def carry(source: Path, target: Path) -> None:
        for entry in source.iterdir():
            name, twin = entry.relative_to(old).as_posix(), target / entry.name
            folder = entry.is_dir() and not entry.is_symlink()
            if name in ours and entry.is_file() and ours[name] in (None, sha256_file(entry)):
                continue
            while os.path.lexists(twin) and not (folder and twin.is_dir()):
                twin = twin.with_name(f"{twin.name}.kept")
            if folder:
                twin.mkdir(exist_ok=True)
                carry(entry, twin)
                if name in our_folders and not any(twin.iterdir()):
                    twin.rmdir()
            else:
                _link_or_copy(entry, twin)

    carry(old, staged)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave the new names on files that are still empty."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, if the system and the file system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and not swap(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )


def _beside(destination: Path, role: str) -> Path:
    return destination.with_name(f".{destination.name}.{role}")
