"""trtexec comes only with NVIDIA's own packages, so a script that takes the same flags stands in."""

import os
import shlex
import sys

import pytest

from trt_pipeline.errors import HostError
from trt_pipeline.pipeline.on_gpu import benchmark

VERSION_10 = "--noDataTransfers --useSpinWait --useCudaGraph"
VERSION_11 = f"{VERSION_10} --includeDataTransfers --noSpinWait --noCudaGraph"
RTX = f"{VERSION_10} --includeDataTransfers --noSpinWait --rtxCudaGraphStrategy=spec --specializeStrategyDS"
SCRIPT = """#!{python} -IS
import os, sys
if "--help" in sys.argv:
    sys.exit(print({usage!r}))
flags = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
assert os.path.isfile(flags["--loadEngine"]) and flags["--shapes"] == "'x':2x4x8"
assert os.path.getsize(flags["--loadInputs"].removeprefix("'x':")) == 2 * 4 * 8 * 4
print({report!r})
"""


@pytest.fixture
def trtexec(tmp_path, monkeypatch):
    def install(usage, report):
        (tmp_path / "tensorrt_rtx").write_text(SCRIPT.format(python=sys.executable, usage=usage, report=report))
        (tmp_path / "tensorrt_rtx").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path) + os.pathsep + os.defpath)
    return install


def bench(bundle, **options):
    return benchmark(bundle, batch_sizes=[2], streams=1, trtexec=True, **options).manifest.bench


@pytest.mark.parametrize(
    ("usage", "cuda_graph", "flags"),
    [
        (VERSION_10, True, ["--noDataTransfers", "--useSpinWait", "--useCudaGraph"]),
        (VERSION_10, False, ["--noDataTransfers", "--useSpinWait"]),
        (VERSION_11, True, []),
        (VERSION_11, False, ["--noCudaGraph"]),
        (f"{VERSION_11} --allocationStrategy=spec", True, ["--allocationStrategy=profile"]),
        (RTX, True, ["--rtxCudaGraphStrategy=wholeGraph", "--specializeStrategyDS=eager"]),
        (RTX, False, ["--rtxCudaGraphStrategy=disable", "--specializeStrategyDS=eager"]),
    ],
)
def test_settings_match_ours_in_every_version(pretend_gpu, bundle, trtexec, usage, cuda_graph, flags):
    trtexec(usage, "[I] Throughput: 16.6667 qps")
    record = bench(bundle, cuda_graph=cuda_graph)
    result = record.cases[0].trtexec
    assert shlex.split(result.command)[:2] == ["tensorrt_rtx", "--loadEngine=model.plan"]
    assert shlex.split(result.command)[6:] == flags
    assert result.ratio == 1 and not record.warnings


def test_missing_the_target_is_a_warning(pretend_gpu, bundle, trtexec):
    trtexec(VERSION_11, "[I] Throughput: 20 qps")
    assert bench(bundle).warnings == ["profile0-batch2 reached 0.8333 of trtexec's throughput, under 0.98."]


def test_our_figures_survive_its_failure(pretend_gpu, bundle, trtexec):
    trtexec(VERSION_11, "[E] Engine deserialization failed\n&&&& FAILED")
    record = bench(bundle)
    assert record.cases[0].trtexec is None and "Engine deserialization failed" in record.warnings[0]


def test_its_absence_is_known_before_any_timing(pretend_gpu, bundle, trtexec):
    with pytest.raises(HostError, match="not on PATH"):
        bench(bundle)
    assert not pretend_gpu.runs
