"""Running jobs on a Ray cluster.

The driver has the models and samples, so it runs the stages up to `check`, once for all GPU types. Each checked
bundle then travels through Ray's object store to a node with the right GPU, which rebuilds it and sends back
the files that are new. No file system is shared.
"""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.manifest import STAGES
from trt_pipeline.bundle.publish import own_files, publish, staging
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.child import GRACE_SECONDS
from trt_pipeline.errors import HostError, InputError
from trt_pipeline.nightly.baselines import copy_files
from trt_pipeline.nightly.child import JobExit, run_child
from trt_pipeline.nightly.layout import SuitePaths
from trt_pipeline.nightly.local import Outcomes
from trt_pipeline.nightly.suite_file import Suite, SuiteJob
from trt_pipeline.recipe.load import load_recipe
from trt_pipeline.version import __version__

#: How often Ray repeats a job whose worker or node died.
RETRIES = 2
_POLL_SECONDS = 1.0

Files = dict[str, bytes]


@dataclass
class _Task:
    job: SuiteJob
    checked: Bundle
    cpu_seconds: float
    node_last_seen: float = field(default_factory=time.monotonic)
    #: When any job last ended.
    last_progress: float = field(default_factory=time.monotonic)


def run_on_fleet(suite: Suite, jobs: Sequence[SuiteJob], layout: SuitePaths, address: str) -> Outcomes:
    if suite.until not in (None, STAGES[-1]):
        raise InputError(f'a cluster runs every stage, and the suite says "until: {suite.until}". Drop that or --ray.')
    groups: dict[tuple[str, str], list[SuiteJob]] = {}
    for job in jobs:
        groups.setdefault((job.model, job.variant), []).append(job)
    with _connected(address) as ray, tempfile.TemporaryDirectory(prefix=".checked-", dir=layout.output) as scratch:
        running: dict[Any, _Task] = {}
        try:
            for number, group in enumerate(groups.values()):
                yield from _dispatch(ray, group, Path(scratch, str(number)), layout, running)
                yield from _collect(ray, running, layout, suite.node_timeout, patience=0)
            while running:
                yield from _collect(ray, running, layout, suite.node_timeout, patience=_POLL_SECONDS)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Join a running cluster, or use the connection that the caller has made. A cluster is never started."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise HostError('a cluster needs Ray. Install this package with its "ray" extra.') from error
    if ray.is_initialized():
        yield ray
        return
    if address in ("", "local"):
        raise InputError('--ray takes the address of a running cluster, such as HOST:6379, or "auto".')
    try:
        ray.init(address=address, logging_level="error", log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise HostError(f'cannot join the Ray cluster at "{address}": {error}') from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _dispatch(ray: Any, group: list[SuiteJob], folder: Path, layout: SuitePaths, running: dict[Any, _Task]) -> Outcomes:
    """Run the CPU stages of jobs that differ only in their GPU type, and start the rest of each."""
    first = group[0]
    outcome = run_child("run", first.recipe, folder, first.overrides, layout.log(first), first.timeout, until="check")
    for job in group[1:]:
        layout.log(job).write_bytes(layout.log(first).read_bytes())
    if outcome.bundle is None:
        yield from ((job, outcome) for job in group)
        return
    checked = open_bundle(outcome.bundle, check_files=False)
    if checked.manifest.failed_stage:
        yield from ((job, replace(outcome, bundle=_store(checked, {}, layout.bundle(job)))) for job in group)
        return
    try:
        build = load_recipe(first.recipe, first.overrides).build
        plugins = {library.name: library.read_bytes() for library in build.plugins}
    except (InputError, OSError) as error:
        yield from ((job, JobExit("error", reason=str(error), seconds=outcome.seconds)) for job in group)
        return
    files = ray.put({name: checked.file(name).read_bytes() for name in own_files(checked.path)})
    for job in group:
        # A whole GPU keeps other tasks off it, and a fresh worker leaves nothing behind on it.
        remote = ray.remote(num_gpus=1, accelerator_type=job.gpu, max_retries=RETRIES, max_calls=1)(_on_node)
        reference = remote.remote(files, plugins, build.backend, job.timeout, __version__)
        running[reference] = _Task(job, checked, outcome.seconds)


def _on_node(files: Files, plugins: Files, backend: str, timeout: float, version: str) -> tuple[JobExit, Files, bytes]:
    """Returns how it went, the bundle's new files, and the log."""
    if version != __version__:
        return JobExit("error", reason=f"the node has trt-pipeline {__version__}, and the driver {version}."), {}, b""
    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        source, libraries, log = Path(name, "checked"), Path(name, "plugins"), Path(name, "log")
        _unpack(files, source)
        _unpack(plugins, libraries)
        overrides = [f"build.backend={backend}", f"build.plugins={json.dumps([str(libraries / n) for n in plugins])}"]
        outcome = run_child("rebuild", source, Path(name, "built"), overrides, log, timeout, require_gpu=True)
        built = (
            {path: (outcome.bundle / path).read_bytes() for path in own_files(outcome.bundle)} if outcome.bundle else {}
        )
        return outcome, {path: data for path, data in built.items() if data != files.get(path)}, log.read_bytes()


def _collect(ray: Any, running: dict[Any, _Task], layout: SuitePaths, node_timeout: float, patience: float) -> Outcomes:
    if not running:
        return
    finished, _ = ray.wait(list(running), num_returns=len(running), timeout=patience)
    for reference in finished:
        task = running.pop(reference)
        yield task.job, _receive(ray, reference, task, layout)
    # Ray itself would wait for ever, for a node that never comes or a GPU that someone else never frees.
    resources, now = ray.cluster_resources(), time.monotonic()
    longest = (RETRIES + 1) * (max((task.job.timeout for task in running.values()), default=0) + GRACE_SECONDS)
    for reference, task in list(running.items()):
        gpu = task.job.gpu or "GPU"
        if resources.get(f"accelerator_type:{gpu}" if task.job.gpu else "GPU"):
            task.node_last_seen = now
        if finished:
            task.last_progress = now
        if now - task.node_last_seen > node_timeout:
            types = sorted(name.partition(":")[2] for name in resources if name.startswith("accelerator_type:"))
            reason = (
                f"the cluster had no {gpu} node for {node_timeout:g} s (its GPU types: {', '.join(types) or 'none'})."
            )
            outcome = JobExit("error", reason=f"{reason} Add one, or raise node_timeout.")
        elif now - task.last_progress > node_timeout + longest:
            reason = f"no {gpu} came free in {now - task.last_progress:.0f} s. See what else runs on the cluster."
            outcome = JobExit("timeout", reason=reason)
        else:
            continue
        ray.cancel(reference, force=True)
        del running[reference]
        yield task.job, replace(outcome, seconds=task.cpu_seconds)


def _receive(ray: Any, reference: Any, task: _Task, layout: SuitePaths) -> JobExit:
    try:
        answer: tuple[JobExit, Files, bytes] = ray.get(reference)
    except ray.exceptions.RayError as error:
        return JobExit("error", reason=f"Ray could not run it: {error}", seconds=task.cpu_seconds)
    outcome, files, log = answer
    with layout.log(task.job).open("ab") as file:
        file.write(log)
    bundle = _store(task.checked, files, layout.bundle(task.job)) if outcome.bundle else None
    return replace(outcome, bundle=bundle, seconds=outcome.seconds + task.cpu_seconds)


def _store(checked: Bundle, new: Files, destination: Path) -> Path:
    """Publish the checked bundle with a node's files over it."""
    with staging(destination) as folder:
        copy_files(checked, folder)
        _unpack(new, folder)
        publish(folder, destination)
    return destination


def _unpack(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
