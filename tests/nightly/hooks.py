"""Changing what happens inside a job's own process, through `sitecustomize`."""

import os
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def hook_path(folder, code, programs=("trt_pipeline.nightly.worker",)):
    """A PYTHONPATH under which every job's process first runs `code`, with its `request` as text."""
    folder.mkdir(parents=True, exist_ok=True)
    body = textwrap.indent(textwrap.dedent(code), "    ")
    (folder / "sitecustomize.py").write_text(
        f"import os, sys, time\nif set({programs!r}) & set(sys.orig_argv):\n"
        f"    request = open(sys.orig_argv[-2]).read()\n{body}"
    )
    return os.pathsep.join([str(folder), str(ROOT)])


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True
