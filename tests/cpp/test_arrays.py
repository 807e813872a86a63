"""Reading .npy files and converting types, against numpy."""

import io
import random

import ml_dtypes
import numpy as np
import pytest

from trt_pipeline.shapes import format_shape

pytestmark = pytest.mark.slow
TYPES = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
TYPES += ["float16", "float32", "float64"]


def npy(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, version)
    return file.getvalue()


@pytest.fixture
def cast(programs, tmp_path):
    def through(values, *dtypes, version=None, expect=0):
        (tmp_path / "a.npy").write_bytes(npy(values, version))
        return programs.run("probe", "cast", tmp_path / "a.npy", *dtypes, text=False, expect=expect)

    return through


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_is_read(cast, dtype):
    values = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    assert cast(values).stderr.decode() == f"{dtype} [2,3]"
    assert cast(values, "float64").stdout == values.astype(np.float64).tobytes()


@pytest.mark.parametrize(("shape", "version"), [((), (1, 0)), ((5,), (2, 0)), ((0, 4), (3, 0))])
def test_shapes_and_versions(cast, shape, version):
    values = np.ones(shape, np.float32)
    result = cast(values, version=version)
    assert (result.stderr.decode(), result.stdout) == (f"float32 {format_shape(shape)}", values.tobytes())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
def test_every_16_bit_number_and_every_tie_rounds_as_in_numpy(cast, narrow):
    exact = np.arange(1 << 16, dtype=np.uint16).view(narrow).astype(np.float32)
    ties = ((exact[:-1].astype(np.float64) + exact[1:]) / 2).astype(np.float32)
    beyond = np.array([65519.99, 65520, 3.39e38, 3.4e38, 1e-45], np.float32)
    values = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond])
    result = np.frombuffer(cast(values, np.dtype(narrow).name, "float32").stdout, np.float32)
    np.testing.assert_array_equal(result, values.astype(narrow).astype(np.float32))


@pytest.mark.parametrize(("value", "dtype"), [(256, "uint8"), (-1, "uint32"), (2**63, "int64"), (np.nan, "int32")])
def test_a_value_that_does_not_fit_is_refused(cast, value, dtype):
    assert b"does not fit" in cast(np.array([value], np.float64), dtype, expect=2).stderr


def test_damaged_files_are_refused_by_name(programs, tmp_path):
    values = np.ones((2, 3), np.float32)
    good, rng = npy(values), random.Random(0)
    refused = [good[:length] for length in range(len(good))] + [good + b"\0"]
    refused += [npy(np.asfortranarray(values)), npy(values.astype(">f4")), npy(values.astype(np.complex64))]
    for shape in (b"(-2, -3)", b"(4611686018427387904, 4)", b"(99999999999999999999,)", b"(1000000000000,)", b"(x,)"):
        refused.append(good.replace(b"(2, 3), }".ljust(40), (shape + b", }").ljust(40)))
    mutated = [good[:at] + bytes([rng.randrange(32, 256)]) + good[at + 1 :] for at in range(80)]
    files = [tmp_path / f"{number}.npy" for number in range(len(refused + mutated))]
    for file, content in zip(files, refused + mutated, strict=True):
        file.write_bytes(content)
    verdicts = programs.probe("arrays", *files).splitlines()
    assert all(str(file) in verdict for file, verdict in zip(files[: len(refused)], verdicts, strict=False))
    assert len(verdicts) >= len(files)
