"""Build the CUDA kernels, check them on this GPU, and time them against PyTorch.

    python -m benchmarks.plugin_kernels [layer_norm] [attention] [nms]

Needs nvcc and PyTorch, and neither TensorRT nor trt-pipeline. The NMS baseline also needs torchvision.
Exits with 1 if a result is wrong or a target is missed, and with 3 if there is no GPU or nvcc.
"""

import argparse
import ctypes
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from ctypes import c_float, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import torch
import torch.nn.functional as F

PLUGINS = Path(__file__).resolve().parents[1] / "plugins"
DEVICE = "cuda"
TYPES = {torch.float32: 0, torch.float16: 1}
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3}
#: LayerNorm cycles through this many bytes of inputs, so that no cache holds them.
STREAMED_BYTES = 512 << 20

NORM_SHAPES = [(65536, 96), (32768, 144), (32768, 240), (12608, 768), (8192, 1001), (4096, 4096), (512, 40000)]
#: Batch, heads, length and head size for 8 images. MobileViT folds its four patch positions into the batch.
ATTENTION_SHAPES = {
    "MobileViT-XXS": [(32, 4, 256, 16), (32, 4, 64, 20), (32, 4, 16, 24)],
    "MobileViT-S": [(32, 4, 256, 36), (32, 4, 64, 48), (32, 4, 16, 60)],
    "ViT-B/16": [(8, 12, 197, 64), (8, 12, 577, 64)],
}
NMS_BATCH, NMS_ANCHORS, NMS_CLASSES = 8, 25200, 80
#: YOLOv5's anchors, by stride. At 640 pixels they make `NMS_ANCHORS` boxes.
YOLO_ANCHORS = {8: (10, 13, 16, 30, 33, 23), 16: (30, 61, 62, 45, 59, 119), 32: (116, 90, 156, 198, 373, 326)}
SCORE_THRESHOLD, IOU_THRESHOLD, MAX_DETECTIONS = 0.25, 0.45, 100


def fields(kind, names):
    return [(name, kind) for name in names.split()]


# These mirror plugins/*/launch.h.
class LayerNormArgs(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "x scale bias y"),
        *fields(c_int64, "rows width"),
        *[("type", c_int32), ("epsilon", c_float), ("rms", c_int32)],
    )


class AttentionArgs(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "q k v bias output"),
        ("bias_shape", c_int64 * 4),
        *fields(c_int64, "batch heads queries keys head_size value_size"),
        *[("type", c_int32), ("scale", c_float), ("causal", c_int32), ("softcap", c_float)],
    )


class NmsLevel(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "boxes scores"),
        *fields(c_int32, "channels height width"),
        *[("stride", c_float), ("anchors", c_float * 8)],
    )


class NmsHead(ctypes.Structure):
    _fields_ = (*fields(c_int32, "levels anchors_per_cell type"), ("level", NmsLevel * 5))


class NmsArgs(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "boxes scores num_detections out_boxes out_scores out_classes workspace"),
        *fields(c_int64, "batch anchors classes"),
        ("per_class_boxes", c_int32),
        *fields(c_float, "score_threshold iou_threshold"),
        *fields(c_int32, "max_detections max_per_class max_candidates class_agnostic multi_label rotated"),
        *fields(c_void_p, "angles out_sources"),
        ("head", NmsHead),
    )


class Kernels:
    """The C launchers, on PyTorch's tensors and current stream."""

    def __init__(self, library):
        self.library = ctypes.CDLL(str(library))
        self.library.trt_pipeline_nms_workspace.restype = ctypes.c_size_t

    def layer_norm(self, x, scale, bias):
        y = torch.empty_like(x)
        self._launch("layer_norm", LayerNormArgs(*addresses(x, scale, bias, y), *x.shape, TYPES[x.dtype], 1e-5))
        return y

    def attention(self, q, k, v, bias=None, causal=False):
        output = torch.empty_like(q)
        bias_shape = (1, 1, 1, 1) if bias is None else tuple(bias.shape)
        sizes = (*q.shape[:3], *k.shape[2:], v.shape[3])
        options = (TYPES[q.dtype], q.shape[3] ** -0.5, causal)
        self._launch("attention", AttentionArgs(*addresses(q, k, v, bias, output), bias_shape, *sizes, *options))
        return output

    def nms(self, boxes, scores, max_candidates):
        return self._nms(addresses(boxes, scores), max_candidates, NmsHead())

    def nms_of_head(self, logits, max_candidates):
        head = NmsHead(len(logits), 3, TYPES[logits[0].dtype])
        for number, (level, (stride, anchors)) in enumerate(zip(logits, YOLO_ANCHORS.items(), strict=True)):
            _, height, width, channels = level.shape
            head.level[number] = NmsLevel(level.data_ptr(), None, channels, height, width, stride, anchors)
        return self._nms([None, None], max_candidates, head)

    def _nms(self, inputs, max_candidates, head):
        empty, rows = partial(torch.empty, device=DEVICE), (NMS_BATCH, MAX_DETECTIONS)
        outputs = [empty(rows[0], dtype=torch.int32), empty(*rows, 4), empty(rows), empty(rows, dtype=torch.int32)]
        sizes = (NMS_BATCH, NMS_ANCHORS, NMS_CLASSES)
        options = (SCORE_THRESHOLD, IOU_THRESHOLD, MAX_DETECTIONS, 0, max_candidates)
        args = NmsArgs(*inputs, *addresses(*outputs, None), *sizes, False, *options, head=head)
        workspace = empty(self.library.trt_pipeline_nms_workspace(ctypes.byref(args)), dtype=torch.uint8)
        args.workspace = workspace.data_ptr()
        self._launch("nms", args)
        return outputs

    def _launch(self, name, args):
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        if status := getattr(self.library, f"trt_pipeline_{name}")(ctypes.byref(args), stream):
            raise RuntimeError(f"{name} gave CUDA error {status}")


@dataclass(frozen=True)
class Result:
    case: str
    ours: float
    baseline: str
    theirs: float
    target: float | None

    @property
    def missed(self):
        return self.target is not None and self.theirs / self.ours < self.target

    def __str__(self):
        target = f"{self.target}, MISSED" if self.missed else self.target or "none"
        figures = f"{self.ours:.1f} | {self.baseline} | {self.theirs:.1f} | {self.theirs / self.ours:.2f}"
        return f"| {self.case} | {figures} | {target} |"


def addresses(*tensors):
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]


def build(nvcc, folder):
    library, (major, minor) = folder / "kernels.so", torch.cuda.get_device_capability()
    flags = ["-std=c++17", "-O3", f"-arch=sm_{major}{minor}", "-shared", "-Xcompiler=-fPIC", f"-I{PLUGINS}"]
    subprocess.run([nvcc, *flags, *PLUGINS.glob("*/*.cu"), "-o", library], check=True)
    return library


def microseconds(work):
    """The median over 30 calls, after 5 to warm up."""
    times = []
    for _ in range(35):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times[5:])


def graph_microseconds(function, argument_lists):
    """For each call, replayed from a CUDA graph so that Python's overhead is not what is timed."""
    function(*argument_lists[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Holding every result gives each call memory of its own to write.
        _results = [function(*arguments) for arguments in argument_lists]
    return microseconds(graph.replay) / len(argument_lists)


def normal(dtype, *shapes):
    return [torch.randn(shape, device=DEVICE).to(dtype) for shape in shapes]


def assert_close(actual, exact):
    tolerance = TOLERANCES[actual.dtype]
    torch.testing.assert_close(actual.double(), exact, rtol=tolerance, atol=tolerance)


def label(name, dtype, shape):
    return f"{name} {str(dtype).removeprefix('torch.')} {'x'.join(map(str, shape))}"


def torch_layer_norm(x, scale, bias):
    return F.layer_norm(x, scale.shape, scale, bias)


def bench_layer_norm(kernels):
    for dtype, shape in product(TYPES, NORM_SHAPES):
        copies = math.ceil(STREAMED_BYTES / (math.prod(shape) * dtype.itemsize))
        weights = normal(dtype, shape[1], shape[1])
        calls = [(x + 100, *weights) for x in normal(dtype, *[shape] * copies)]
        assert_close(kernels.layer_norm(*calls[0]), torch_layer_norm(*(tensor.double() for tensor in calls[0])))
        result = partial(Result, label("LayerNorm", dtype, shape), graph_microseconds(kernels.layer_norm, calls))
        yield result("copy", graph_microseconds(lambda x, *_: x.clone(), calls), 0.85)
        yield result("torch.layer_norm", graph_microseconds(torch_layer_norm, calls), 1.0)


def exact_attention(q, k, v, bias=None, causal=False):
    scores = q.double() @ k.double().mT / math.sqrt(q.shape[3]) + (0 if bias is None else bias.double())
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1).nan_to_num(0) @ v.double()


def bench_attention(kernels):
    for dtype, size, causal in product(TYPES, (7, 20, 36, 64, 80, 128), (False, True)):
        q, k, v, bias = normal(dtype, (2, 3, 70, size), (2, 3, 131, size), (2, 3, 131, size), (2, 1, 70, 131))
        bias[:, :, 5] = bias[:, :, :, ::3] = -math.inf
        assert_close(kernels.attention(q, k, v, bias, causal), exact_attention(q, k, v, bias, causal))
    for dtype, (model, shapes) in product(TYPES, ATTENTION_SHAPES.items()):
        for shape in shapes:
            calls = [normal(dtype, shape, shape, shape)] * 20
            assert_close(kernels.attention(*calls[0]), exact_attention(*calls[0]))
            ours, theirs = (graph_microseconds(f, calls) for f in (kernels.attention, F.scaled_dot_product_attention))
            yield Result(label(model, dtype, shape), ours, "scaled_dot_product_attention", theirs, 1.0)


def detector_output(candidates):
    """Boxes that cluster on 40 objects an image. Whole-pixel corners and distinct scores leave one right answer."""
    owner = torch.randint(40, (NMS_BATCH, NMS_ANCHORS))
    corner = torch.randint(500, (40, 2))
    objects = torch.cat([corner, corner + torch.randint(40, 140, (40, 2))], 1)
    boxes = objects[owner] + torch.randint(15, (NMS_BATCH, NMS_ANCHORS, 4))
    scores = torch.rand(NMS_BATCH, NMS_ANCHORS, NMS_CLASSES) * SCORE_THRESHOLD / 2
    for image in range(NMS_BATCH):
        chosen = torch.randperm(NMS_ANCHORS)[:candidates]
        scores[image, chosen, owner[image, chosen] % NMS_CLASSES] = torch.linspace(0.3, 1, candidates)
    return boxes.float().to(DEVICE), scores.to(DEVICE)


def candidates_of(boxes, scores):
    best, classes = scores.max(-1)
    return [(boxes[i, kept], best[i, kept], classes[i, kept]) for i, kept in enumerate(map(above_threshold, best))]


def above_threshold(scores):
    return (scores > SCORE_THRESHOLD).nonzero()[:, 0]


def greedy_nms(boxes, scores, classes):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept, left = [], scores.argsort(descending=True)
    while len(left) and len(kept) < MAX_DETECTIONS:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = torch.minimum(boxes[left, 2:], boxes[best, 2:]) - torch.maximum(boxes[left, :2], boxes[best, :2])
        common = sides.clamp(min=0).prod(1)
        iou = common / (areas[left] + areas[best] - common)
        left = left[(iou <= IOU_THRESHOLD) | (classes[left] != classes[best])]
    return kept


def head_output(candidates):
    """FP16 logits for each level, channels last. Distinct scores leave one right order."""
    rows = torch.randn(NMS_BATCH, NMS_ANCHORS, 5 + NMS_CLASSES)
    rows[..., 4:] -= 8
    for image in range(NMS_BATCH):
        chosen = torch.randperm(NMS_ANCHORS)[:candidates]
        rows[image, chosen, 4] = torch.linspace(0, 1.9, candidates)
        rows[image, chosen, 5 + chosen % 3] = 4
    levels = rows.half().to(DEVICE).split([3 * (640 // stride) ** 2 for stride in YOLO_ANCHORS], 1)
    sides = (640 // stride for stride in YOLO_ANCHORS)
    return [level.reshape(NMS_BATCH, side, side, -1).contiguous() for level, side in zip(levels, sides, strict=True)]


def torch_decoder():
    """From logits to corners and scores. The grids are made once, as in a model."""
    grids = []
    for stride, anchors in YOLO_ANCHORS.items():
        steps = torch.arange(640 // stride, device=DEVICE)
        cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[:, :, None] - 0.5
        grids.append((stride, cells, torch.tensor(anchors, device=DEVICE).view(3, 2)))

    def decode(logits):
        boxes, scores = [], []
        for level, (stride, cells, anchors) in zip(logits, grids, strict=True):
            rows = level.unflatten(3, (3, -1)).float().sigmoid()
            centre, half = (2 * rows[..., :2] + cells) * stride, 2 * rows[..., 2:4] ** 2 * anchors
            boxes.append(torch.cat([centre - half, centre + half], -1).flatten(1, 3))
            scores.append((rows[..., 5:] * rows[..., 4:5]).flatten(1, 3))
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    return decode


def bench_nms(kernels):
    for candidates in (100, 1000, 4000):
        pair = detector_output(candidates)
        ours = partial(kernels.nms, *pair, max(candidates, 1024))
        case = f"NMS {NMS_BATCH}x{NMS_ANCHORS}x{NMS_CLASSES}, {candidates} candidates an image"
        yield from check_and_time(case, ours, partial(tuple, pair), tolerance=0)
    for candidates in (100, 1000):
        logits = head_output(candidates)
        case = f"Decode and NMS of YOLOv5's FP16 head, {candidates} candidates an image"
        ours = partial(kernels.nms_of_head, logits, 1024)
        yield from check_and_time(case, ours, partial(torch_decoder(), logits), tolerance=2e-4)


def check_and_time(case, ours, decode, tolerance):
    counts, *outputs = ours()
    for image, found in enumerate(candidates_of(*decode())):
        kept = greedy_nms(*found)
        for output, column in zip(outputs, found, strict=True):
            torch.testing.assert_close(output[image, : counts[image]], column[kept].to(output), rtol=0, atol=tolerance)
    if find_spec("torchvision"):
        yield from against_torchvision(partial(Result, case, microseconds(ours)), decode)
    else:
        print(f"{case}: right, but not timed, because torchvision is not installed.", file=sys.stderr)


def against_torchvision(result, decode):
    """It waits for the host and cannot be captured, so neither side is timed in a CUDA graph."""
    from torchvision.ops import batched_nms

    def suppress(images):
        return [batched_nms(*image, IOU_THRESHOLD)[:MAX_DETECTIONS] for image in images]

    ready = candidates_of(*decode())
    yield result("threshold and batched_nms", microseconds(lambda: suppress(candidates_of(*decode()))), 5.0)
    yield result("batched_nms alone", microseconds(lambda: suppress(ready)), None)


BENCHMARKS = {"layer_norm": bench_layer_norm, "attention": bench_attention, "nms": bench_nms}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", help="the default is all")
    chosen = parser.parse_args().operators or list(BENCHMARKS)
    if unknown := set(chosen) - set(BENCHMARKS):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(BENCHMARKS)}")
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        parser.exit(3, "error: nvcc is not on PATH. Install the CUDA toolkit, or set CUDACXX to its nvcc.\n")
    if not torch.cuda.is_available():
        parser.exit(3, f"error: PyTorch {torch.__version__} sees no GPU, so nothing was measured.\n")

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        kernels = Kernels(build(nvcc, Path(folder)))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Case | Ours (us) | Baseline | Theirs (us) | Theirs / ours | Target |\n|---|---|---|---|---|---|")
    missed = False
    for name in chosen:
        for result in BENCHMARKS[name](kernels):
            print(result, flush=True)
            missed |= result.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
