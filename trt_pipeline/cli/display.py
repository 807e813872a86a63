"""Showing a run as it goes, and how it ended."""

from __future__ import annotations

from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from trt_pipeline.bundle.manifest import Stage, StageRecord
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.pipeline.job import Observer, StageFailed

_COLOURS = {"passed": "green", "failed": "bold red", "not_run": "yellow"}


def stage_line(stage: Stage, record: StageRecord) -> Text:
    time = "" if record.status == "not_run" else "cached" if record.cached else f"{record.seconds:.1f} s"
    # A failure's reason is long, and follows as the error.
    detail = record.summary if record.status != "not_run" else record.reason or ""
    return Text.assemble(
        f"{stage:<10}", (f"{record.status:<8}", _COLOURS[record.status]), (f"{time:>7}  ", "dim"), detail
    )


class StageDisplay(Observer):
    """One line for each finished stage on stderr and, in a terminal, a bar for the current one."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, soft_wrap=True, highlight=False)
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        self.progress = Progress(*columns, console=self.console, transient=True, redirect_stdout=False)
        self._task = self.progress.add_task("starting", total=None)

    def stage_started(self, stage: Stage) -> None:
        self.progress.remove_task(self._task)
        self._task = self.progress.add_task(stage, total=None)

    def stage_progressed(self, phase: str, done: int, total: int) -> None:
        self.progress.update(self._task, description=phase[:48], completed=done, total=total or None)

    def stage_finished(self, stage: Stage, record: StageRecord) -> None:
        self.console.print(stage_line(stage, record))


def show_run(work: Callable[[Observer], Bundle], as_json: bool) -> Bundle:
    """Call `work`, then print the manifest or the verdict on stdout."""
    display = StageDisplay()
    try:
        if display.console.is_terminal:
            display.progress.start()
        bundle = work(display)
    except StageFailed as failure:
        if as_json:
            print(open_bundle(failure.bundle, check_files=False).manifest.model_dump_json(indent=1))
        raise
    finally:
        if display.console.is_terminal:
            display.progress.stop()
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
    if bundle.manifest.engine and bundle.manifest.stages["verify"].status == "not_run":
        lines.append(f'The engine has not been verified. On a GPU host, run "trt-pipeline verify {bundle.path}".')
    return "\n".join(lines)
