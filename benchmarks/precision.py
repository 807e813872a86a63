"""FP16 conversion beside ONNX Runtime's plain converter and ModelOpt's AutoCast, in one run.

    python -m benchmarks.precision_export MODELS
    python -m benchmarks.precision --models MODELS --autocast-python VENV/bin/python [NAME]...

TRT_PIPELINE_TEST_DATA names the folder with YOLOv5n and the small transformers. VENV has `nvidia-modelopt[onnx]`.
Errors are measured under true rounding, and plans come from the real builder. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.oracle.files import load_tensors, save_tensors
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.lower import describe_precision
from trt_pipeline.shapes import ShapeRange


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    samples: Path
    #: Inputs that no converter saw, where there are any.
    trial: Path
    #: The true number, for the small transformers.
    attentions: int | None = None


@dataclass(frozen=True)
class Result:
    error: float
    coverage: float
    plan_mb: float
    fused: int
    seconds: float
    peak_mb: float


def subjects(data: Path, models: Path, scratch: Path) -> Iterator[Subject]:
    photos = [Image.open(data / f"yolov5n/photos/{name}.png") for name in ("astronaut", "cat", "coffee")]
    images = np.stack([np.asarray(photo.convert("RGB")).transpose(2, 0, 1) / np.float32(255) for photo in photos])
    save_tensors(scratch / "seen.npz", {"images": images[:1]})
    save_tensors(scratch / "unseen.npz", {"images": images[1:]})
    yield Subject("yolov5n", data / "yolov5n/yolov5n.onnx", scratch / "seen.npz", scratch / "unseen.npz")
    for name in ("minilm", "distilgpt2", "flan-t5-small"):
        yield Subject(name, models / f"{name}.onnx", models / f"{name}.npz", models / f"{name}.unseen.npz")
    counts = json.loads((data / "transformers/counts.json").read_text())
    for path in sorted((data / "transformers").glob("*.onnx")):
        samples = path.with_name(f"{path.name.split('.')[0]}.npz")
        yield Subject(path.stem, path, samples, samples, counts[path.name]["attentions"])


def convert(subject: Subject, converter: str, python: str, graph: Path) -> dict[str, float]:
    # No converter should be charged for compiling its imports each time.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [python, "-m", "benchmarks.precision_convert", converter, subject.model, subject.samples, graph]
    child = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if child.returncode:
        sys.exit(f"{converter} failed on {subject.name}:\n{child.stderr[-2000:]}")
    return json.loads(child.stdout.splitlines()[-1])


def measure(subject: Subject, converter: str, python: str, scratch: Path) -> Result:
    graph = scratch / "converted.onnx"
    cost = convert(subject, converter, python, graph)
    converted, feeds = load_model(graph), load_tensors(subject.trial)
    expected, actual = (Session(model).run(feeds) for model in (load_model(subject.model), converted))
    profile = {}
    for spec in specs(converted.graph.inputs):
        shape = feeds[spec.name].shape
        profile[spec.name] = ShapeRange(min=(1, *shape[1:]) if spec.shape[0] == -1 else shape, opt=shape, max=shape)
    engine = build_engine(graph, scratch / "engine", preferred_backend(), [profile], BuildOptions())
    return Result(
        error=max(relative_error(expected[name], actual[name]) for name in expected),
        coverage=describe_precision(converted, "fp16").weight_coverage,
        plan_mb=engine.size_bytes / 1e6,
        fused=engine.fused_attentions,
        **cost,
    )


def targets(subject: Subject, ours: Result, plain: Result, autocast: Result) -> dict[str, bool]:
    cost = {
        "at most a third of AutoCast's time": ours.seconds <= autocast.seconds / 3,
        "at most half of AutoCast's memory": ours.peak_mb <= autocast.peak_mb / 2,
    }
    if subject.attentions is None:
        return cost | {
            "error at most 5e-3": ours.error <= 5e-3,
            "plan at most 1.15 times the plain one": ours.plan_mb <= 1.15 * plain.plan_mb,
        }
    return cost | {
        "error at most 1e-2": ours.error <= 1e-2,
        "over 90% of weights in FP16": ours.coverage > 0.9,
        "every attention fused": ours.fused == subject.attentions,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--autocast-python", required=True)
    parser.add_argument("names", nargs="*", help="only these models")
    arguments = parser.parse_args()
    if not (data := os.environ.get("TRT_PIPELINE_TEST_DATA")):
        parser.error("set TRT_PIPELINE_TEST_DATA")
    pythons = {"ours": sys.executable, "plain": sys.executable, "autocast": arguments.autocast_python}

    missed = []
    print("| Model | Converter | Error | FP16 weights | Plan, MB | Fused attentions | CPU seconds | Peak MB |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        chosen = list(subjects(Path(data), arguments.models, Path(scratch)))
        for name, python in pythons.items():
            convert(chosen[-1], name, python, Path(scratch) / "warm-up.onnx")
        for subject in chosen:
            if arguments.names and subject.name not in arguments.names:
                continue
            results = {name: measure(subject, name, python, Path(scratch)) for name, python in pythons.items()}
            for name, r in results.items():
                figures = f"{r.error:.1e} | {r.coverage:.1%} | {r.plan_mb:.1f} | {r.fused} | {r.seconds:.1f}"
                print(f"| {subject.name} | {name} | {figures} | {r.peak_mb:.0f} |", flush=True)
            missed += [f"{subject.name}: {target}" for target, met in targets(subject, **results).items() if not met]
    for target in missed:
        print(f"missed: {target}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
