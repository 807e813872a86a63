"""What follows YOLOv5n's head in an FP16 engine: bytes moved, memory, plan size and trips to the host.

    python -m benchmarks.detector_tail yolov5n.onnx photos/ [--plugin]

All of it is read from the builder's kernel list, so it needs TensorRT-RTX and no GPU. Bytes are for a batch of 8.
They count each kernel's inputs and outputs whole, even those that it only gathers from, and a loop's body once.
Memory is the larger of that plan's and that of one for batches of 1 to 8, whose size is given.
Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from trt_pipeline import run
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.precision.structure import Roles
from trt_pipeline.recipe.profiles import BatchRange, resolve_profiles
from trt_pipeline.records.engine import EngineRecord, Kernel

BATCH, MOST_MOVED, MOST_MEMORY, LARGEST_PLAN = 8, 160, 100, 8
GRAPH = "bundle/graphs/precision.onnx"
#: The options of `nms`, and the limits in MB on bytes moved, on memory and on the plan.
VARIANTS: dict[str, tuple[dict[str, Any] | None, float | None, float | None, float | None]] = {
    "no NMS": (None, None, None, None),
    "default": ({}, MOST_MOVED, MOST_MEMORY, LARGEST_PLAN),
    "unroll: 8, max_candidates: 1024": ({"unroll": 8, "max_candidates": 1024}, None, MOST_MEMORY, None),
    "plugin": ({"method": "plugin"}, None, None, None),
}


class Tail(NamedTuple):
    kernels: int
    moved: float
    memory: float
    plan: float
    copies: int


def build(model: Path, photos: Path, nms: dict[str, Any] | None, folder: Path) -> list[EngineRecord]:
    """The plan for batches of 1 to 8, and the one for 8 alone. Only of that does the builder give the sizes."""
    is_fixed = static_size(load_model(model).graph.inputs[0], 0) is not None
    recipe = {
        "source": {"onnx": str(model.absolute())},
        "batch": {"min": 1, "opt": BATCH, "max": BATCH},
        "samples": {"images": str(photos.absolute())},
        "surgery": (["dynamic_batch"] if is_fixed else []) + ([] if nms is None else ["yolo_split", {"nms": nms}]),
        "precision": "fp16",
        "build": {"backend": "rtx", "gpus": ["sm_89"]},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    bundle = run(folder / "recipe.yaml", folder / "bundle", until="build")
    engine = bundle.engine
    fixed = resolve_profiles(bundle.signature.inputs, BatchRange(min=BATCH, opt=BATCH, max=BATCH), [])
    options = BuildOptions(gpus=engine.gpus, plugins=[folder / "bundle" / library.path for library in engine.plugins])
    return [engine, build_engine(folder / GRAPH, folder / "fixed", find_backend("rtx"), fixed, options)]


def tail_kernels(kernels: list[Kernel], graph: Path) -> list[Kernel]:
    """From the head's first convolution on, every kernel that computes no part of the network itself."""
    model = load_model(graph)
    roles = Roles(Flow(model))
    tail = roles.back_to_layers(model.graph.outputs)
    read = {tensor.name for node in tail for tensor in node.inputs}
    head = [node for node in roles.flow.nodes if roles.is_learned(node) and node.outputs[0].name in read]
    network = {node.name for node in roles.flow.upstream(node.outputs[0] for node in head)}
    first = next(place for place, kernel in enumerate(kernels) if any(node.name in kernel.nodes for node in head))
    return [kernel for kernel in kernels[first:] if network.isdisjoint(kernel.nodes)]


def measure(model: Path, photos: Path, nms: dict[str, Any] | None) -> Tail:
    with tempfile.TemporaryDirectory() as scratch:
        engines = build(model, photos, nms, Path(scratch))
        kernels = tail_kernels(engines[-1].kernels, Path(scratch, GRAPH))
    return Tail(
        kernels=len(kernels),
        moved=sum(kernel.bytes_read + kernel.bytes_written for kernel in kernels) / 1e6,
        memory=max(engine.activation_bytes for engine in engines) / 1e6,
        plan=engines[0].size_bytes / 1e6,
        copies=sum(kernel.copies_to_host for kernel in kernels),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--plugin", action="store_true", help="also build the plugin, which needs nvcc and headers")
    arguments = parser.parse_args()

    print("| `nms` | Kernels | Moved, MB | Activation memory, MB | Plan, MB | Copies to the host |")
    print("|---|---|---|---|---|---|")
    missed = False
    for name, (nms, *limits) in VARIANTS.items():
        if name == "plugin" and not arguments.plugin:
            continue
        tail, cells = measure(arguments.model, arguments.photos, nms), []
        for value, limit in zip((tail.moved, tail.memory, tail.plan), limits, strict=True):
            over = limit is not None and value > limit
            cells.append(f"{value:.3g}" + (f" (MISSED: at most {limit})" if over else ""))
            missed |= over
        print(f"| {name} | {tail.kernels} | {' | '.join(cells)} | {tail.copies} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
