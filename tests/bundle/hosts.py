"""The one table of plans and hosts that both the Python and the C++ checks are held to."""

import json
from pathlib import Path

import pytest

from trt_pipeline.bundle.compatibility import incompatibility
from trt_pipeline.records.engine import Backend, EngineRecord, Gpu

CASES = json.loads(Path(__file__).with_name("host_cases.json").read_text())
every_host_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def python_verdict(case):
    host = case["host"]
    return incompatibility(
        EngineRecord.model_construct(**case["engine"]),
        Backend(name=host["backend"], version=host["version"]),
        Gpu(name=host["gpu"], architecture=host["architecture"], cuda_driver="13.0"),
    )


def reason(verdict):
    """The sentence before the advice."""
    return verdict.partition(" Run ")[0] if verdict else None
