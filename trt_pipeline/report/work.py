"""Where an engine's work goes, as the report and `inspect` both show it. Bytes are counted, and times measured."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.records.bench import BenchCase, BenchRecord
from trt_pipeline.records.engine import EngineRecord, Kernel, Saving, Totals, Work
from trt_pipeline.shapes import format_shape
from trt_pipeline.text import counted, format_bytes

COUNTING = (
    "These are counts from the builder's list of kernels, and not times. A kernel's bytes are its inputs, weights and "
    "outputs, each counted whole and once, even in a loop."
)


@dataclass(frozen=True)
class KernelRow:
    #: Its place in the order of execution, from 1.
    number: int
    kernel: Kernel
    #: Where in the model it is.
    place: str
    milliseconds: float | None

    @property
    def title(self) -> str:
        """The kernel's name, less what the builder adds to every one."""
        return re.sub(r"^__myl_|_myl\d+_\d+$", "", self.kernel.name)

    @property
    def size(self) -> str:
        return "unknown" if self.kernel.bytes_moved is None else format_bytes(self.kernel.bytes_moved)


@dataclass(frozen=True)
class Breakdown:
    """One profile's kernels."""

    work: Work
    rows: list[KernelRow]
    #: Whole sentences on where the figures come from.
    notes: list[str]

    @property
    def totals(self) -> Totals:
        return Totals.of(self.work.kernels)

    @property
    def shapes(self) -> str:
        return ", ".join(f"{name} {format_shape(shape)}" for name, shape in self.work.shapes.items())

    @property
    def timed(self) -> bool:
        return any(row.milliseconds is not None for row in self.rows)

    @property
    def copies(self) -> list[KernelRow]:
        """The kernels that only copy, largest first."""
        return sorted((row for row in self.rows if row.kernel.only_copies), key=lambda r: -(r.kernel.bytes_moved or 0))

    @property
    def summary(self) -> str:
        totals = self.totals
        at_least = "at least " if any(kernel.bytes_moved is None for kernel in self.work.kernels) else ""
        text = f"One run is {counted(totals.kernels, 'kernel')} and moves {at_least}{format_bytes(totals.bytes_moved)}."
        if not totals.copies:
            return f"{text} No kernel only copies."
        share = totals.bytes_copied / (totals.bytes_moved or 1)
        copying = counted(totals.copies, "kernel that only copies", "kernels that only copy")
        return f"{text} Of that, {format_bytes(totals.bytes_copied)} ({share:.0%}) is in {copying}."


def breakdowns(manifest: Manifest) -> list[Breakdown]:
    engine = manifest.engine
    return [_breakdown(work, engine, manifest) for work in engine.work] if engine else []


def saving_rows(saving: Saving) -> Iterator[tuple[str, str, str, str]]:
    """What was counted, its figure without `optimize` and with it, and the change."""
    before, after = saving.before, saving.after
    for label, old, new, spell in (
        ("Bytes moved", before.bytes_moved, after.bytes_moved, format_bytes),
        ("Kernels", before.kernels, after.kernels, str),
        ("Bytes only copied", before.bytes_copied, after.bytes_copied, format_bytes),
        ("Kernels that only copy", before.copies, after.copies, str),
    ):
        yield label, spell(old), spell(new), _change(old, new)


def saving_method(saving: Saving, manifest: Manifest) -> str:
    text = (
        f"The recipe was also built without optimize: in {saving.precision.upper()}, at the same shapes, and with the "
        "same builder and options."
    )
    if manifest.precision and manifest.precision.quantization and not manifest.precision.quantization.foreign:
        return f"{text} Both sides are counted before quantisation, so neither is this engine's own figure."
    return text


def _change(old: int, new: int) -> str:
    if old == new:
        return "no change"
    return f"{new / old - 1:+.1%}" if old else "from none"


def _breakdown(work: Work, engine: EngineRecord, manifest: Manifest) -> Breakdown:
    notes = []
    if work.separate_build:
        own = Totals.of(engine.kernels)
        profiles = f" in {len(engine.profiles)} profiles" if len(engine.profiles) > 1 else ""
        notes.append(
            "TensorRT-RTX gives no sizes for a range of shapes, so these are the kernels of a second build for the "
            f"optimal shapes alone. The plan itself has {counted(own.kernels, 'kernel')}{profiles}, {own.copies} of "
            "them only copying."
        )
    times: dict[int, float] = {}
    if (bench := manifest.bench) and (case := _timed_case(bench, work)):
        times = _times(work.kernels, engine.kernels, case)
        share = sum(times.values()) / (sum(layer.milliseconds for layer in case.layers) or 1)
        notes.append(
            f"Times are those of the plan's own kernels on {bench.gpu.name}, profiled one by one with no CUDA graph. "
            f"The kernels that have a row here took {share:.0%} of that time."
        )
    placed = zip(work.kernels, _places(work.kernels), strict=True)
    return Breakdown(
        work, [KernelRow(n + 1, kernel, place, times.get(n)) for n, (kernel, place) in enumerate(placed)], notes
    )


def _places(kernels: Sequence[Kernel]) -> Iterator[str]:
    """The copies that the builder adds belong to no node, so they are placed by the kernel before them."""
    unnamed = "at the start"
    for kernel in kernels:
        if kernel.nodes:
            first, *others = kernel.nodes
            unnamed = f"after {first}"
            yield f"{first} and {len(others)} more" if others else first
        else:
            yield unnamed


def _timed_case(bench: BenchRecord, work: Work) -> BenchCase | None:
    alike = (case for case in bench.cases if (case.profile, case.shapes) == (work.profile, work.shapes))
    return next((case for case in alike if case.layers), None)


def _times(shown: Sequence[Kernel], in_plan: Sequence[Kernel], case: BenchCase) -> dict[int, float]:
    """By index in `shown`. Another build numbers its kernels afresh, so they are paired by what they compute."""

    def identities(kernels: Sequence[Kernel]) -> list[object]:
        return [(kernel.kind, kernel.only_copies, frozenset(kernel.nodes)) for kernel in kernels]

    milliseconds = {layer.name: layer.milliseconds for layer in case.layers}
    timed = [kernel for kernel in in_plan if kernel.name in milliseconds]
    blocks = SequenceMatcher(None, identities(shown), identities(timed), autojunk=False).get_matching_blocks()
    return {
        ours + step: milliseconds[timed[theirs + step].name] for ours, theirs, size in blocks for step in range(size)
    }
