"""What a whole run costs: against an unchanged rerun, against the usual tools, and as its input grows.

    python -m benchmarks.whole_run rerun RECIPE [--set KEY=VALUE]...
    python -m benchmarks.whole_run peers RECIPE --autocast-python VENV/bin/python [--set KEY=VALUE]...
    python -m benchmarks.whole_run passes RECIPE [--set KEY=VALUE]...
    python -m benchmarks.whole_run scaling
    python -m benchmarks.whole_run depth
    python -m benchmarks.whole_run streaming

Times are wall times, the median of three, but CPU time for `passes`. Memory is the peak over a command and its
children together, so this needs Linux. VENV has `nvidia-modelopt[onnx]`. Each mode exits 1 if it misses its target.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser

from trt_pipeline import load_recipe, open_bundle, save_tensors
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.bundle.usage import bundle_inputs, bundle_profiles
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.inputs.arguments import open_arguments
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.records.precision import QuantizationRecord
from trt_pipeline.shapes import POINTS, format_shape


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:6.0f} MB"


def resident_bytes(pid: int) -> int:
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(resident_bytes(int(child)) for child in children.split())
    return 0


def measure(command: list[object], scratch: Path, repeats: int = 3) -> Cost:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"TRT_PIPELINE_CACHE": str(scratch / "cache"), "POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    environment |= {"POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
    costs = []
    for _ in range(repeats):
        started, peak = time.perf_counter(), 0
        with (scratch / "log").open("w") as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
            while process.poll() is None:
                peak = max(peak, resident_bytes(process.pid))
                time.sleep(0.02)
        if process.returncode:
            sys.exit((scratch / "log").read_text()[-2000:])
        costs.append(Cost(time.perf_counter() - started, peak / 1e6))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def our_run(recipe: Path, overrides: list[str], scratch: Path) -> list[object]:
    options = [f"--set={override}" for override in overrides]
    return [sys.executable, "-m", "trt_pipeline", "run", recipe, "-o", scratch / "out", "--until", "build", *options]


def rerun(arguments: argparse.Namespace, scratch: Path) -> bool:
    command = our_run(arguments.recipe, arguments.set, scratch)
    cold, warm = measure([*command, "--force"], scratch), measure(command, scratch)
    print(f"cold  {cold}\nrerun {warm}\nratio {warm.seconds / cold.seconds:.2f}")
    return warm.seconds < cold.seconds / 4


def peers(arguments: argparse.Namespace, scratch: Path) -> bool:
    """AutoCast calibrates on our optimal batch, and Polygraphy builds our first profile."""
    ours = measure([*our_run(arguments.recipe, arguments.set, scratch), "--force"], scratch)
    bundle = open_bundle(scratch / "out")
    save_tensors(scratch / "in.npz", read_case(bundle, bundle.manifest.golden[0])[0])
    files = [bundle.path / "graphs" / "export.onnx", scratch / "in.npz", scratch / "autocast.onnx"]
    cast = measure([arguments.autocast_python, "-m", "benchmarks.precision_convert", "autocast", *files], scratch)
    command = [Path(sys.executable).with_name("polygraphy"), "convert", files[-1], "--strongly-typed"]
    for point in POINTS:
        shapes = [f"{name}:{format_shape(bounds.at(point))}" for name, bounds in bundle.engine.profiles[0].items()]
        command += [f"--trt-{point}-shapes", *shapes]
    convert = measure([*command, "--convert-to", "trt", "-o", scratch / "peer.plan"], scratch)
    theirs = Cost(cast.seconds + convert.seconds, max(cast.megabytes, convert.megabytes))
    print(f"trt-pipeline {ours}\nAutoCast     {cast}\nPolygraphy   {convert}\nboth         {theirs}")
    return ours.seconds <= 0.6 * theirs.seconds and ours.megabytes < theirs.megabytes


def passes(arguments: argparse.Namespace, scratch: Path) -> bool:
    """A cold run up to the end of `check`, against ONNX Runtime alone on one thread over the same photos."""
    before = sum(os.times()[2:4])
    measure([*our_run(arguments.recipe, arguments.set, scratch), "--until", "check"], scratch, repeats=1)
    ours = sum(os.times()[2:4]) - before

    import onnxruntime  # after trt_pipeline, which turns its telemetry off

    bundle, options = open_bundle(scratch / "out"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(bundle.path / "graphs" / "export.onnx", options)
    photos = list_images(load_recipe(arguments.recipe, arguments.set).samples.images)
    [(_, samples)], plain = open_arguments(bundle_inputs(bundle), photos, []), 0.0
    for batch in samples.batches(bundle_profiles(bundle)):
        started = time.process_time()
        session.run(None, batch.feeds)
        plain += time.process_time() - started
    print(f"{len(photos)} photos: ours {ours:.1f} CPU s, a plain pass {plain:.1f} CPU s, ratio {ours / plain:.1f}")
    return ours <= 4 * plain


def streaming(arguments: argparse.Namespace, scratch: Path) -> bool:
    """The demo's detector at mAP's score threshold, scored on many copies of its samples."""
    samples, costs = sorted(DEMO_RECIPE.with_name("samples").glob("*.png")), []
    drawn = json.loads(samples[0].with_name("drawn.json").read_text())
    for count in (500, 5000):
        (folder := scratch / str(count)).mkdir()
        for number, photo in zip(range(count), itertools.cycle(samples)):
            (folder / f"{number}.png").symlink_to(photo)
            boxes = [(one["class"], np.reshape(one["box"], (2, 2)) / 128) for one in drawn[photo.name]]
            lines = (" ".join(map(str, [label, *box.mean(axis=0), *np.ptp(box, axis=0)])) for label, box in boxes)
            (folder / f"{number}.txt").write_text("\n".join(lines))
        overrides = [f"evaluate.images={folder}", f"evaluate.labels={folder}", "surgery.nms.score_threshold=0.001"]
        overrides += ["surgery.nms.max_candidates=128", "surgery.nms.max_detections=100"]
        costs.append(measure([*our_run(DEMO_RECIPE, overrides, scratch), "--until", "check", "--force"], scratch, 1))
        print(f"{count:>5} photos {costs[-1]}")
    return costs[1].megabytes <= 1.1 * costs[0].megabytes


def write_perceptron(folder: Path, layers: int, samples: int) -> Path:
    rng, width = np.random.default_rng(0), 1024
    body = " ".join(f"p{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(p{n})" for n in range(layers))
    signature = f"(float[B,16,{width}] x0) => (float[B,16,{width}] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{{body}}}')
    for n in range(layers):
        weight = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{n}"))
    onnx.save(model, folder / "m.onnx")
    np.savez(folder / "in.npz", x0=rng.standard_normal((samples, 16, width), np.float32))
    (folder / "r.yaml").write_text(
        "source: {onnx: m.onnx}\nbatch: {opt: 4, max: 8}\nsamples: {npz: in.npz, limit: 999}"
    )
    return folder / "r.yaml"


def scaling(arguments: argparse.Namespace, scratch: Path) -> bool:
    sizes = {"20 MB, 64 samples": (5, 64), "10x the samples": (5, 640), "10x the weights": (50, 64)}
    costs = []
    for label, size in sizes.items():
        costs.append(measure([*our_run(write_perceptron(scratch, *size), [], scratch), "--force"], scratch))
        growth = np.divide(costs[-1], costs[0])
        print(f"{label:<20}{costs[-1]}  {growth[0]:.1f} times the time, {growth[1]:.1f} times the memory")
    return bool(np.divide(costs, costs[0]).max() <= 12)


def write_residual_network(folder: Path, blocks: int) -> Path:
    rng = np.random.default_rng(0)
    block = "p{n} = Conv<pads=[1,1,1,1]>(x{n}, w{n}) r{n} = Relu(p{n}) x{after} = Add(x{n}, r{n})"
    body = " ".join(block.format(n=n, after=n + 1) for n in range(blocks))
    signature = f"(float[B,16,16,16] x0) => (float[B,16,16,16] x{blocks})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{{body}}}')
    for n in range(blocks):
        weight = rng.standard_normal((16, 16, 3, 3), np.float32) / np.float32(40 * blocks**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{n}"))
    onnx.save(model, folder / "m.onnx")
    np.savez(folder / "in.npz", x0=rng.standard_normal((64, 16, 16, 16), np.float32))
    (folder / "r.yaml").write_text("source: {onnx: m.onnx}\nbatch: {opt: 4, max: 8}\nsamples: {npz: in.npz}")
    return folder / "r.yaml"


def depth(arguments: argparse.Namespace, scratch: Path) -> bool:
    """The INT8 precision stage for 90 and 900 nodes. Layers are ranked only if some must stay FP16."""

    def stage(recipe: Path, limit: float) -> tuple[float, QuantizationRecord]:
        command = our_run(recipe, [f"precision={{type: int8, limit: {limit}}}"], scratch)
        seconds = []
        for _ in range(3):
            shutil.rmtree(scratch / "out", ignore_errors=True)
            measure([*command, "--until", "precision", "--force"], scratch, repeats=1)
            manifest = open_bundle(scratch / "out").manifest
            seconds.append(manifest.stages["precision"].seconds)
        return statistics.median(seconds), manifest.precision.quantization

    times = []
    for blocks in (30, 300):
        recipe = write_residual_network(scratch, blocks)
        plain, whole = stage(recipe, limit=10)
        ranked, partial = stage(recipe, limit=whole.error * 10 / 0.8)  # which the whole graph uses too much of
        assert partial.float_layers and not whole.float_layers
        times.append((plain, ranked))
        print(f"{3 * blocks} nodes: {plain:.1f} s with every layer in INT8, {ranked:.1f} s with a ranking")
    growth = np.divide(times[1], times[0])
    print(f"{growth[0]:.1f} and {growth[1]:.1f} times as long")
    return bool(growth.max() <= 12)


def main() -> int:
    modes = {mode.__name__: mode for mode in (rerun, peers, passes, scaling, depth, streaming)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("recipe", type=Path, nargs="?")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--autocast-python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return int(not modes[arguments.mode](arguments, Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
