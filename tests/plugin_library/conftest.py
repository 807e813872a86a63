import pytest

from trt_pipeline.plugin_library import headers, toolchain


@pytest.fixture
def bare_host(tmp_path, monkeypatch, empty_cache):
    """The root of a host with no compiler, no headers and nothing cached. Its PATH is `bin`."""
    root = tmp_path / "host"
    (root / "bin").mkdir(parents=True)
    for name in ("TENSORRT_ROOT", "TRT_PIPELINE_PLUGIN_LIBRARY", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(root / "bin"))
    monkeypatch.setattr(toolchain.sys, "executable", str(root / "bin" / "python"))
    monkeypatch.setattr(toolchain, "DEFAULT_CUDA_HOME", root / "usr/local/cuda")
    monkeypatch.setattr(headers, "FILESYSTEM_ROOT", root)
    return root
