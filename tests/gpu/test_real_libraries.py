"""The doubles offer only the names that the package uses, so each of those must be in the real library."""

import inspect
import json
import re
import subprocess
import sys
import tarfile
from unittest.mock import Mock

import pytest

from tests.doubles import cuda
from tests.doubles.gpu import PretendGpu
from tests.doubles.tracing import Trace
from trt_pipeline.gpu import telemetry
from trt_pipeline.pipeline.on_gpu import benchmark

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
DESCRIBE = """
import importlib, inspect, json, sys
real = importlib.import_module(sys.argv[1])
def describe(value):
    if inspect.isclass(value):
        return dir(value)
    return len(inspect.signature(value).parameters) if callable(value) else value
print(json.dumps({name: describe(getattr(real, name)) for name in sys.argv[2:]}))
"""


def describe_real(folder, package, module, names):
    """A constant's value, a function's number of parameters, or a class's members."""
    subprocess.run([*PIP, "install", "--no-compile", "--target", folder, package], check=True)
    output = subprocess.check_output([sys.executable, "-c", DESCRIBE, module, *names], env={"PYTHONPATH": str(folder)})
    return json.loads(output)


def members(double):
    return {name: value for name, value in vars(double).items() if not name.startswith("__")}


def test_pycuda_binds_every_name_that_we_use(pretend_gpu, bundle, tmp_path, monkeypatch):
    trace = Trace()
    monkeypatch.setitem(sys.modules, "pycuda.driver", trace.watch(sys.modules["pycuda.driver"]))
    monkeypatch.setattr("trt_pipeline.gpu.driver.atexit", Mock())
    benchmark(bundle, batch_sizes=[1])
    used = {step[1] for chain in trace.uses for step in chain if step[0] == "get"} | {"Error", "MemoryError"}
    used.discard("__spec__")  # the import system asks for it
    assert used >= set(members(cuda.pycuda_driver(pretend_gpu)))

    subprocess.run([*PIP, "download", "--no-deps", "--no-binary", "pycuda", "-d", tmp_path, "pycuda"], check=True)
    with tarfile.open(next(tmp_path.glob("pycuda-*.tar.gz"))) as release:
        [wrapper] = [name for name in release.getnames() if name.endswith("wrapper/wrap_cudadrv.cpp")]
        source = release.extractfile(wrapper).read().decode()
    bound = re.findall(r'(?:(?:def|add_property|>)\s*\(\s*"|DEF_SIMPLE_\w+\(|DECLARE_EXC\()(\w+)', source)
    assert used - set(bound) == set()


def test_cuda_bindings_has_the_graph_functions(tmp_path):
    double = members(cuda.cuda_bindings_driver(cuda.Device()))
    real = describe_real(tmp_path, "cuda-bindings", "cuda.bindings.driver", double)
    assert set(double["CUstreamCaptureMode"].__members__) <= set(real["CUstreamCaptureMode"])
    functions = [name for name in double if name.startswith("cu")]
    assert [real[name] for name in functions] == [len(inspect.signature(double[name]).parameters) for name in functions]


def test_nvml_has_the_functions_and_the_bits(tmp_path):
    double = members(PretendGpu().nvml())
    reasons = "SwPowerCap HwSlowdown SyncBoost SwThermalSlowdown HwThermalSlowdown HwPowerBrakeSlowdown"
    bits = [f"nvmlClocksEventReason{reason}" for reason in reasons.split()]
    real = describe_real(tmp_path, "nvidia-ml-py", "pynvml", [*double, *bits])
    assert [real[name] for name in bits] == list(telemetry._THROTTLING)
    assert all(real[name] == value for name, value in double.items() if name.startswith("NVML_"))
