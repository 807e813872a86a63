"""The source that nvcc compiles, executed on the CPU."""

import numpy as np
import pytest

from tests.kernels.cases import CASES, F16, F32, Case, attention, head, layer_norm, nms, normal, scene
from tests.kernels.harness import MEMORY, PLAIN, THREADS, TURING, Fault

pytestmark = pytest.mark.kernels

CUDA_ERROR_INVALID_VALUE = 1


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("flavour", [PLAIN, TURING, MEMORY, THREADS], ids=lambda flavour: flavour.name)
def test_kernel_matches_its_expansion(workshop, flavour, case):
    case.check(workshop.launchers(flavour))


@pytest.mark.parametrize("cap", [4096, 1 << 30])
def test_nms_of_thousands_of_candidates(workshop, cap):
    options = {"max_candidates": cap, "max_detections": 4096, "iou_threshold": 0.3, "multi_label": 1}
    case = nms("", *scene(1, 3000, 2), **options)
    assert (case.inputs[1] > 0.25).sum() > 4096
    case.check(workshop.launchers(PLAIN))


@pytest.mark.parametrize("multi_label", [0, 1])
def test_a_nan_score_does_not_hide_the_other_classes_of_its_box(workshop, multi_label):
    boxes, scores = scene(2, 100, 4)
    case = nms("", boxes, np.where(scores < 0.4, np.nan, scores), multi_label=multi_label)
    case.expected = nms("", boxes, np.where(scores < 0.4, -np.inf, scores), multi_label=multi_label).expected
    case.check(workshop.launchers(PLAIN))


@pytest.mark.parametrize("width", [96, 1001, 20000])
@pytest.mark.parametrize(("dtype", "mean", "spread"), [(F32, 1e6, 1), (F16, 6e4, 64), (F32, 1e30, 0)])
def test_layer_norm_is_stable_around_a_large_mean(workshop, dtype, mean, spread, width):
    """The judge is FP64 here, because an FP32 expansion loses these digits itself."""
    x = (normal(np.float64, (3, width))[0] * spread + mean).astype(dtype)
    centred = x.astype(np.float64) - np.median(x.astype(np.float64))
    centred -= centred.mean(-1, keepdims=True)
    case = Case("FusedLayerNorm", "", [x, np.ones(width, dtype)], {})
    case.expected = [(centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)).astype(F32)]
    case.check(workshop.launchers(PLAIN))


def test_layer_norm_with_an_outlier_as_its_origin(workshop):
    case = layer_norm(F32, (4, 768))
    case.inputs[0][:, 0] = 1e4
    case.check(workshop.launchers(PLAIN))


@pytest.mark.parametrize("dtype", [F16, F32])
def test_nan_stays_in_its_own_row(workshop, dtype):
    for case in (layer_norm(dtype, (9, 13)), attention(dtype, 9, 70, 13)):
        case.inputs[0][..., 4, -1] = np.nan
        (output,) = case.run(workshop.launchers(PLAIN), [np.empty_like(case.inputs[0])])
        assert np.isnan(output[..., 4, :]).all()
        assert np.isfinite(np.delete(output, 4, axis=-2)).all()


def test_fp16_attention_accumulates_in_fp32(workshop):
    q = np.full((1, 1, 2, 64), 200, F16)  # Each product with itself is 2,560,000.
    case = Case("FusedAttention", "", [q, q, q * F16(300)], {"scale": 1.0})
    case.check(workshop.launchers(PLAIN))


def nms_outputs(batch, rows=20):
    shapes = [(batch, 1), (batch, rows, 4), (batch, rows), (batch, rows)]
    return [np.empty(shape, dtype) for shape, dtype in zip(shapes, "iffi", strict=True)]


@pytest.mark.parametrize(
    ("case", "outputs"),
    [
        (layer_norm(F16, (0, 8)), [np.empty((0, 8), F16)]),
        (layer_norm(F32, (3, 0)), [np.empty((3, 0), F32)]),
        (attention(F16, 0, 5, 8), [np.empty((1, 1, 0, 8), F16)]),
        (attention(F16, 5, 0, 8), [np.empty((1, 1, 5, 8), F16)]),
        (attention(F32, 5, 0, 8), [np.empty((1, 1, 5, 8), F32)]),
        (nms("no-images", *scene(0, 5, 2)), nms_outputs(0)),
        (nms("no-boxes", *scene(2, 0, 2)), nms_outputs(2)),
        (nms("no-classes", *scene(2, 5, 0)), nms_outputs(2)),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "",
)
def test_empty_inputs_give_zeros(workshop, case, outputs):
    assert not any(output.any() for output in case.run(workshop.launchers(MEMORY), outputs))


@pytest.mark.parametrize(
    "case",
    [
        attention(F16, 2, 2, 129),
        attention(F32, 2, 2, 8, "wide-values", value_size=129),
        attention(F32, 2, 3, 8, "bias", bias=np.zeros((1, 1, 2, 2))),
        nms("no-detections", *scene(1, 5, 2), max_detections=0),
        nms("no-candidates", *scene(1, 5, 2), max_candidates=0),
        nms("negative-cap", *scene(1, 5, 2), max_per_class=-1),
        head(F16, "too-few-channels", 3, extras=-1),
    ],
    ids=str,
)
def test_launchers_refuse_arguments_out_of_range(workshop, case):
    with pytest.raises(Fault) as fault:
        case.run(workshop.launchers(MEMORY), nms_outputs(1))
    assert fault.value.status == CUDA_ERROR_INVALID_VALUE
