"""The engine against the oracle's golden outputs, through Polygraphy's Comparator."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.comparator import Comparator
from polygraphy.datatype import DataType
from polygraphy.logger import G_LOGGER

from trt_pipeline.bundle.golden import read_case, read_rollout
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.gpu.engine import open_engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.gpu.stream import Stream
from trt_pipeline.inputs.state.rolling import Rolling
from trt_pipeline.records.check import CheckRecord, Drift, GoldenCase
from trt_pipeline.records.comparison import Comparison, Criteria, Trial
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.outputs import compare_outputs, require_known_kinds
from trt_pipeline.tasks.summary import empty_output_warnings, summarise


def verify_engine(bundle: Bundle, evidence: Path) -> CheckRecord:
    """Run every golden case in its own profile. After a failure, `evidence/fault` gets what shows its start."""
    assert bundle.manifest.signature
    require_known_kinds(bundle.manifest.signature)
    criteria, golden = bundle.manifest.criteria, bundle.manifest.golden
    with open_engine(bundle.path, bundle.engine) as engine, closing(Execution(engine, specialised=True)) as execution:
        trials = [_try_case(execution, bundle, case, criteria) for case in golden]
        failed = [pair for pair in zip(golden, trials, strict=True) if not pair[1].passed]
        rolled = [] if failed else list(_roll(execution, bundle))
    if not failed:
        trials += [trial for trial, _ in rolled]
        return CheckRecord(
            criteria=criteria,
            trials=trials,
            summary=summarise(trials, criteria),
            warnings=empty_output_warnings(trials, criteria),
            drifts=[drift for _, drift in rolled],
        )

    from trt_pipeline.gpu.debug_build import localise_engine

    # A debug build holds every tensor at once, so it gets the smallest case that fails.
    smallest, _ = min(failed, key=lambda pair: sum(map(math.prod, pair[1].shapes.values())))
    fault, errors, warnings = localise_engine(bundle, smallest, criteria, evidence)
    return CheckRecord(criteria=criteria, trials=trials, warnings=warnings, fault=fault, errors_along_graph=errors)


def _roll(execution: Execution, bundle: Bundle) -> Iterator[tuple[Trial, Drift]]:
    """The golden sequences, with the state on the GPU as a service keeps it."""
    check, signature = bundle.manifest.check, bundle.signature
    assert check
    criteria = signature.judged_by(check.quantised_criteria or check.criteria)  # these are the FP32 model's answers
    for drift in (drift for drift in check.drifts if drift.file):
        rollout = read_rollout(bundle, drift)
        with Stream(execution, signature, nullcontext) as stream:
            # A model that gives only its state has nothing else to judge, so that comes back to the host.
            step = Rolling(execution.infer, signature) if signature.gives_only_state else stream.run
            comparisons, errors = rollout.compare(list(map(step, rollout.steps)), criteria)
        case = f"{drift.steps} steps of {drift.sample}"
        yield Trial(subject="engine", case=case, shapes={}, comparisons=comparisons), Drift.of(drift.sample, errors)


class _PolygraphyRunner(BaseRunner):  # type: ignore[misc]
    """An open `Execution`, in one profile, as a runner that Polygraphy can drive."""

    def __init__(self, execution: Execution, profile: int, feeds: Tensors) -> None:
        super().__init__(name="engine")
        self._execution, self._profile, self._feeds = execution, profile, feeds

    def get_input_metadata_impl(self) -> Any:
        # Those of the feeds, or Polygraphy would cast and transpose a wrong one until it fits.
        metadata = TensorMetadata()
        for name, values in self._feeds.items():
            metadata.add(name, DataType.from_dtype(values.dtype, "numpy"), values.shape)
        return metadata

    def infer_impl(self, feed_dict: Tensors) -> dict[str, Array]:
        started = time.perf_counter()
        outputs = self._execution.infer(feed_dict, self._profile)
        self.inference_time = time.perf_counter() - started
        # Polygraphy has no numpy form of bfloat16 or FP8, and float32 holds their values exactly.
        return {
            name: values.astype(np.float32) if values.dtype.type.__module__ == "ml_dtypes" else values
            for name, values in outputs.items()
        }


@dataclass(frozen=True)
class _Verdict:
    """Polygraphy takes any result that has a truth value."""

    comparisons: list[Comparison]

    def __bool__(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)


def _try_case(execution: Execution, bundle: Bundle, case: GoldenCase, criteria: Criteria) -> Trial:
    feeds, expected = read_case(bundle, case)

    def judge(actual: Any, oracle: Any) -> dict[str, _Verdict]:
        # One verdict for the case, because several outputs together make up a set of detections.
        return {case.name: _Verdict(compare_outputs(dict(oracle.items()), dict(actual.items()), criteria))}

    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):  # it logs to stdout, which --json owns
        results = Comparator.run([_PolygraphyRunner(execution, case.profile, feeds)], data_loader=[feeds])
        results.add([expected], runner_name="oracle")
        [accuracy] = Comparator.compare_accuracy(results, compare_func=judge)
    [verdicts] = accuracy["engine", "oracle"]
    shapes = {name: values.shape for name, values in feeds.items()}
    return Trial(subject="engine", case=case.name, shapes=shapes, comparisons=verdicts[case.name].comparisons)
