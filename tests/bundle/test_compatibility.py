import pytest

from tests.bundle.hosts import CASES, every_host_case, python_verdict, reason
from trt_pipeline import host
from trt_pipeline.bundle import compatibility
from trt_pipeline.errors import HostError
from trt_pipeline.records.engine import Backend, EngineRecord, Gpu


@every_host_case
def test_the_shared_table(case):
    assert reason(python_verdict(case)) == case["reason"]


def test_this_host_is_asked_for_the_backend_that_the_plan_needs(monkeypatch):
    engine = EngineRecord.model_construct(**CASES["the same host"]["engine"])
    gpu = Gpu(name="NVIDIA L4", architecture="sm_89", cuda_driver="13.0")
    installed = {"rtx": Backend(name="rtx", version="1.7.1.116")}
    monkeypatch.setattr(host, "require_gpu", lambda: gpu)
    monkeypatch.setattr(compatibility, "find_backend", installed.get)
    with pytest.raises(HostError, match=r"needs TensorRT 10\.16\.0\.72, which is not installed.*pip install"):
        compatibility.require_runnable(engine)
    installed["tensorrt"] = Backend(name="tensorrt", version="10.16.0.72")
    assert compatibility.require_runnable(engine) == gpu
