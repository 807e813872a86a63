"""Doing work in a child process, so that a hang or a native crash costs only that work.

The builder, the exporters and a suite's jobs all run as `PROGRAM REQUEST.json FOLDER`, and leave their answer in
`FOLDER/result.json`. A refusal is an answer with an `error`. This file is also where each child starts, perhaps under
the user's interpreter, so it imports only the standard library.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

#: How long a child has to clean up after being told to stop.
GRACE_SECONDS = 10
#: How often its output is read, which is often enough for a progress bar.
_POLL_SECONDS = 0.1
#: An error message quotes no more than this of a line that a child printed.
_LINE_LENGTH = 300
#: Takes the working directory off the path, where the user's files would hide modules, and runs this file.
_START = "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_path(sys.argv[1], None, '__main__')"

T = TypeVar("T")
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


@dataclass(frozen=True)
class Exit:
    """How a child ended. One that crashes after it has answered has still done its work."""

    #: As `Popen.returncode`, or `None` if it was stopped at its timeout.
    status: int | None
    result: dict[str, Any] | None = None
    last_line: str = ""

    @property
    def killed(self) -> bool:
        """SIGKILL comes from outside the process, so the host is at fault and not what the child was given."""
        return self.status == -9

    def explain(self, who: str, doing: str = "") -> str:
        """Whole sentences, for a child that gave no answer."""
        when = f" while {doing}" if doing else ""
        if self.killed:
            return f"{who} was killed (SIGKILL){when}. The usual cause is that the host ran out of memory."
        how = signal.strsignal(-self.status) if self.status and self.status < 0 else f"exit status {self.status}"
        return f"{who} crashed ({how}){when}: {self.last_line.strip().rstrip('.') or 'it printed nothing'}."


def run_program(
    program: Path | str,
    request: Mapping[str, Any],
    folder: Path,
    on_line: Callable[[str], object],
    *,
    python: str = sys.executable,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Exit:
    """`program` is a script's path, or the name of one of our modules. `on_line` gets each line as it is printed."""
    partial, last = b"", ""
    # A request may hold signed URLs, so it is kept out of `folder`, which the caller may publish.
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as private:
        request_file, output = Path(private, "request.json"), Path(private, "output")
        request_file.write_text(json.dumps(request), encoding="utf-8")
        command = [python, "-c", _START, __file__, str(program), str(request_file), str(folder.absolute())]
        # Unbuffered, so that the output of a crash is whole and in order.
        variables = {**os.environ, **(environment or {}), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        with output.open("ab") as writer, output.open("rb") as reader:

            def relay(end: bytes = b"") -> None:
                nonlocal partial, last
                *lines, partial = (partial + reader.read() + end).split(b"\n")
                for line in (line.decode(errors="replace") for line in lines if line):
                    last = line.strip()[:_LINE_LENGTH] or last
                    on_line(line + "\n")

            status = supervise(command, writer, timeout, relay, stdin=subprocess.PIPE, env=variables)
            relay(end=b"\n")
    try:
        return Exit(status, json.loads((folder / "result.json").read_bytes()), last)
    except (OSError, ValueError):
        return Exit(status, None, last)


def supervise(
    command: Sequence[str],
    output: IO[Any],
    timeout: float | None = None,
    on_poll: Callable[[], None] = lambda: None,
    stdin: int = subprocess.DEVNULL,
    **options: Any,
) -> int | None:
    """Any command's exit status, or `None` after `timeout`. Then, or on an interrupt, all that it started is ended."""
    started = time.monotonic()
    # In a session of its own, so that Ctrl-C is this process's to handle.
    with subprocess.Popen(
        command, stdin=stdin, stdout=output, stderr=output, start_new_session=True, **options
    ) as child:
        try:
            while timeout is None or time.monotonic() - started < timeout:
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(_POLL_SECONDS)
                on_poll()
                if (abandoned := _abandoned.get()) and abandoned.is_set():
                    raise CancelledError
            return None
        finally:
            if child.poll() is None:
                child.terminate()
                try:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(GRACE_SECONDS)
                finally:
                    _kill_group(child.pid)


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Starts `work`, which mostly waits for children, and gives a way to wait for it. Leaving the block ends them."""
    abandoned = threading.Event()
    with ThreadPoolExecutor(1, initializer=_abandoned.set, initargs=(abandoned,)) as thread:
        try:
            yield thread.submit(work).result
        finally:
            abandoned.set()


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def _leave_with_the_parent(pipe: int) -> None:
    """The pipe closes even if the parent is killed outright. An orphan would hold on to the GPU and the memory."""
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    _kill_group(os.getpid())


if __name__ == "__main__":
    threading.Thread(target=_leave_with_the_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nothing that the program starts may wait for input on the pipe
    del sys.argv[:2]
    if Path(sys.argv[0]).is_absolute():
        runpy.run_path(sys.argv[0], None, "__main__")
    else:
        if (home := str(Path(__file__).parents[1])) not in sys.path:  # so that it is this very copy of the package
            sys.path.insert(0, home)
        runpy.run_module(sys.argv[0], None, "__main__")
