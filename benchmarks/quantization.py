"""INT8 and FP8 beside ModelOpt and ONNX Runtime's quantiser: accuracy, time, memory, kernels and bytes moved.

    python -m benchmarks.quantization MODELS WORK [--peers VENV/bin/python] [--only NAME]... [--tool TOOL]...

MODELS has the bundles `resnet18`, `mobilenetv3_small`, `vit_base` and `distilbert_sst2`, from `run --until export`.
TRT_PIPELINE_TEST_DATA names the folder with YOLOv5n and the labelled data. VENV has `nvidia-modelopt[onnx]`.
Results are kept in WORK and not measured twice. Every tool has its defaults, and ours sees no labels.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import quantization_scores as scores
from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import SampleSet, open_samples
from trt_pipeline.pipeline.build_stage import in_the_form_for
from trt_pipeline.quantize.fusion import quantised_layers
from trt_pipeline.quantize.work import measure_work, share_by_type
from trt_pipeline.records.engine import Kernel
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.signature.reading import read_signature

#: `optimized` is ours after the `optimize` pass.
TOOLS = ("ours-fp16", "ours-int8", "ours-fp8", "optimized-int8", "modelopt-int8", "modelopt-fp8", "onnxruntime-int8")
_OURS = ("ours", "optimized")
#: Kernels and bytes are counted at this batch size, on this architecture. Kernels also for any batch up to it.
BATCH, GPU = 8, "sm_89"
#: A child's peak memory starts at its parent's, so each tool is started by this small one.
_METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True); "
    "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
)


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    #: Of one sample.
    shapes: dict[str, tuple[int, ...]]
    #: The `samples` section for calibration, and for scoring.
    calibration: dict[str, Any]
    scored: dict[str, Any]

    def samples(self, section: dict[str, Any]) -> SampleSet:
        options, model = SampleOptions(**section), load_model(self.model)
        return open_samples(options, model, read_signature(model, options))

    def at(self, batch: int) -> dict[str, tuple[int, ...]]:
        return {name: (batch, *shape) for name, shape in self.shapes.items()}


def subjects(data: Path, models: Path, vit_photos: int) -> list[Subject]:
    coco, text = {"images": str(data / "coco128/images")}, {"text": str(data / "sst2/dev.tsv")}
    square, tokens = {"images": (3, scores.SIDE, scores.SIDE)}, (scores.LENGTH,)
    found = [Subject("yolov5n", data / "yolov5n/yolov5n.onnx", square, coco | {"limit": 32}, coco)]
    photos = {part: {"images": str(data / "imagenet" / part)} for part in ("calibration", "val")}
    for name, limit in (("resnet18", 437), ("mobilenetv3_small", 437), ("vit_base", vit_photos)):
        path = models / name / "graphs/export.onnx"
        shapes = {"pixel_values" if name == "vit_base" else "images": (3, 224, 224)}
        found.append(Subject(name, path, shapes, photos["calibration"], photos["val"] | {"limit": limit}))
    path, shapes = models / "distilbert_sst2/graphs/export.onnx", {"input_ids": tokens, "attention_mask": tokens}
    return [*found, Subject("distilbert_sst2", path, shapes, text | {"limit": 64}, text | {"limit": 872})]


def quantise(subject: Subject, tool: str, folder: Path, peers: str | None) -> dict[str, Any]:
    """Write `folder/graphs/precision.onnx`. The time includes starting Python and loading the model."""
    maker, precision = tool.split("-")
    if maker in _OURS:
        bounds = {n: {"min": [1, *s], "opt": [4, *s], "max": [BATCH, *s]} for n, s in subject.shapes.items()}
        recipe = {"name": subject.name, "source": {"onnx": str(subject.model)}, "profiles": [bounds]}
        recipe |= {"samples": subject.calibration, "precision": precision, "check": {"threads": 1}}
        recipe["surgery"] = ["optimize"] if maker == "optimized" else []
        (path := folder.with_suffix(".yaml")).write_text(json.dumps(recipe))
        command = [sys.executable, "-m", "trt_pipeline", "run", path, "-o", folder, "--until", "precision", "--force"]
    else:
        samples = subject.samples(subject.calibration)
        (folder / "graphs").mkdir(parents=True, exist_ok=True)
        np.savez(folder / "samples.npz", **samples.batch(subject.at(len(samples)), 0))
        script, model = Path(__file__).with_name("quantization_peers.py"), folder / "model.onnx"
        model.write_bytes(subject.model.read_bytes())  # the peers write beside their input
        command = [peers, script, maker, precision, model, folder / "samples.npz", folder / "graphs/precision.onnx"]
    quiet = {"ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0", "OMP_NUM_THREADS": "1"}
    with folder.with_suffix(".log").open("w") as log:
        usage = subprocess.check_output([sys.executable, "-c", _METER, *command], stderr=log, env=os.environ | quiet)
    user, system, kilobytes = map(float, usage.split())
    return {"cpu_seconds": round(user + system, 1), "peak_mb": round(kilobytes * 1.024e-3)}


def structure(subject: Subject, graph: Path, *, is_ours: bool) -> dict[str, Any]:
    model = load_model(graph)
    infer_shapes(model)
    work = measure_work(model, subject.samples(subject.calibration).batch(subject.at(1), 0), 1)
    shares = share_by_type(model, work)

    def kernels(least: int) -> list[Kernel]:
        smallest = subject.at(least)
        profile = {name: ShapeRange(min=smallest[name], opt=most, max=most) for name, most in subject.at(BATCH).items()}
        folder = graph.parent.parent / f"built-{least}"
        with in_the_form_for(preferred_backend(), graph, is_quantised=is_ours) as path:
            return build_engine(path, folder, preferred_backend(), [profile], BuildOptions(gpus=[GPU])).kernels

    fixed = kernels(BATCH)
    moved = sum((kernel.bytes_read or 0) + (kernel.bytes_written or 0) for kernel in fixed)
    share = shares.get("int8", 0) + shares.get("fp8", 0)
    convolutions = [layer for layer in quantised_layers(model) if layer.op.startswith("Conv")]
    counts = {
        "convolutions": len(convolutions),
        "write_8_bits": sum(not layer.writes_floats for layer in convolutions),
        "kernels": len(fixed),
        "dynamic_kernels": len(kernels(1)),
    }
    return {"share": round(share, 3), **counts, "moved_mb": round(moved / 1e6)}


def accuracy(subject: Subject, graph: Path, data: Path, work: Path) -> dict[str, Any]:
    samples = subject.samples(subject.scored)
    if subject.name == "yolov5n":
        return {"map": round(scores.coco_map(load_model(graph), samples, data), 4)}
    found = scores.logits(load_model(graph), samples, subject.at(1)).argmax(axis=1)
    if graph == subject.model:
        np.save(work / f"{subject.name}.npy", found)
    labels = scores.sst2_labels(data) if "text" in subject.scored else scores.imagenet_labels(data, samples)
    agreement = np.mean(found == np.load(work / f"{subject.name}.npy"))
    return {"top1": round(np.mean(found == labels), 4), "agreement": round(agreement, 4)}


def once(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def report(subject: Subject, tool: str, data: Path, work: Path, peers: str | None) -> None:
    folder = work / f"{subject.name}-{tool}"
    graph, row = subject.model, {}
    if tool != "fp32":
        graph = folder / "graphs/precision.onnx"
        row = once(folder.with_suffix(".cost"), lambda: quantise(subject, tool, folder, peers))
        row |= once(folder.with_suffix(".structure"), lambda: structure(subject, graph, is_ours=tool.startswith(_OURS)))
    if tool != "ours-fp16":
        row |= once(folder.with_suffix(".accuracy"), lambda: accuracy(subject, graph, data, work))
    print(f"{subject.name:18} {tool:17}", *(f"{name} {value}" for name, value in row.items()), sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peers")
    parser.add_argument("--only", action="append")
    parser.add_argument("--tool", action="append", choices=TOOLS)
    parser.add_argument("--vit-photos", type=int, default=437)
    arguments = parser.parse_args()
    data, work = Path(os.environ["TRT_PIPELINE_TEST_DATA"]), arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    tools = arguments.tool or [tool for tool in TOOLS if arguments.peers or tool.startswith(_OURS)]
    for subject in subjects(data, arguments.models.absolute(), arguments.vit_photos):
        if subject.name in (arguments.only or [subject.name]):
            for tool in ("fp32", *tools):
                report(subject, tool, data, work, arguments.peers)


if __name__ == "__main__":
    main()
