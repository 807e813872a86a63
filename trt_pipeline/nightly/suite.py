"""Running a suite: every job, its gates, and the record of the night."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from trt_pipeline.bundle.reader import MANIFEST, Bundle, open_bundle
from trt_pipeline.errors import InputError, suggest
from trt_pipeline.nightly import history, ranking
from trt_pipeline.nightly.baselines import is_named, is_promotable, promote_bundle
from trt_pipeline.nightly.child import JobExit
from trt_pipeline.nightly.fleet import run_on_fleet
from trt_pipeline.nightly.gates import compare
from trt_pipeline.nightly.layout import SuitePaths
from trt_pipeline.nightly.local import run_here
from trt_pipeline.nightly.results import JobResult, Ranking, SuiteResult
from trt_pipeline.nightly.resume import fingerprint, read_state, still_stands
from trt_pipeline.nightly.suite_file import SuiteJob, file_name, load_suite
from trt_pipeline.nightly.suite_formats import REPORTS, write_reports
from trt_pipeline.storage import write_text
from trt_pipeline.text import printable


def run_suite(
    suite: str | Path,
    output: str | Path | None = None,
    *,
    resume: bool = False,
    promote: bool = False,
    accept: Iterable[str] = (),
    ray_address: str | None = None,
    on_job: Callable[[JobResult], None] = lambda result: None,
) -> SuiteResult:
    """Run a suite file into the folder `output` (by default `out/<name>`). A job that fails is a result, not an error.

    `resume` keeps the verdicts of the last run there. `promote` makes each job that passed its own baseline, and
    `accept` does so for the jobs that it names, even if they regressed. With `ray_address`, the engines are built
    and run on that cluster. `on_job` is told each result as it comes.
    """
    path, patterns = Path(suite).expanduser(), [accept] if isinstance(accept, str) else list(accept)
    settings, jobs = load_suite(path)
    name = settings.name or path.stem
    folder = (Path(output).expanduser() if output else Path("out", file_name(name))).absolute()
    layout = SuitePaths(
        folder, settings.baselines or folder / "baselines", settings.history or folder / "history.jsonl"
    )
    _require_known(patterns, jobs)
    with _claimed(layout, jobs):
        earlier = read_state(layout) if resume else None
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        state = SuiteResult(name=name, folder=str(folder), run=uuid.uuid4().hex, started=started)
        prints = {
            job.name: fingerprint(
                job.recipe, job.overrides, settings.until, settings.require_gpu, job.thresholds.model_dump()
            )
            for job in jobs
        }
        kept = [job for job in (earlier.jobs if earlier else []) if still_stands(job, prints.get(job.name), layout)]
        if earlier and kept:
            state = state.model_copy(update={"run": earlier.run, "started": earlier.started})
        results: dict[str, JobResult] = {result.name: result for result in kept}

        def save(**changes: object) -> SuiteResult:
            current = state.model_copy(update={"jobs": [results[j.name] for j in jobs if j.name in results], **changes})
            write_text(layout.state, current.model_dump_json(indent=1) + "\n")
            return current

        for result in kept:
            on_job(result)
        pending = [job for job in jobs if job.name not in results]
        for job in pending:
            layout.log(job).unlink(missing_ok=True)
        save()
        for report in REPORTS:  # or a run that is cut short would leave the last one's verdict on show
            (folder / report).unlink(missing_ok=True)
        if ray_address is None or not pending:
            runner = run_here(settings, pending, layout)
        else:
            runner = run_on_fleet(settings, pending, layout, ray_address)
        with closing(runner) as outcomes:
            for job, outcome in outcomes:
                results[job.name] = _judge(job, outcome, layout).model_copy(update={"fingerprint": prints[job.name]})
                save()
                on_job(results[job.name])
        for job in jobs:
            if (result := results[job.name]).bundle and is_promotable(result, promote, patterns):
                promote_bundle(folder / result.bundle, layout.baseline(job))
                results[job.name] = result.model_copy(update={"promoted": True})
                save()
        final = save(finished=True, fastest=_fastest([results[job.name] for job in jobs], layout))
        history.append_run(layout.history, final)
        write_reports(final, history.read_runs(layout.history, name))
        return final


def _require_known(patterns: Sequence[str], jobs: Sequence[SuiteJob]) -> None:
    names = [job.name for job in jobs]
    for pattern in patterns:
        if not any(is_named(name, [pattern]) for name in names):
            raise InputError(f"--accept {pattern}: the suite has no such job. {suggest(pattern, names)}")


@contextmanager
def _claimed(layout: SuitePaths, jobs: Sequence[SuiteJob]) -> Iterator[None]:
    """One run at a time may use a folder, and it must not be one where a run would overwrite other things."""
    folder = layout.output
    if not _starts_as_ours(layout.state):
        for path in (layout.state, *(folder / name for name in (MANIFEST, *REPORTS)), *map(layout.log, jobs)):
            if os.path.lexists(path):
                raise InputError(f"{folder} has a {layout.relative(path)} that no suite wrote. Choose another -o.")
    if layout.history.is_file() and layout.history.stat().st_size and not _starts_as_ours(layout.history):
        raise InputError(f"{layout.history} is not a suite's history. Name another file under history.")
    if layout.baselines.resolve().is_relative_to((folder / "bundles").resolve()):
        raise InputError(f"the baselines in {layout.baselines} would be overwritten by each run. Keep them elsewhere.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".suite.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"another suite is running in {folder}. Wait for it, or choose another -o.") from error
    try:
        yield
    finally:
        lock.release()


def _starts_as_ours(path: Path) -> bool:
    """Only the first key is read, so that a damaged file, or one of a later format, still counts."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb'\{\s*"format_version":', file.read(64)))


def _judge(job: SuiteJob, outcome: JobExit, layout: SuitePaths) -> JobResult:
    log = layout.log(job)
    fields: dict[str, object] = {
        "name": job.name,
        "model": job.model,
        "variant": job.variant,
        "gpu_type": job.gpu,
        "status": outcome.status,
        "reason": printable(outcome.reason),
        "seconds": round(outcome.seconds, 1),
        "log": layout.relative(log) if log.exists() else None,
    }
    if outcome.bundle:
        bundle = open_bundle(outcome.bundle, check_files=False)
        manifest = bundle.manifest
        fields |= {
            "bundle": layout.relative(bundle.path),
            "figures": ranking.figures(manifest),
            "stages_not_run": [stage for stage, record in manifest.stages.items() if record.status == "not_run"],
            "warnings": manifest.warnings,
            **_gate(bundle, layout.baseline(job), job),
        }
    return JobResult.model_validate(fields)


def _gate(bundle: Bundle, baseline: Path, job: SuiteJob) -> dict[str, object]:
    if stage := bundle.manifest.failed_stage:
        return {"status": "failed", "reason": f"{stage}: {bundle.manifest.stages[stage].reason}"}
    if not baseline.exists():
        return {"status": "passed", "reason": "there was no baseline to compare with"}
    try:
        report = compare(baseline, bundle, job.thresholds)
    except InputError as error:
        return {"status": "error", "reason": f"{error} To start afresh, delete the baseline {baseline}."}
    reasons = [f"{finding.title}: {finding.detail}" for finding in report.objections]
    more = f" (and {len(reasons) - 1} more)" if len(reasons) > 1 else ""
    status = {"pass": "passed", "fail": "regressed", "inconclusive": "inconclusive"}[report.verdict]
    return {"status": status, "reason": reasons[0] + more if reasons else "", "gates": report}


def _fastest(results: Sequence[JobResult], layout: SuitePaths) -> list[Ranking]:
    """Among variants that were verified, and did not regress unless that was accepted."""
    rankings = []
    for model in dict.fromkeys(result.model for result in results):
        variants = [result for result in results if result.model == model]
        passing = [
            (result.variant, open_bundle(layout.output / result.bundle, check_files=False).manifest)
            for result in variants
            if result.ok and result.bundle and result.figures.latency_ms
        ]
        if len({result.variant for result in variants}) > 1:
            rankings += ranking.rank_variants(model, passing)
    return rankings
