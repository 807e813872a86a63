"""Calls of each operator on awkward sizes and values, judged by the operator's ONNX expansion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tests.graphs import run
from tests.plugin_library.nodes import ATTRIBUTES, one_node
from trt_pipeline.graph.proto import from_proto
from trt_pipeline.ops import expand_plugins

F16, F32 = np.float16, np.float32
#: Relative and absolute. FP16 results are rounded once (2^-11), and attention's weights once more.
TOLERANCES = {
    ("FusedLayerNorm", F16): (2**-11 + 1e-5, 1e-5),
    ("FusedLayerNorm", F32): (1e-5, 1e-5),
    ("FusedAttention", F16): (2**-11, 1e-3),
    ("FusedAttention", F32): (1e-5, 1e-5),
}


@dataclass
class Case:
    op: str
    name: str
    inputs: list
    changes: dict
    shifts: tuple = ()

    def __str__(self):
        return f"{self.op}-{self.inputs[0].dtype}-{self.name}"

    @property
    def attributes(self):
        return ATTRIBUTES[self.op] | self.changes

    @cached_property
    def expected(self):
        """In FP32 whatever the inputs' type, so that the reference adds no FP16 rounding of its own."""
        model = from_proto(one_node(self.op, [(F32, array.shape) for array in self.inputs], **self.changes))
        expand_plugins(model)
        return list(run(model, **{f"in{i}": array.astype(F32) for i, array in enumerate(self.inputs)}).values())

    def run(self, program, outputs=None, **options):
        dtype = self.inputs[0].dtype
        dtype = F32 if self.op == "BatchedNms" else dtype
        outputs = outputs or [np.empty(o.shape, dtype if o.dtype == F32 else o.dtype) for o in self.expected]
        return program.run(self.op, self.inputs, self.attributes, outputs, self.shifts, **options)

    def check(self, program, **options):
        for actual, expected in zip(self.run(program, **options), self.expected, strict=True):
            if "strides" in self.changes and actual.dtype == F32:  # the two exponentials differ in their last bits
                np.testing.assert_allclose(actual, expected, 1e-6, 1e-4 if actual.ndim == 3 else 2e-7)
            elif self.op == "BatchedNms":
                np.testing.assert_array_equal(actual, expected, strict=True)
            else:
                rtol, atol = TOLERANCES[self.op, actual.dtype.type]
                np.testing.assert_allclose(actual.astype(F32), expected, rtol, atol, equal_nan=False)


def normal(dtype, *shapes):
    rng = np.random.default_rng([extent for shape in shapes for extent in shape])
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def layer_norm(dtype, shape, name="", bias=True, shifts=(), **changes):
    weights = shape[changes.get("axis", -1) :]
    x, *rest = normal(dtype, shape, *[weights] * (1 + bias))
    name = "x".join(map(str, shape)) + (name and f"-{name}")
    return Case("FusedLayerNorm", name, [3 * x + 1, *rest], changes, shifts)


def layer_norm_cases(dtype):
    one_read = 32768 // np.dtype(dtype).itemsize
    for shape in [(5, 1), (131, 3), (37, 8), (35, 96), (19, 144), (9, 241), (5, 768), (3, 1500), (3, 2568)]:
        yield layer_norm(dtype, shape)
    for width in (one_read - 1, one_read, one_read + 8, 2 * one_read + 3):
        yield layer_norm(dtype, (2, width))
    yield layer_norm(dtype, (2, 3, 5, 7), "axis-1", axis=1)
    yield layer_norm(dtype, (6, 10), "axis-0", axis=0)
    yield layer_norm(dtype, (7, 40), "no-bias", bias=False, epsilon=0.5)
    for shape in [(7, 64), (7, 77), (2, one_read + 5)]:
        yield layer_norm(dtype, shape, "rms", bias=False, rms=1)
    yield layer_norm(dtype, (3, 50), "rms-with-bias", rms=1)
    for i, tensor in enumerate(["x", "scale", "bias", "y"]):
        yield layer_norm(dtype, (5, 128), f"misaligned-{tensor}", shifts=(0,) * i + (1,))


def attention(dtype, queries, keys, size, name="", value_size=None, heads=(1, 1), bias=None, shifts=(), **changes):
    shapes = [(*heads, queries, size), (*heads, keys, size), (*heads, keys, value_size or size)]
    inputs = normal(dtype, *shapes) + ([] if bias is None else [bias.astype(dtype)])
    name = f"{queries}x{keys}x{size}" + (name and f"-{name}")
    return Case("FusedAttention", name, inputs, {"scale": size**-0.5} | changes, shifts)


def attention_cases(dtype):
    yield attention(dtype, 70, 131, 16)
    for size in (20, 24, 36, 48, 60):
        yield attention(dtype, 17, 67, size)
    yield attention(dtype, 1, 1, 1)
    yield attention(dtype, 64, 64, 64)
    yield attention(dtype, 9, 70, 7, heads=(2, 3))
    yield attention(dtype, 5, 66, 80)
    yield attention(dtype, 18, 35, 127)
    yield attention(dtype, 3, 33, 128)
    yield attention(dtype, 20, 40, 8, "wide-values", value_size=44, heads=(1, 2))
    yield attention(dtype, 20, 40, 40, "narrow-values", value_size=3, heads=(1, 2))
    yield attention(dtype, 12, 140, 16, "peaked", scale=-3.0)
    yield attention(dtype, 17, 20, 16, "misaligned", shifts=(1, 4, 2, 1))
    for queries, keys in [(135, 135), (20, 150), (80, 9)]:
        yield attention(dtype, queries, keys, 16, "causal", causal=1)

    for shape in [(2, 3, 5, 70), (2, 1, 1, 70), (1, 3, 5, 70), (1, 1, 5, 70), (2, 3, 5, 1), (1, 1, 1, 1)]:
        name = "bias-" + "x".join(map(str, shape))
        yield attention(dtype, 5, 70, 8, name, heads=(2, 3), bias=normal(dtype, shape)[0])
    mask = np.zeros((1, 1, 70, 140))
    mask[..., 0, :] = mask[..., 1, :130] = mask[..., 2, 3:] = mask[..., 69, :] = mask[..., 5, ::2] = 1
    for causal in (0, 1):
        bias = np.where(mask, -np.inf, 0)
        yield attention(dtype, 70, 140, 8, f"masked-causal-{causal}", bias=bias, causal=causal)
    yield attention(dtype, 70, 140, 8, "capped", bias=bias, causal=1, scale=2.0, softcap=1.5)
    yield attention(dtype, 9, 70, 64, "barely-capped", softcap=5e4)
    case = attention(dtype, 70, 140, 8, "lowest", bias=mask * np.finfo(dtype).min, scale=0.25)
    # Small integers, so that adding FP16's lowest value to a score rounds nothing in FP32.
    case.inputs[:2] = [np.round(array) for array in case.inputs[:2]]
    yield case


def scene(batch, anchors, classes, per_class=False, field=100.0):
    """Boxes of 10 to 40 units scattered over a square field, with uniform scores."""
    rng = np.random.default_rng([batch, anchors, classes])
    shape = (batch, anchors, *[classes] * per_class, 2)
    corner = rng.uniform(0, field, shape)
    boxes = np.concatenate([corner, corner + rng.uniform(10, 40, shape)], axis=-1)
    return boxes.astype(F32), rng.uniform(0, 1, (batch, anchors, classes)).astype(F32)


def nms(name, boxes, scores, shifts=(), **changes):
    return Case("BatchedNms", name, [np.asarray(boxes, F32), np.asarray(scores, F32)], changes, shifts)


def nms_cases():
    yield nms("crowded", *scene(2, 150, 3, field=30), max_detections=100)
    yield nms("sources", *scene(2, 150, 3), multi_label=1, sources=1, max_detections=400)
    yield nms("output-full", *scene(2, 300, 5), max_detections=37)
    yield nms("eighty-classes", *scene(1, 131, 80), score_threshold=0.98)
    yield nms("many-classes", *scene(1, 9, 701), score_threshold=0.99, multi_label=1)
    yield nms("misaligned", *scene(1, 40, 8), shifts=(1, 1, 1, 1, 1, 1))
    yield nms("one-box", *scene(1, 1, 1), score_threshold=0.0, max_detections=600)
    yield nms("agnostic", *scene(2, 90, 4, field=40), class_agnostic=1)
    yield nms("multi-label", *scene(2, 60, 4, field=30), multi_label=1, max_detections=200)
    yield nms("multi-label-agnostic", *scene(1, 50, 3), multi_label=1, class_agnostic=1, max_detections=60)
    for multi_label in (0, 1):
        boxes, scores = scene(2, 45, 3, per_class=True, field=30)
        yield nms(f"per-class-boxes-{multi_label}", boxes, scores, multi_label=multi_label, max_detections=90)
    for agnostic in (0, 1):
        capped = {"max_per_class": 14, "max_detections": 60, "class_agnostic": agnostic}
        yield nms(f"capped-{agnostic}", *scene(1, 140, 3), **capped)
    for limit in (1, 77):
        yield nms(f"best-{limit}", *scene(2, 700, 2), max_candidates=limit, max_detections=100)
    for anchors, limit in [(1024, 1024), (1025, 4096), (1100, 1030)]:
        options = {"score_threshold": 0.0, "max_candidates": limit, "iou_threshold": 0.2, "max_detections": 90}
        yield nms(f"{anchors}-of-{limit}", *scene(1 + (limit == 1030), anchors, 1, field=150), **options)

    boxes, scores = scene(2, 200, 4)
    for multi_label in (0, 1):
        options = {"max_candidates": 50, "max_detections": 50, "multi_label": multi_label}
        yield nms(f"ties-{multi_label}", boxes, np.round(scores * 4) / 4, **options)
    yield nms("an-empty-image", boxes, scores * [[[0]], [[1]]])
    yield nms("negative-scores", boxes, scores - 2, score_threshold=-1.1)
    yield nms("signed-zeros", boxes, np.where(scores > 0.5, 0.0, -0.0), score_threshold=-1.0)
    yield nms("at-the-score-threshold", boxes, np.where(scores > 0.99, 0.5, 0.25))
    extreme = np.select([scores < 0.01, scores < 0.4], [np.inf, -np.inf], scores)
    extreme[:, ::5] = np.nan
    for multi_label in (0, 1):
        yield nms(f"extreme-scores-{multi_label}", boxes, extreme, multi_label=multi_label)

    boxes, scores = scene(1, 60, 1, field=20)
    boxes[:, ::2] = boxes[:, ::2][..., [2, 1, 0, 3]]
    boxes[:, ::3] = boxes[:, ::3][..., [0, 3, 2, 1]]
    boxes[:, ::7, 2:] = boxes[:, ::7, :2]
    yield nms("flipped-and-empty-boxes", boxes, scores, max_detections=60)
    yield nms("any-overlap", *scene(1, 60, 1), iou_threshold=0.0)
    yield nms("at-the-iou-threshold", [[[0, 0, 2, 1], [0, 0, 1, 1]]], [[[0.9], [0.8]]], iou_threshold=0.5)
    # Each box overlaps only the next, so every verdict hangs on all the earlier ones.
    chain = np.arange(101)[None, :, None] * [3, 0, 3, 0] + [0, 0, 10, 10]
    yield nms("chain", chain, np.linspace(1, 0.5, 101)[None, :, None], max_detections=101)


def rotated_cases():
    for name, (anchors, classes, field), changes in [
        ("rotated", (150, 3, 60), {}),
        ("rotated-agnostic", (90, 3, 150), {"class_agnostic": 1, "multi_label": 1}),
        ("rotated-capped", (140, 2, 200), {"max_per_class": 20}),
        ("rotated-1100", (1100, 9, 400), {"max_candidates": 2000, "max_detections": 70}),
    ]:
        boxes, scores = scene(2, anchors, classes, field=field)
        angles = np.random.default_rng(anchors).uniform(-4, 4, scores.shape[:2]).astype(F32)
        boxes[:, ::17, 2:] = boxes[:, ::17, :2]
        yield Case("BatchedNms", name, [boxes, scores, angles], {"sources": 1, "max_detections": 100} | changes)


def head(dtype, name, classes, bins=0, extras=0, grids=((9, 11), (4, 5)), shifts=(), **changes):
    """Two levels of logits: with three anchors each, or with `bins` for each side of a box."""
    attributes = {"sources": 1, "classes": classes, "strides": [8.0, 16.0], "max_detections": 60}
    if not bins:
        attributes["anchors"] = [10.0, 13.0, 16.0, 30.0, 33.0, 23.0, 30.0, 61.0, 62.0, 45.0, 59.0, 119.0]
    widths = (4 * bins, classes) if bins else (3 * (5 + classes + extras),)
    inputs = [2 * each - 1 for each in normal(dtype, *((2, *grid, width) for grid in grids for width in widths))]
    return Case("BatchedNms", name, inputs, attributes | changes, shifts)


def head_cases(dtype):
    yield head(dtype, "anchors", 3)
    yield head(dtype, "anchors-and-masks", 19, extras=4, multi_label=1, max_candidates=200)
    yield head(dtype, "anchors-any-score", 1, score_threshold=-1.0)
    yield head(dtype, "distances", 16, bins=16, score_threshold=0.9)
    yield head(dtype, "distances-ragged", 11, bins=3, multi_label=1, score_threshold=0.8, shifts=(1, 1, 1, 1))
    yield head(dtype, "distances-no-bins", 2, bins=1, class_agnostic=1)
    case = head(dtype, "saturated", 4, bins=2)
    # Their sigmoids are all 1, so the first class wins, not the largest logit.
    case.inputs[1][:, ::2, ::3] = [-np.inf, 30, np.inf, 40]
    yield case


CASES = [
    *(case for make in (layer_norm_cases, attention_cases) for dtype in (F16, F32) for case in make(dtype)),
    *nms_cases(),
    *rotated_cases(),
    *(case for dtype in (F16, F32) for case in head_cases(dtype)),
]


def find(name):
    (case,) = (case for case in CASES if str(case) == name)
    return case
