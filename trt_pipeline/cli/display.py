"""Showing a run as it goes, and how it ended."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from trt_pipeline.bundle.manifest import Stage, StageRecord
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.pipeline.job import Observer, StageFailed
from trt_pipeline.progress import listening

_COLOURS = {"passed": "green", "failed": "bold red", "not_run": "yellow"}
_QUIET_SECONDS = 15


def stage_line(stage: Stage, record: StageRecord) -> Text:
    took = "" if record.status == "not_run" else "cached" if record.cached else f"{record.seconds:.1f} s"
    # A failure's reason is long, and follows as the error.
    detail = record.summary if record.status != "not_run" else record.reason or ""
    return Text.assemble(
        f"{stage:<10}", (f"{record.status:<8}", _COLOURS[record.status]), (f"{took:>7}  ", "dim"), detail
    )


class StageDisplay(Observer):
    """One line for each finished stage on stderr and, in a terminal, a bar for the current one.

    A log has no bar, so a long stage says how far it is now and then.
    """

    def __init__(self) -> None:
        self.console = Console(stderr=True, soft_wrap=True, highlight=False)
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        self.progress = Progress(*columns, console=self.console, transient=True, redirect_stdout=False)
        self._task = self.progress.add_task("starting", total=None)
        self._last_line = time.monotonic()

    def stage_started(self, stage: Stage) -> None:
        self.progress.remove_task(self._task)
        self._task = self.progress.add_task(stage, total=None)

    def stage_progressed(self, phase: str, done: int, total: int) -> None:
        self.progress.update(self._task, description=phase[:48], completed=done, total=total or None)
        if not self.console.is_terminal and time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._print(Text(f"{'':<10}{phase}" + (f", {done} of {total}" if total else "")))

    def stage_finished(self, stage: Stage, record: StageRecord) -> None:
        self._print(stage_line(stage, record))

    def _print(self, line: Text) -> None:
        self.console.print(line)
        self._last_line = time.monotonic()


@contextmanager
def showing_progress() -> Iterator[StageDisplay]:
    display = StageDisplay()
    with display.progress if display.console.is_terminal else nullcontext(), listening(display.stage_progressed):
        yield display


def show_run(work: Callable[[Observer], Bundle], as_json: bool) -> Bundle:
    """Call `work`, then print the manifest or the verdict on stdout."""
    try:
        with showing_progress() as display:
            bundle = work(display)
    except StageFailed as failure:
        if as_json:
            print(open_bundle(failure.bundle, check_files=False).manifest.model_dump_json(indent=1))
        raise
    for warning in bundle.manifest.warnings:
        display.console.print(Text.assemble(("warning: ", "yellow"), warning))
    print(bundle.manifest.model_dump_json(indent=1) if as_json else verdict(bundle))
    return bundle


def verdict(bundle: Bundle) -> str:
    skipped: dict[str, list[str]] = {}
    for stage, record in bundle.manifest.stages.items():
        if record.status == "not_run":
            skipped.setdefault((record.reason or "").rstrip("."), []).append(stage)
    lines = [f"Bundle: {bundle.path}"]
    lines += [f"Not run: {', '.join(stages)} ({reason})." for reason, stages in skipped.items()]
    if bundle.manifest.engine and not bundle.manifest.timing_only:
        command = shlex.join(["trt-pipeline", "package", str(bundle.path), "-o", f"{bundle.path}-package"])
        lines.append(f'A bundle holds your samples and the whole model. For a service, run "{command}".')
    if bundle.manifest.engine and bundle.manifest.stages["verify"].status == "not_run":
        command = shlex.join(["trt-pipeline", "verify", str(bundle.path)])
        lines.append(f'The engine has not been verified. On a GPU host, run "{command}".')
    return "\n".join(lines)
