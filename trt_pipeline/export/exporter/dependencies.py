"""Finding out what a user's code depends on, by watching it run."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .job import Job

_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr/share")
#: The modules through which `os.getenv`, `os.environ.get` and `expandvars` reach the environment.
_RELAYS = ("os", "collections.abc", "posixpath", "ntpath")


@contextmanager
def watching() -> Iterator[Job]:
    """Yields a dict that afterwards has the block's `files`, `distributions` and environment `variables`."""
    read: set[Path] = set()
    written: set[Path] = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            (written if args[2] & (os.O_WRONLY | os.O_RDWR) else read).add(Path(os.fsdecode(args[0])).absolute())

    before = set(sys.modules)
    _watch_safetensors(read)
    readers = _watch_environment()
    sys.addaudithook(audit)
    found: Job = {}
    yield found

    files = read - written
    imported = set(sys.modules) - before
    # A module that came from its bytecode never had its source opened.
    sources = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in imported)
    files.update(Path(source).absolute() for source in sources if isinstance(source, str))
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), *_SYSTEM]
    found["files"] = sorted(
        str(path)
        for path in files
        if path.is_file() and path.suffix != ".pyc" and not any(map(path.is_relative_to, installed))
    )
    # Libraries read variables by the hundred, many of which differ in every shell.
    found["variables"] = sorted({name for name, reader in readers if str(Path(reader).absolute()) in found["files"]})
    owners = metadata.packages_distributions()
    found["distributions"] = sorted({owner for name in imported for owner in owners.get(name, ())})


def _watch_environment() -> set[tuple[str, str]]:
    """A set that fills with each variable that is read, and the file that reads it. No audit event tells of them."""
    readers: set[tuple[str, str]] = set()
    environment: Any = type(os.environ)
    look_up = environment.__getitem__

    def watched(self: Any, name: str | bytes) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in _RELAYS:
            frame = frame.f_back
        readers.add((os.fsdecode(name), frame.f_code.co_filename))
        return look_up(self, name)

    environment.__getitem__ = watched
    return readers


def _watch_safetensors(read: set[Path]) -> None:
    """It opens files from native code, where an audit hook sees nothing."""
    if find_spec("safetensors"):
        safetensors: Any = import_module("safetensors")
        safe_open = safetensors.safe_open

        def watched(filename: str, *args: Any, **kwargs: Any) -> Any:
            read.add(Path(filename).absolute())
            return safe_open(filename, *args, **kwargs)

        safetensors.safe_open = watched
