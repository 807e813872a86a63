"""From a recipe, or from a bundle that was tuned without a GPU, to the fastest bundle that is still right."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from trt_pipeline import host
from trt_pipeline.bundle.manifest import Stage
from trt_pipeline.bundle.publish import require_replaceable, staging
from trt_pipeline.bundle.reader import MANIFEST, Bundle, open_bundle
from trt_pipeline.bundle.usage import bundle_profiles
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.nightly.baselines import copy_files
from trt_pipeline.pipeline.job import Observer, StageFailed
from trt_pipeline.pipeline.on_gpu import benchmark
from trt_pipeline.pipeline.rebuild import rebuild
from trt_pipeline.pipeline.run import deliver, run
from trt_pipeline.records.tuning import BASE, Candidate, Goal, Tuning
from trt_pipeline.tuning.lab import ProcessLab
from trt_pipeline.tuning.publishing import assemble
from trt_pipeline.tuning.search import find_winner, prepare_all
from trt_pipeline.tuning.sources import FromBundle, FromRecipe, Source
from trt_pipeline.tuning.variants import name_of
from trt_pipeline.tuning.workloads import batch_sizes, workload_at


def tune(
    source: str | Path,
    output: str | Path | None = None,
    *,
    goal: str | None = None,
    batch: int | None = None,
    latency_budget_ms: float | None = None,
    time_limit: float | None = None,
    overrides: Iterable[str] = (),
    observer: Observer | None = None,
    on_candidate: Callable[[Candidate], None] = lambda candidate: None,
) -> Bundle:
    """Try variants of a recipe, or those that a bundle holds, and publish the fastest that is right into `output`.

    The base is always made, and its errors are as for `run`. After `time_limit` seconds no other is. A search that
    was stopped goes on where it was. If no candidate meets the budget, the base is published and `CheckFailed` raised.
    """
    deadline, path, assignments = (
        time.monotonic() + (time_limit or math.inf),
        Path(source).expanduser(),
        list(overrides),
    )
    path = path.parent if path.name == MANIFEST else path
    origin: Source = FromBundle(path, assignments) if path.is_dir() else FromRecipe(path, assignments)
    wanted = _goal(origin.goal, kind=goal, batch=batch, latency_budget_ms=latency_budget_ms)
    destination = Path(output).expanduser() if output else path if path.is_dir() else Path("out") / origin.name
    require_replaceable(destination.resolve())

    with _working_beside(destination) as folder:
        lab = ProcessLab(origin, wanted, folder, deadline, on_candidate)
        base = _make_base(origin, lab.path(BASE), destination, observer)
        profiles = bundle_profiles(base)
        workload_at(profiles, base.batch_axes, batch_sizes(profiles, base.batch_axes, wanted)[0])  # or it raises
        lab.adopt_base(base)
        changes, winner = origin.changes(base, wanted), None
        if base.manifest.stages["verify"].status == "passed":
            winner = name_of(find_winner(lab, changes))
            if not lab.prepare(()).timing:
                lab.race((), final=True)
            benchmark(lab.path(winner), observer=observer)
        else:
            prepare_all(lab, changes)
        tuning = Tuning(
            goal=wanted,
            candidates=[*lab.candidates, *origin.earlier],
            winner=winner,
            published=winner or BASE,
            gpu=host.require_gpu().name if winner else None,
            recipe=origin.written,
        )
        with staging(destination) as staged:
            bundle = deliver(assemble(staged, tuning, origin.graphs | lab.bundles, origin.unwritten), destination)
        if not lab.is_cut_short:
            shutil.rmtree(folder)
    _require_budget(tuning, bundle)
    return bundle


def _goal(stored: Goal | None, **given: object) -> Goal:
    try:
        return Goal.model_validate(
            dict(stored or {}) | {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        name = {"kind": "goal", "latency_budget_ms": "latency budget"}.get(key := str(problem["loc"][0]), key)
        raise InputError(f"the {name} {problem['msg'].removeprefix('Input ')}, not {problem['input']}.") from error


def _make_base(origin: Source, folder: Path, destination: Path, observer: Observer | None) -> Bundle:
    order = origin.order(())
    until: Stage = "verify" if origin.can_build else "check"
    shutil.rmtree(folder, ignore_errors=True)  # its stages are cached, and an earlier run may have gone further
    make = run if order.command == "run" else rebuild
    try:
        return make(order.source, folder, until=until, overrides=order.overrides, observer=observer)
    except StageFailed as failure:  # its evidence goes where that of `run` would
        with staging(destination) as staged:
            copy_files(failed := open_bundle(failure.bundle), staged)
            return deliver(Bundle(staged, failed.manifest), destination, keep_old=order.command == "rebuild")


@contextmanager
def _working_beside(destination: Path) -> Iterator[Path]:
    """A folder that a killed search leaves behind, for the next to go on from."""
    folder = destination.resolve().with_name(f".{destination.resolve().name}.tuning")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.with_name(f"{folder.name}.lock")).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another search is tuning {destination}. Wait for it, or choose another -o.") from error
    with lock:
        try:
            yield folder
        finally:
            if not any(folder.glob("*.json")):  # no candidate was made, so there is nothing to go on from
                shutil.rmtree(folder, ignore_errors=True)


def _require_budget(tuning: Tuning, bundle: Bundle) -> None:
    budget = tuning.goal.latency_budget_ms
    tails = {one.name: one.timing.p99_ms for one in tuning.candidates if one.timing and one.status == "passed"}
    if budget and tails.get(tuning.published, 0) > budget:
        best = min(tails, key=tails.__getitem__)
        raise CheckFailed(
            f"no candidate meets the latency budget of {budget:g} ms. The nearest is {best}, with a p99 of "
            f"{tails[best]:.3g} ms. {bundle.path} has the base, and every candidate's figures."
        )
