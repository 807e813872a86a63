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


@contextmanager
def watching() -> Iterator[Job]:
    """Yields a dict that afterwards has the `files` that the block read and the `distributions` it imported."""
    read: set[Path] = set()
    written: set[Path] = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            (written if args[2] & (os.O_WRONLY | os.O_RDWR) else read).add(Path(os.fsdecode(args[0])).absolute())

    before = set(sys.modules)
    _watch_safetensors(read)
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
    owners = metadata.packages_distributions()
    found["distributions"] = sorted({owner for name in imported for owner in owners.get(name, ())})


def _watch_safetensors(read: set[Path]) -> None:
    """It opens files from native code, where an audit hook sees nothing."""
    if find_spec("safetensors"):
        safetensors: Any = import_module("safetensors")
        safe_open = safetensors.safe_open

        def watched(filename: str, *args: Any, **kwargs: Any) -> Any:
            read.add(Path(filename).absolute())
            return safe_open(filename, *args, **kwargs)

        safetensors.safe_open = watched
