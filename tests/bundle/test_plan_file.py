import json
import tracemalloc

import pytest

from tests.graphs import write
from trt_pipeline.bundle.plan_file import describe_plan, write_raw_plan
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import InputError
from trt_pipeline.shapes import ShapeRange

METADATA = {"task": "detect", "imgsz": [640, 640], "names": {"0": "Fußgänger"}}
#: Laid out as trtexec reads it. No classic plan can be built without a GPU.
CLASSIC = b"ftrt" + bytes(20) + bytes([10, 3, 0, 30]) + b"the rest"


def prefixed(plan, text=None):
    text = json.dumps(METADATA).encode() if text is None else text
    return len(text).to_bytes(4, "little") + text + plan


def saved(folder, content):
    (folder / "model.engine").write_bytes(content)
    return folder / "model.engine"


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    folder = tmp_path_factory.mktemp("plan")
    graph = write(folder / "relu.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    profile = {"x": ShapeRange(min=(2,), opt=(2,), max=(2,))}
    return folder / "model.plan", build_engine(graph, folder, find_backend("rtx"), [profile], BuildOptions())


def test_a_real_plan_shows_the_version_that_built_it(real):
    plan, engine = real
    info = describe_plan(plan)
    assert (info.backend, info.version, info.size_bytes) == ("rtx", engine.tensorrt_version, engine.size_bytes)
    assert (info.prefix_bytes, info.metadata) == (0, None)


def test_the_prefix_is_read_and_can_be_taken_off(real, tmp_path):
    plan, engine = real
    info = write_raw_plan(saved(tmp_path, prefixed(plan.read_bytes())), tmp_path / "new" / "raw.plan")
    assert (info.metadata, info.size_bytes, info.version) == (METADATA, engine.size_bytes, engine.tensorrt_version)
    assert (tmp_path / "new" / "raw.plan").read_bytes() == plan.read_bytes()


def test_a_classic_header(tmp_path):
    info = describe_plan(saved(tmp_path, CLASSIC))
    assert (info.backend, info.version) == ("tensorrt", "10.3.0.30")


@pytest.mark.parametrize("header", [b"ftrt\x01" + CLASSIC[5:], b"ftrt" + bytes(40)])
def test_no_version_is_claimed_for_an_unknown_layout(tmp_path, header):
    assert describe_plan(saved(tmp_path, header)).version is None


@pytest.mark.parametrize(
    "content",
    [
        b"",
        CLASSIC[:27],
        b"\xff" * 64,
        bytes(4) + CLASSIC,
        prefixed(b""),
        prefixed(b"not a plan, though long enough to be one"),
        prefixed(CLASSIC, b"[1]"),
        prefixed(CLASSIC, b"{\xff"),
        prefixed(CLASSIC, b"[" * 100_000),
    ],
    ids=range(9),
)
def test_other_files_are_not_plans(tmp_path, content):
    path = saved(tmp_path, content)
    assert describe_plan(path) is None
    with pytest.raises(InputError, match="not a TensorRT plan"):
        write_raw_plan(path, tmp_path / "raw.plan")
    assert not (tmp_path / "raw.plan").exists()


def test_folders_and_missing_files_are_not_plans(tmp_path):
    assert describe_plan(tmp_path) is None
    assert describe_plan(tmp_path / "absent") is None


def test_the_source_is_never_overwritten(tmp_path):
    path = saved(tmp_path, prefixed(CLASSIC))
    (tmp_path / "link").symlink_to(path)
    for destination in (path, tmp_path / "link", tmp_path):
        with pytest.raises(InputError):
            write_raw_plan(path, destination)
    assert path.read_bytes() == prefixed(CLASSIC)


def test_a_large_plan_is_not_held_in_memory(tmp_path):
    path = saved(tmp_path, prefixed(CLASSIC))
    describe_plan(path)
    with path.open("r+b") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    try:
        write_raw_plan(path, tmp_path / "raw.plan")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
