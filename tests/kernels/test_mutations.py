"""The kernel tests can fail: each planted fault must be caught by a case that the real kernels pass."""

import pytest

from tests.kernels.cases import find
from tests.kernels.harness import MEMORY, PLAIN, SOURCES, THREADS, Fault

pytestmark = pytest.mark.kernels

BARRIERS = [
    f"{path.relative_to(SOURCES)}:{number}"
    for path in sorted(SOURCES.glob("*/*.cu*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads(" in line or "__syncwarp(" in line
]
BARRIER_WITNESSES = {
    "attention": ["FusedAttention-float16-70x131x16"],
    "layer_norm": ["FusedLayerNorm-float32-3x1500"],
    "nms": ["BatchedNms-float32-best-77", "BatchedNms-float32-crowded"],
}

NORM, TILES, ATTENTION = "layer_norm/layer_norm.cu", "attention/tiles.cuh", "attention/attention.cu"
NMS, RANKING, SUPPRESSION = "nms/nms.cu", "nms/ranking.cuh", "nms/suppression.cuh"
SHAPES, LOGITS = "nms/shapes.cuh", "nms/sources.cuh"
#: File, the check, what takes its place, and the case that notices.
BOUNDS = {
    "last row": (NORM, "row < args.rows", "true", "FusedLayerNorm-float16-35x96"),
    "last pack": (NORM, "if (start(slice, p) < width) ", "", "FusedLayerNorm-float16-35x96"),
    "row's tail": (NORM, " && start + i < width", "", "FusedLayerNorm-float16-9x241"),
    "row's head": (NORM, "start + i >= 0 && ", "", "FusedLayerNorm-float16-9x241"),
    "vector's alignment": (NORM, "!kRagged || is_aligned(row + start)", "true", "FusedLayerNorm-float32-9x241"),
    "rows read": (TILES, "? rows : 0", "? kRows : 0", "FusedAttention-float16-17x67x20"),
    "columns read": (TILES, "column < columns ?", "true ?", "FusedAttention-float16-17x67x20"),
    "rows written": (TILES, "row >= rows || ", "", "FusedAttention-float32-17x67x20"),
    "bias read": (ATTENTION, "key < keys_ ?", "true ?", "FusedAttention-float16-5x70x8-bias-2x3x5x70"),
    "last anchor": (NMS, "anchor < args.anchors", "true", "BatchedNms-float32-crowded"),
    "last box": (NMS, "if (box >= args.anchors) return;", "", "BatchedNms-float16-anchors"),
    "last classes": (
        LOGITS,
        "label + Vector::kSize <= classes_",
        "label < classes_",
        "BatchedNms-float16-distances-ragged",
    ),
    "shared room": (NMS, "count > kSharedCandidates", "false", "BatchedNms-float32-1025-of-4096"),
    "output rows": (
        SUPPRESSION,
        "is_shown && row < args_.max_detections",
        "is_shown",
        "BatchedNms-float32-output-full",
    ),
}
LOGIC = {
    "copies not awaited": (
        "common/ptx.cuh",
        'asm volatile("cp.async.wait_all;" : : : "memory");',
        "",
        "FusedAttention-float16-64x64x64",
    ),
    "operands swapped in PTX": ("common/ptx.cuh", "{%8, %9}", "{%9, %8}", "FusedAttention-float16-64x64x64"),
    "output not rescaled": (ATTENTION, "n % 2] *= decay;", "n % 2] *= 1;", "FusedAttention-float32-70x131x16"),
    "masked row": (
        ATTENTION,
        "peak == -INFINITY ? 0.0f : peak",
        "peak",
        "FusedAttention-float16-70x140x8-masked-causal-0",
    ),
    "slices not merged": (NORM, " + gap * share * gap * count", "", "FusedLayerNorm-float32-2x16387"),
    "negative zero": (RANKING, "score == 0 ? 0.0f : score", "score", "BatchedNms-float32-signed-zeros"),
    "equal overlap": (SHAPES, "common) > threshold", "common) >= threshold", "BatchedNms-float32-at-the-iou-threshold"),
    "rotated boxes greedy": (SHAPES, "kIsGreedy = false", "kIsGreedy = true", "BatchedNms-float32-rotated"),
    "turned the other way": (SHAPES, "- 2 * xy", "+ 2 * xy", "BatchedNms-float32-rotated"),
    "the suppressed fill a class": (
        SUPPRESSION,
        "label : ~label",
        "label : label",
        "BatchedNms-float32-rotated-capped",
    ),
    "floor too high": (NMS, "- 0.01;", "+ 0.5;", "BatchedNms-float16-distances"),
}


def test_barriers_are_found_in_every_kernel():
    assert {barrier.split("/")[0] for barrier in BARRIERS} == set(BARRIER_WITNESSES)


@pytest.mark.parametrize("barrier", BARRIERS)
def test_each_barrier_is_missed(workshop, barrier):
    program = workshop.launchers(THREADS)
    with pytest.raises(Fault, match="ThreadSanitizer: data race"):
        for name in BARRIER_WITNESSES[barrier.split("/")[0]]:
            find(name).check(program, drop_barrier=str(workshop.sources / barrier))


@pytest.mark.parametrize("name", BOUNDS)
def test_a_missing_bounds_check_is_caught(workshop, name):
    *edit, witness = BOUNDS[name]
    case = find(witness)
    program = workshop.mutant(MEMORY, case.op, *edit)
    with pytest.raises(AssertionError, match=r"AddressSanitizer|runtime error|not equal|Not equal"):
        case.check(program)


@pytest.mark.parametrize("name", LOGIC)
def test_a_wrong_result_is_caught(workshop, name):
    *edit, witness = LOGIC[name]
    case = find(witness)
    program = workshop.mutant(PLAIN, case.op, *edit)
    with pytest.raises(AssertionError, match=r"not equal|Not equal|never waited for"):
        case.check(program)
