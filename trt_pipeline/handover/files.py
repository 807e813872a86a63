"""Writing a server's folder without losing what someone else wrote or changed there.

The configuration carries a checksum of itself and the hashes of the other files, by which a later run knows its own.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.storage import replacing, sha256_file

#: By name below the folder: a file to copy, or text.
Files = Mapping[str, Path | str]


def signed(command: str, config: str, others: Files) -> str:
    """A configuration whose comments start with `#`, as `command` writes it beside the `others`."""
    body = config + "".join(f"# SHA-256 {content_hash(content)} {name}\n" for name, content in others.items())
    return _heading(command, body) + body


def is_unedited(command: str, text: str) -> bool:
    body = text.partition("\n")[2]
    return text == _heading(command, body) + body


def own_files(command: str, config: Path) -> set[str]:
    """Those beside or below `config` that an earlier run wrote, and that nobody has changed since."""
    text = config.read_text(encoding="utf-8", errors="replace") if config.is_file() else ""
    listed = {name: digest for digest, name in re.findall(r"^# SHA-256 (\w+) (.+)$", text, re.MULTILINE)}
    present = {path.relative_to(config.parent).as_posix(): path for path in config.parent.rglob("*") if path.is_file()}
    ours = {name for name, digest in listed.items() if name in present and sha256_file(present[name]) == digest}
    return ours | ({config.name} if is_unedited(command, text) else set())


def require_replaceable(folder: Path, files: Files, ours: Collection[str], other_option: str) -> None:
    for name, content in files.items():
        path = folder / name
        unchanged = path.is_file() and sha256_file(path) == content_hash(content)
        if name not in ours and os.path.lexists(path) and not unchanged:
            raise InputError(
                f"{path} was edited, or is not ours. Pass --force to replace it, or choose another {other_option}."
            )


def replace_files(folder: Path, files: Files, ours: Collection[str]) -> None:
    """Every file is complete before the first takes its place. They do so in order, and then stale ones go."""
    with ExitStack() as stack:
        for name, content in reversed(list(files.items())):
            scratch = stack.enter_context(replacing(folder / name))
            if isinstance(content, Path):
                shutil.copyfile(content, scratch)
            else:
                scratch.write_text(content, encoding="utf-8")
    for stale in set(ours) - files.keys():
        (folder / stale).unlink()


def content_hash(content: Path | str) -> str:
    return sha256_file(content) if isinstance(content, Path) else hashlib.sha256(content.encode()).hexdigest()


def _heading(command: str, body: str) -> str:
    checksum = content_hash(body)[:12]
    return f'# Written by "trt-pipeline {command}", which will not replace it once it is edited ({checksum}).\n'
