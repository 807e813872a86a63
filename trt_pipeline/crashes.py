"""Saying how a child process ended, when it left no message of its own."""

from __future__ import annotations

import signal
from pathlib import Path

_LOG_TAIL_BYTES, _LINE_LENGTH = 4000, 300


def was_killed(status: int) -> bool:
    """SIGKILL comes from outside the process, so the host is at fault and not what the child was given."""
    return status == -9


def explain_crash(who: str, status: int, *, doing: str = "", last_output: str = "") -> str:
    """Whole sentences, from a `Popen.returncode`, what the child was `doing` and the last thing that it printed."""
    when = doing and f" while {doing}"
    if was_killed(status):
        return f"{who} was killed (SIGKILL){when}. The usual cause is that the host ran out of memory."
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"{who} crashed ({how}){when}: {last_output.strip().rstrip('.') or 'it printed nothing'}."


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1].strip()[:_LINE_LENGTH] if lines else ""
