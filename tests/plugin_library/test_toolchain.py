import pytest

from tests.plugin_library.hosts import put_nvcc, put_program, put_tools
from trt_pipeline.errors import HostError
from trt_pipeline.plugin_library.toolchain import find_cmake, find_nvcc, find_toolchain


def missing():
    with pytest.raises(HostError) as error:
        find_toolchain(None)
    return [line.removeprefix("  - ").split(":")[0] for line in str(error.value).splitlines()[1:]]


def test_all_that_is_missing_is_listed_at_once(bare_host):
    headers = "the headers of TensorRT 10 or later"
    assert missing() == ["nvcc 12.0 or later", "CMake 3.20 or later", "g++ and make", headers]
    put_tools(bare_host)
    assert missing() == [headers]


def test_where_nvcc_is_looked_for(bare_host, monkeypatch):
    assert put_nvcc(bare_host / "usr/local/cuda/bin/nvcc") == find_nvcc()
    assert put_nvcc(bare_host / "bin/nvcc") == find_nvcc()
    monkeypatch.setenv("CUDA_HOME", str(bare_host / "home"))
    assert put_nvcc(bare_host / "home/bin/nvcc") == find_nvcc()
    monkeypatch.setenv("CUDACXX", str(bare_host / "chosen"))
    with pytest.raises(HostError, match=r"CUDACXX is \S+chosen, which is not a program"):
        find_nvcc()
    assert put_nvcc(bare_host / "chosen") == find_nvcc()


def test_an_old_nvcc_is_named_or_passed_over(bare_host):
    put_nvcc(bare_host / "bin/nvcc", "11.5")
    with pytest.raises(HostError, match=r"nvcc 12\.0 or later: \S+bin/nvcc is 11\.5\. Install"):
        find_nvcc()
    assert put_nvcc(bare_host / "usr/local/cuda/bin/nvcc") == find_nvcc()


def test_a_broken_program_is_named(bare_host):
    put_program(bare_host / "bin/cmake", "exit 1")
    with pytest.raises(HostError, match="bin/cmake gives no version"):
        find_cmake()
