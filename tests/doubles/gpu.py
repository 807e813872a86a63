"""The `pretend_gpu` fixture, under which `verify`, `bench` and `Runner` run on any host, in this process.

Plans still come from the real builder. Its times are simulated, so they test arithmetic and are never figures.
After each test it fails on any misuse, leak or unbalanced context.
"""

import sys
from types import SimpleNamespace

import pytest

from tests.doubles import cuda
from trt_pipeline import host
from trt_pipeline.records.engine import Gpu

#: Overrides for `run` that keep a pretend benchmark short.
QUICK_BENCH = ("bench.warm_up_seconds=0", "bench.min_rounds=3", "bench.max_rounds=3")


class NvmlError(Exception): ...


class PretendGpu(cuda.Device):
    """Tests steer it through its attributes."""

    def __init__(self):
        super().__init__()
        self.info = Gpu(name="Pretend GPU", architecture="sm_89", cuda_driver="13.0")
        #: The time of one run, from its input shapes. A run outside a CUDA graph takes `launch_penalty` times that.
        self.latency_ms = lambda shapes: 40.0 + 10.0 * (*max(shapes.values(), key=len), 1)[0]
        self.launch_penalty = 1.0
        #: A factor on that time, from an engine's graph and the range of its profile.
        self.slowdown = lambda model, profile: 1.0
        #: Called with each graph that is loaded, to plant a fault in the engine.
        self.tamper = lambda model: None
        #: A CUDA error that the next run of an engine causes.
        self.next_fault = None
        #: Outputs that TensorRT keeps in host memory.
        self.host_tensors = set()
        self.throttle_reasons, self.pids = 0, [4242]
        #: The profile and shapes of each call of `execute_async_v3`.
        self.runs = []
        #: How often TensorRT-RTX had to compile kernels, and how many contexts there is memory for.
        self.compilations, self.max_contexts = 0, 1000
        self.standard_plugins = False
        #: As for the TensorRT-RTX plans in `tests/released/`, which refuse a context that allocates for itself.
        self.plans_require_user_allocation = False
        self.plans = {}
        self.nvml_users = 0

    def learn_plan(self, folder, record):
        """Nothing can run a plan without a GPU, so the graph that it was built from stands in."""
        from trt_pipeline.graph.io import load_model

        model = load_model(folder / ("debug.onnx" if (folder / "debug.onnx").exists() else "graphs/precision.onnx"))
        self.tamper(model)
        self.plans[record.sha256] = model, self.plans.get(record.sha256, (None, record))[1]

    def nvml(self):
        def count(change):
            self.nvml_users += change

        def unsupported(*arguments):
            raise NvmlError("Not Supported")

        return cuda.module(
            "pynvml",
            NVMLError=NvmlError,
            NVML_CLOCK_SM=1,
            NVML_CLOCK_MEM=2,
            NVML_TEMPERATURE_GPU=0,
            nvmlInit=lambda: count(1),
            nvmlShutdown=lambda: count(-1),
            nvmlSystemGetDriverVersion=lambda: "0.0",
            nvmlDeviceGetHandleByPciBusId=lambda bus: bus,
            nvmlDeviceGetClockInfo=lambda device, clock: 1000 * clock,
            nvmlDeviceGetTemperatureV=unsupported,
            nvmlDeviceGetTemperature=lambda device, sensor: 50,
            nvmlDeviceGetPowerUsage=lambda device: 100_000,
            nvmlDeviceGetCurrentClocksEventReasons=unsupported,
            nvmlDeviceGetCurrentClocksThrottleReasons=lambda device: self.throttle_reasons,
            nvmlDeviceGetComputeRunningProcesses=lambda device: [SimpleNamespace(pid=pid) for pid in self.pids],
            nvmlDeviceGetGraphicsRunningProcesses=lambda device: [],
        )

    def assert_clean(self):
        super().assert_clean()
        assert not self.nvml_users, "NVML was not shut down"


def install(monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    from tests.doubles.runtime import tensorrt_module
    from trt_pipeline.gpu import engine

    gpu, load = PretendGpu(), engine.Engine.__init__

    def learn_and_load(self, cuda, folder, record, *rest):
        gpu.learn_plan(folder, record)
        load(self, cuda, folder, record, *rest)

    gpu.tensorrt = tensorrt_module(gpu)
    for stand_in in (cuda.pycuda_driver(gpu), cuda.cuda_bindings_driver(gpu), gpu.nvml()):
        monkeypatch.setitem(sys.modules, stand_in.__name__, stand_in)
    monkeypatch.setattr(host, "require_gpu", lambda: gpu.info)
    monkeypatch.setattr(engine, "import_tensorrt", lambda backend: gpu.tensorrt)
    monkeypatch.setattr(engine.Engine, "__init__", learn_and_load)
    return gpu


@pytest.fixture
def pretend_gpu(monkeypatch):
    gpu = install(monkeypatch)
    yield gpu
    gpu.assert_clean()
