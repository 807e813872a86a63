"""What nvcc makes of the kernels, in the CMake build that users get."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.kernels.harness import SOURCES, check_call
from trt_pipeline.plugin_library.toolchain import find_cmake, find_nvcc

pytestmark = pytest.mark.kernels


@dataclass(frozen=True)
class Build:
    folder: Path
    log: str

    def kernels(self, file, name):
        """The architecture and PTX of every instance of the kernels whose mangled name matches."""
        found = [
            (int(path.suffixes[0].removeprefix(".compute_")), body)
            for path in self.folder.rglob(f"{file}.compute_*.ptx")
            for body in path.read_text().split(".entry ")[1:]
            if re.search(name, body.partition("(")[0])
        ]
        assert found
        return found


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvcc")
    environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    options = [
        "-DTRT_PIPELINE_KERNELS_ONLY=ON",
        f"-DCMAKE_CUDA_COMPILER={find_nvcc()}",
        "-DCMAKE_CUDA_FLAGS=--keep --resource-usage --Werror=all-warnings",
    ]
    check_call(find_cmake(), "-S", SOURCES, "-B", folder, *options, env=environment)
    return Build(folder, check_call(find_cmake(), "--build", folder, env=environment))


def local_memory(log):
    """Bytes of stack and of spills, for each kernel and architecture."""
    entries = re.findall(
        r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores",
        log,
        re.DOTALL,
    )
    return {(name, int(arch)): (int(stack), int(spills)) for name, arch, stack, spills in entries}


def test_every_kernel_is_built_from_sm_75_to_120(build):
    built = local_memory(build.log)
    newest = {100, 120} if "sm_120" in check_call(find_nvcc(), "--list-gpu-code") else set()
    assert built
    assert {(name, arch) for name, _ in built for arch in {75, 80, 86, 90} | newest} <= set(built)


def test_no_kernel_spills_or_keeps_an_array_on_the_stack(build):
    assert {kernel: used for kernel, used in local_memory(build.log).items() if any(used)} == {}


def test_a_spill_would_be_noticed(tmp_path):
    starved = tmp_path / "starved.cu"
    starved.write_text((SOURCES / "layer_norm/layer_norm.cu").read_text().replace("? 1 : 2)", "? 4 : 4)"))
    log = check_call(
        find_nvcc(), "-std=c++17", "-arch=sm_80", "--resource-usage", f"-I{SOURCES}", "-cubin", starved, cwd=tmp_path
    )
    assert any(spills for _, spills in local_memory(log).values())


VECTOR_LOAD = r"ld\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64)"
VECTOR_STORE = r"st\.global\.(v4\.[bfu]32|v2\.[bfu]64)"


def test_layer_norm_moves_16_bytes_at_a_time(build):
    for _, ptx in build.kernels("layer_norm", "layer_normI"):
        assert re.search(VECTOR_LOAD, ptx)
        assert re.search(VECTOR_STORE, ptx)
    # With aligned rows, the only narrow access is the read of a row's first element.
    for _, ptx in build.kernels("layer_norm", r"layer_normI\w+Lb0E"):
        assert len(re.findall(r"\b(ld|st)\.global", re.sub(f"{VECTOR_LOAD}|{VECTOR_STORE}", "", ptx))) == 1


def test_fp16_attention_uses_tensor_cores_and_accumulates_in_fp32(build):
    for arch, ptx in build.kernels("attention", "attendI6__half"):
        shape = "m16n8k16" if arch >= 80 else "m16n8k8"
        assert set(re.findall(r"\bmma\.\S+", ptx)) == {f"mma.sync.aligned.{shape}.row.col.f32.f16.f16.f32"}
        assert "ldmatrix" in ptx


def test_fp32_attention_keeps_full_precision(build):
    for _, ptx in build.kernels("attention", "attendIf"):
        assert "fma.rn.f32" in ptx
        assert not re.search(r"tf32|\.f16", ptx)


def test_attention_moves_16_bytes_at_a_time(build):
    for arch, ptx in build.kernels("attention", "attendI"):
        assert re.search(r"cp\.async\.cg" if arch >= 80 else VECTOR_LOAD, ptx)
        assert re.search(VECTOR_STORE, ptx)


def test_nms_reads_scores_16_bytes_at_a_time(build):
    for _, ptx in build.kernels("nms", "collectILi16E|collect_logits"):
        assert re.search(VECTOR_LOAD, ptx)


def test_iou_is_rounded_at_every_step(build):
    """ptxas may fuse a product with a sum, unless the product names its rounding."""
    for _, ptx in build.kernels("nms", r"suppress\w+GivenBoxes"):
        assert set(re.findall(r"\b(?:mul|mad|fma|div|rcp)\S*\.f32", ptx)) == {"mul.rn.f32", "div.rn.f32"}
