import pytest

from tests.plugin_library.hosts import put_version
from trt_pipeline.errors import HostError
from trt_pipeline.plugin_library.headers import Release, find_headers, serves

RTX = Release("rtx", 1, 7)


def classic(major, minor):
    return Release("tensorrt", major, minor)


@pytest.mark.parametrize(
    ("headers", "runtime", "works"),
    [
        (classic(10, 16), classic(10, 3), True),
        (classic(11, 1), classic(11, 4), True),
        (classic(10, 16), classic(11, 1), False),
        (classic(11, 1), classic(10, 16), False),
        (classic(11, 1), RTX, True),
        (classic(10, 16), RTX, False),
        (classic(11, 1), Release("rtx", 1, 8), False),
        (RTX, RTX, True),
        (Release("rtx", 1, 2), RTX, False),
        (RTX, classic(11, 1), False),
        (classic(10, 0), None, True),
        (RTX, None, True),
        (classic(8, 6), None, False),
    ],
    ids=str,
)
def test_which_headers_serve_which_tensorrt(headers, runtime, works):
    assert serves(headers, runtime) is works


@pytest.mark.parametrize(
    ("macro", "backend"), [("NV_TENSORRT_{}", "tensorrt"), ("TRT_{}_ENTERPRISE", "tensorrt"), ("TRT_{}_RTX", "rtx")]
)
def test_each_way_of_writing_the_version_is_read(bare_host, macro, backend):
    put_version(bare_host / "usr/include", 10, 3, macro)
    assert find_headers(None).release == Release(backend, 10, 3)


@pytest.mark.parametrize("layout", ["include", "include/aarch64-linux-gnu", "."])
def test_tensorrt_root_comes_before_the_system(bare_host, monkeypatch, layout):
    put_version(bare_host / "usr/include", 11, 0)
    folder = put_version(bare_host / "my tensorrt" / layout, 11, 1)
    monkeypatch.setenv("TENSORRT_ROOT", str(bare_host / "my tensorrt"))
    assert find_headers(RTX).folder == folder


def test_a_wrong_tensorrt_root_does_not_fall_back_on_the_system(bare_host, monkeypatch):
    put_version(bare_host / "usr/include", 11, 0)
    monkeypatch.setenv("TENSORRT_ROOT", "/nowhere")
    with pytest.raises(HostError, match=r"TENSORRT_ROOT is /nowhere, which has no include/NvInferRuntime\.h"):
        find_headers(RTX)


def test_the_system_headers_that_fit_are_chosen(bare_host):
    ten = put_version(bare_host / "usr/include/x86_64-linux-gnu", 10, 16)
    eleven = put_version(bare_host / "opt/TensorRT-11.1.0.106/include", 11, 1)
    assert find_headers(classic(10, 16)).folder == ten
    assert find_headers(RTX).folder == eleven


def test_headers_that_would_crash_rtx_are_refused(bare_host):
    folder = put_version(bare_host / "usr/include", 10, 16)
    with pytest.raises(HostError) as error:
        find_headers(RTX)
    assert str(error.value).startswith(
        f"the headers of TensorRT-RTX 1.7 or TensorRT 11.x: {folder} has those of TensorRT 10.16, "
        "which cannot work with TensorRT-RTX 1.7. Set TENSORRT_ROOT"
    )
