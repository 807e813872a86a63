"""Making and timing candidates, each in a process of its own, with a record that outlasts a kill."""

from __future__ import annotations

import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trt_pipeline import host, progress
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.cache import digest
from trt_pipeline.child import run_program
from trt_pipeline.errors import InputError
from trt_pipeline.nightly.child import JobExit, run_child
from trt_pipeline.nightly.shift import measure_shift
from trt_pipeline.nightly.suite_file import file_name
from trt_pipeline.pipeline.run import tool_versions
from trt_pipeline.records.tuning import BASE, Candidate, CandidateTiming, Goal
from trt_pipeline.schema import Record
from trt_pipeline.storage import write_text
from trt_pipeline.tuning.search import Race
from trt_pipeline.tuning.sources import Source
from trt_pipeline.tuning.timing import Side, Timed
from trt_pipeline.tuning.variants import Variant, name_of
from trt_pipeline.tuning.verdicts import judge
from trt_pipeline.urls import redact_values

#: An engine that takes longer than this to build, or to time, has hung.
_MOST_SECONDS = 6 * 3600


class _Kept(Record):
    fingerprint: str
    candidate: Candidate
    #: By the hash of both plans, the goal, and whether it was the final.
    races: dict[str, Timed] = {}


class ProcessLab:
    def __init__(
        self, source: Source, goal: Goal, folder: Path, deadline: float, on_candidate: Callable[[Candidate], None]
    ) -> None:
        """`deadline` is by `time.monotonic`. Nothing is started after it but the finals."""
        self._source, self._goal, self._folder = source, goal, folder
        self._deadline, self._on_candidate = deadline, on_candidate
        self._kept: dict[str, _Kept] = {}
        self.is_cut_short = False

    @property
    def candidates(self) -> list[Candidate]:
        return [kept.candidate for kept in self._kept.values()]

    @property
    def bundles(self) -> dict[str, Bundle]:
        """Of the candidates that were made and not found wrong, whether or not they could be timed."""
        made = (
            one for one in self.candidates if one.status == "passed" or (one.plan_sha256 and one.status != "failed")
        )
        return {one.name: self.bundle(one.name) for one in made}

    def path(self, name: str) -> Path:
        return self._folder / "bundles" / file_name(name)

    def bundle(self, name: str) -> Bundle:
        return open_bundle(self.path(name), check_files=False)

    def adopt_base(self, bundle: Bundle) -> None:
        """The base is made in this process, since its errors are the command's."""
        candidate = judge(Candidate(name=BASE, settings={}, status="passed"), bundle, None)
        self._keep(_Kept(fingerprint="", candidate=candidate))

    def prepare(self, variant: Variant) -> Candidate:
        if (name := name_of(variant)) not in self._kept:
            order = self._source.order(variant)
            mark = digest([order.fingerprint, self._goal, host.find_gpu(), tool_versions(), self._base_graphs()])
            self._keep(self._read(name, mark) or _Kept(fingerprint=mark, candidate=self._make(variant)))
            self._on_candidate(self._kept[name].candidate)
        return self._kept[name].candidate

    def race(self, variant: Variant, *, final: bool) -> Race | None:
        kept, base = self._kept[name := name_of(variant)], self._kept[BASE]
        key = digest([base.candidate.plan_sha256, kept.candidate.plan_sha256, final])
        timed = kept.races.get(key) or self._time(name, final=final)
        if isinstance(timed, JobExit):
            status = "not_run" if timed.status == "not_run" else "error"
            self._update(name, status=status, reason=f"it could not be timed: {timed.reason}")
            return None
        shift = measure_shift(_by_sample(timed.base), _by_sample(timed.candidate))
        self._kept[name] = kept.model_copy(update={"races": kept.races | {key: timed}})
        self._update(BASE, timing=_timing(timed.base, 0, 0))
        if name != BASE:
            self._update(name, timing=_timing(timed.candidate, shift.value, shift.margin(0.025)))
        budget = self._goal.latency_budget_ms or math.inf
        return Race(shift, timed.candidate.p99_ms <= budget, timed.base.p99_ms <= budget)

    def _make(self, variant: Variant) -> Candidate:
        name, order = name_of(variant), self._source.order(variant)
        blank = Candidate(name=name, settings=redact_values(self._source.settings(variant)), status="not_run")
        if (seconds := self._seconds_left()) <= 0:
            return blank.model_copy(update={"reason": "the time limit was reached"})
        progress.report(f"making {name}")
        (log := self._folder / f"{file_name(name)}.log").unlink(missing_ok=True)
        shutil.rmtree(self.path(name), ignore_errors=True)  # an earlier run may have gone further, with other settings
        until = "verify" if self._source.can_build else "check"
        outcome = run_child(order.command, order.source, self.path(name), order.overrides, log, seconds, until=until)
        if outcome.bundle:
            return judge(blank, open_bundle(outcome.bundle, check_files=False), self.bundle(BASE))
        if outcome.status == "timeout" and self._seconds_left() <= 0:
            return blank.model_copy(update={"status": "timeout", "reason": "it was stopped at the time limit"})
        return blank.model_copy(update={"status": outcome.status, "reason": outcome.reason})

    def _time(self, name: str, *, final: bool) -> Timed | JobExit:
        if not final and self._seconds_left() <= 0:
            return JobExit("not_run", reason="the time limit was reached")
        progress.report(f"timing {name}")
        request = {"base": str(self.path(BASE)), "candidate": str(self.path(name)), "goal": dict(self._goal)}
        with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
            ended = run_program("trt_pipeline.tuning.worker", request, Path(scratch), len, timeout=_MOST_SECONDS)
        result = ended.result or {"error": ended.explain("its process")}
        return JobExit("error", reason=result["error"]) if "error" in result else Timed(**result)

    def _seconds_left(self) -> float:
        seconds = min(self._deadline - time.monotonic(), _MOST_SECONDS)
        self.is_cut_short |= seconds <= 0
        return seconds

    def _base_graphs(self) -> dict[str, str]:
        return {name: sha for name, sha in self.bundle(BASE).manifest.files.items() if name.startswith("graphs/")}

    def _record(self, name: str) -> Path:
        return self._folder / f"{file_name(name)}.json"

    def _read(self, name: str, mark: str) -> _Kept | None:
        """Only a verdict stands. An error or a timeout may have been the host's fault, so it is tried again."""
        with suppress(OSError, ValueError, InputError):
            kept = _Kept.model_validate_json(self._record(name).read_bytes())
            if kept.fingerprint == mark and kept.candidate.status in ("passed", "failed"):
                if kept.candidate.status == "passed":
                    open_bundle(self.path(name))
                return kept
        return None

    def _update(self, name: str, **changes: object) -> None:
        kept = self._kept[name]
        self._keep(kept.model_copy(update={"candidate": kept.candidate.model_copy(update=changes)}))
        if name != BASE:
            self._on_candidate(self._kept[name].candidate)

    def _keep(self, kept: _Kept) -> None:
        self._kept[kept.candidate.name] = kept
        write_text(self._record(kept.candidate.name), kept.model_dump_json())


def _by_sample(side: Side) -> list[list[float]]:
    return [[milliseconds / side.batch for milliseconds in times] for times in side.rounds]


def _timing(side: Side, shift: float, margin: float) -> CandidateTiming:
    return CandidateTiming(
        batch=side.batch,
        milliseconds=statistics.median(map(statistics.median, side.rounds)),
        p99_ms=side.p99_ms,
        ratio=math.exp(shift),
        ratio_interval=(math.exp(shift - margin), math.exp(shift + margin)),
        cuda_graph=side.cuda_graph,
    )
