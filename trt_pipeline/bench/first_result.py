"""How long a service waits for its first result, without the runtime cache and with it."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path
from time import perf_counter

from trt_pipeline.bench.cases import Workload, real_inputs
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.gpu.engine import open_engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.records.bench import FirstResult


def time_first_result(bundle: Bundle, workload: Workload) -> FirstResult:
    """In a cache of its own, so that the first load is cold whatever ran before, and the user's cache is kept."""
    feeds = real_inputs(bundle, workload)

    def start(cache: Path) -> float:
        started = perf_counter()
        with open_engine(bundle.path, bundle.engine, cache) as engine, closing(Execution(engine)) as execution:
            execution.infer(feeds, workload.profile)
            return round(1000 * (perf_counter() - started), 1)

    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as scratch:
        # A process starts CUDA, imports TensorRT and loads plugins once, so neither time may include those.
        # Nothing is compiled until there is an execution context.
        with open_engine(bundle.path, bundle.engine, Path(scratch, "unused")):
            pass
        cache = Path(scratch, "kernels")
        return FirstResult(case=workload.name, cold_ms=start(cache), warm_ms=start(cache))
