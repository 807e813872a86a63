"""Models, plans and bundles as labelled lines of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from trt_pipeline.records.engine import Backend, EngineRecord
from trt_pipeline.records.surgery import Outcome, by_reason
from trt_pipeline.shapes import format_shape
from trt_pipeline.text import format_number, printable

if TYPE_CHECKING:
    from trt_pipeline.bundle.manifest import Manifest
    from trt_pipeline.bundle.plan_file import PlanInfo
    from trt_pipeline.inspection import ModelInfo
    from trt_pipeline.report.work import Breakdown

Lines = Iterator[tuple[str, object]]
_MARGIN, _BAR = 18, 16


def table(lines: Iterable[tuple[str, object]]) -> str:
    """A label that repeats is shown once."""
    rows, previous = [], None
    for label, value in lines:
        text = printable(str(value)).replace("\n", "\n" + " " * (_MARGIN + 2))
        rows.append(f"{'' if label == previous else label:<{_MARGIN - 1}} {text}")
        previous = label
    return "\n".join(rows)


def model_lines(model: ModelInfo) -> Lines:
    yield "model", f"opset {model.opset}, made by {model.producer or 'an unnamed tool'}"
    yield "weights", f"{model.parameters:,} parameters, {model.weight_bytes / 1e6:.1f} MB"
    yield from (("inputs", spec) for spec in model.inputs)
    yield from (("outputs", spec) for spec in model.outputs)
    yield "operators", ", ".join(f"{op} {count}" for op, count in model.operators.items())
    for name, outcome in model.fusions.items():
        yield from _pass_lines(name, outcome, "would rewrite")
    if model.backend is None:
        yield "build", "no TensorRT is installed, so name one with --backend to see what it refuses"
        return
    count = len(model.unsupported)
    yield (
        "build",
        f"{model.backend} will refuse {count or 'none'} of the nodes" + ("" if count else ", as far as is known"),
    )
    yield from (("build", line) for line in by_reason(model.unsupported))


def plan_lines(plan: PlanInfo) -> Lines:
    yield from ((name.replace("_", " "), value) for name, value in plan if value is not None)


def bundle_lines(manifest: Manifest) -> Lines:
    what = "package" if manifest.package else "bundle"
    yield what, f"{manifest.name}, made {manifest.created}, all {len(manifest.files)} files intact"
    for stage, record in manifest.stages.items():
        yield stage, ": ".join(filter(None, [record.status, record.reason or record.summary]))
    for outcome in manifest.passes:
        yield from _pass_lines(outcome.name, outcome, "rewrote")
    if manifest.engine:
        yield from _engine_lines(manifest.engine)
        yield from () if manifest.package else _work_lines(manifest)
    for alias, tap in manifest.check.taps.items() if manifest.check else ():
        yield "taps", f'{alias} is "{tap.tensor}"' if tap.tensor else f"{alias} was absorbed by {tap.absorbed_by}"
    yield from (("warnings", warning) for warning in manifest.warnings)


def _pass_lines(name: str, outcome: Outcome, verb: str) -> Lines:
    yield name, f"{verb} {len(outcome.rewrote)}" + (f", declined {len(outcome.declined)}" if outcome.declined else "")
    yield from ((name, line) for line in by_reason(outcome.declined))
    yield from ((name, note) for note in outcome.notes)


def _engine_lines(engine: EngineRecord) -> Lines:
    yield "runs on", f"{Backend(name=engine.backend, version=engine.tensorrt_version)}, {', '.join(engine.gpus)}"
    yield from (("inputs", spec) for spec in engine.inputs)
    yield from (("outputs", spec) for spec in engine.outputs)
    for number, profile in enumerate(engine.profiles):
        for name, bounds in profile.items():
            yield f"profile {number}", f"{name} {' < '.join(map(format_shape, (bounds.min, bounds.opt, bounds.max)))}"
    for library in engine.plugins:
        yield "plugins", library.path + (" (also in the plan)" if library.embedded else "")


def _work_lines(manifest: Manifest) -> Lines:
    from trt_pipeline.report import work

    breakdowns = work.breakdowns(manifest)
    for breakdown in breakdowns:
        yield "kernels", f"profile {breakdown.work.profile} at {breakdown.shapes}, in the order of execution"
        yield from (("kernels", line) for line in _kernel_table(breakdown))
        yield from (("work", sentence) for sentence in (breakdown.summary, *breakdown.notes))
        if saving := breakdown.work.saving:
            for label, before, after, change in work.saving_rows(saving):
                yield "optimize saved", f"{label}: {before} without it, {after} with it ({change})"
            yield "optimize saved", work.saving_method(saving, manifest)
    if breakdowns:
        yield "note", work.COUNTING
    yield from (("note", note) for note in (manifest.engine.work_notes if manifest.engine else ()))


def _kernel_table(breakdown: Breakdown) -> Iterator[str]:
    largest = max((row.kernel.bytes_moved or 0 for row in breakdown.rows), default=0) or 1
    for row in breakdown.rows:
        bar = "#" * round(_BAR * (row.kernel.bytes_moved or 0) / largest)
        time = "" if row.milliseconds is None else f"{format_number(row.milliseconds)} ms"
        cells = [f"{row.number:>4}", f"{row.size:>8}", f"{bar:<{_BAR}}", "copy" if row.kernel.only_copies else "    "]
        cells += [f"{time:>10}"] if breakdown.timed else []
        yield " ".join([*cells, f"{row.title[:28]:<28}", row.place]).rstrip()
