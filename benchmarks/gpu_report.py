"""Run everything that needs a GPU, and write what happened into one Markdown file.

    make gpu-report

YOLOv5n is included where $TRT_PIPELINE_TEST_DATA has yolov5n/yolov5n.onnx and yolov5n/photos, and in INT8 and
FP8 where it has coco128/images too. The kernel benchmark needs PyTorch and torchvision, here or in
$TRT_PIPELINE_TORCH_PYTHON. The models that are timed with and without `optimize` are exported there too, if it has
what `optimize_export` needs, unless --models has them already. Exits with 1 if a step failed.
"""

import argparse
import json
import os
import platform
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.optimize import BATCH, TARGETS, input_shapes
from trt_pipeline import __version__, host
from trt_pipeline.bench.trtexec import find_trtexec
from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.child import supervise
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.engine.backends import preferred_backend
from trt_pipeline.errors import HostError, PipelineError
from trt_pipeline.export.interpreter import find_interpreter
from trt_pipeline.nightly.markup import markdown_table
from trt_pipeline.storage import write_text

ROOT = Path(__file__).parents[1]
CLI = [sys.executable, "-m", "trt_pipeline"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider"]
PACKAGES = ("tensorrt", "tensorrt-rtx", "pycuda", "cuda-bindings", "onnx", "onnxruntime", "numpy")
QUICK_BENCH = ("bench.min_rounds=5", "bench.max_rounds=10", "bench.layers=false")
BARE, DETECTOR_LIMIT = "YOLOv5n, no NMS", 1.10
KERNEL_BENCHMARK = "kernel benchmark"
KERNEL_TARGETS = "LayerNorm at 85% of copy bandwidth, attention level with PyTorch's SDPA, NMS 5 times torchvision's"
EXPORTERS = ["torch", "onnxscript", "timm", "transformers", "ultralytics", "onnxslim"]
LOG_CHARACTERS = 6000


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...] = ()
    #: The most that it may take, so that one hang leaves time for the rest.
    seconds: float = 120
    bundle: Path | None = None
    #: Why it cannot run on this host.
    skip: str = ""
    #: Whether it is the bare network with an NMS added, and so has a limit on its time.
    adds_nms: bool = False


@dataclass(frozen=True)
class Result:
    step: Step
    status: str
    detail: str
    seconds: float = 0.0
    log: str = ""
    manifest: Manifest | None = None


def plan_steps(folder: Path, data: Path | None, models: Path) -> list[Step]:
    """The most telling first, since time may run out."""
    backend, gpu = preferred_backend(), host.find_gpu()
    no_gpu = "" if gpu else "this host has no GPU"
    no_data = "" if data and (data / "yolov5n/yolov5n.onnx").is_file() else "TRT_PIPELINE_TEST_DATA has no yolov5n"
    classic_only = "" if backend and backend.name == "tensorrt" else "only classic TensorRT has this method"

    def recipe(name: str, path: Path, *settings: str, **options) -> Step:
        return run_step(name, path, folder / re.sub(r"\W+", "-", name), settings, **options)

    def yolo(name: str, *settings: str, skip: str = "", **options) -> Step:
        files = (f"source.onnx={data}/yolov5n/yolov5n.onnx", f"samples.images={data}/yolov5n/photos")
        path = ROOT / "configs/yolov5.yaml"
        return recipe(name, path, *files, "bench.batch_sizes=[8]", *settings, skip=no_data or skip, **options)

    def with_nms(method: str, *settings: str, label: str = "", **options) -> Step:
        return yolo(f"YOLOv5n, {method}{label}", f"surgery.nms.method={method}", *settings, adds_nms=True, **options)

    def quantised(precision: str, since: int) -> Step:
        photos = f"{data}/coco128/images"
        skip = "" if Path(photos).is_dir() else "TRT_PIPELINE_TEST_DATA has no coco128 to calibrate on"
        if gpu and int(gpu.architecture[3:]) < since:
            skip = f"it needs sm_{since} or later"
        settings = f"precision={precision}", f"samples.images={photos}"
        return yolo(f"YOLOv5n, {precision}", "surgery.nms.method=portable", *settings, skip=skip, seconds=300)

    def tuned(model: str, config: str, *settings: str, skip: str) -> Step:
        bundle, overrides = folder / f"{model}-tuned", [f"--set={setting}" for setting in settings]
        command = (*CLI, "tune", str(ROOT / "configs" / config), "-o", str(bundle), "--time-limit=5m", *overrides)
        return Step(f"{model}, tuned", command, 600, bundle, skip)

    labelled = [f"{section}.images={data}/coco128/images" for section in ("samples", "evaluate")]
    labelled.append(f"evaluate.labels={data}/coco128/annotations/instances_train2017.json")
    return [
        Step("doctor", (*CLI, "doctor"), 30),
        recipe("demo", DEMO_RECIPE),
        yolo(BARE, "surgery=[optimize]"),
        with_nms("portable"),
        with_nms("portable", "surgery.nms.unroll=8", "surgery.nms.max_candidates=1024", label=" unrolled"),
        with_nms("plugin", seconds=240),  # it compiles the library
        with_nms("efficient", skip=classic_only),
        with_nms("onnx", skip=classic_only),
        Step("GPU tests", (*PYTEST, "-m", "gpu", "tests/gpu", "tests/cpp"), skip=no_gpu),
        torch_step(KERNEL_BENCHMARK, ["benchmarks.plugin_kernels"], ["torch", "torchvision"], 150, no_gpu),
        quantised("int8", since=75),
        quantised("fp8", since=89),
        tuned("YOLOv5n", "yolov5.yaml", f"source.onnx={data}/yolov5n/yolov5n.onnx", *labelled, skip=no_data),
        tuned("MiniLM", "minilm.yaml", f"samples.text={data}/sst2/dev.tsv", skip=no_data),
        *optimize_steps(folder, models),
        Step("kernel tests", (*PYTEST, "-n", "auto", "--maxprocesses", "8", "tests/kernels"), 600),
    ]


def torch_step(name: str, arguments: list[str], modules: list[str], seconds: float, skip: str = "") -> Step:
    try:
        torch = find_interpreter("torch", None)
        if not skip and torch.ask("packages", {"modules": modules, "distributions": []})["missing"]:
            skip = f"it needs {', '.join(modules)}, here or in TRT_PIPELINE_TORCH_PYTHON"
    except HostError as error:
        return Step(name, skip=str(error))
    return Step(name, (torch.path, "-m", *arguments), seconds, skip=skip)


def optimize_steps(folder: Path, models: Path) -> Iterator[Step]:
    """The plain engine is the one that trtexec would build from the same FP16 graph."""
    missing = [name for name in TARGETS if not (models / f"{name}.onnx").is_file()]
    export = torch_step("export", ["benchmarks.optimize_export", str(models), *missing], EXPORTERS, 900)
    if missing:
        yield export
    for name in TARGETS:
        # Rounding reorders the rows of a model's own top-k, which so must be compared as a set.
        both = ["top_detections"] if name == "yolo26n" else []
        for variant, surgery in (("plain", both), ("optimize", [*both, "optimize"])):
            bundle = folder / f"{name}-{variant}"
            recipe = {
                "source": {"onnx": str(models / f"{name}.onnx")},
                "profiles": [input_shapes(name)],
                "samples": "noise",
                "surgery": surgery,
                "bench": {"trtexec": has_trtexec()},
            }
            write_text(path := folder / f"{name}-{variant}.yaml", json.dumps(recipe))
            skip = export.skip if name in missing else ""
            yield run_step(f"{name}, {variant}", path, bundle, (), seconds=300, skip=skip)


def has_trtexec() -> bool:
    try:
        return bool((backend := preferred_backend()) and find_trtexec(backend.name))
    except HostError:
        return False


def run_step(name: str, recipe: Path, bundle: Path, settings: Sequence[str], **options) -> Step:
    overrides = [word for setting in (*QUICK_BENCH, *settings) for word in ("--set", setting)]
    return Step(name, (*CLI, "run", str(recipe), "-o", str(bundle), *overrides), bundle=bundle, **options)


def perform(step: Step, seconds_left: float) -> Result:
    if step.skip or seconds_left < 1:
        return Result(step, "not run", step.skip or "the time had run out. Raise --minutes")
    limit, started = min(step.seconds, seconds_left), time.monotonic()
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        status = supervise(step.command, file, limit, cwd=ROOT)
        text = log.read_text(errors="replace")
    last = text.strip().rpartition("\n")[2]
    seconds = time.monotonic() - started
    if status is None:
        verdict = "failed" if limit == step.seconds else "cut short"  # only with all its own time has it hung
        return Result(step, verdict, f"stopped at {limit:.0f} s", seconds, text)
    if status or not step.bundle:
        verdict = {0: "passed", HostError.exit_code: "not run"}.get(status, "failed")
        return Result(step, verdict, f"exit {status}: {last}" if status else last, seconds, text)
    manifest = open_bundle(step.bundle, check_files=False).manifest
    pending = [record.reason for name in ("verify", "bench") if (record := manifest.stages[name]).status != "passed"]
    detail = pending[0] if pending else manifest.stages["verify"].summary
    detail = manifest.tuning.summary if manifest.tuning else detail
    could_run = (gpu := host.find_gpu()) and gpu.architecture in manifest.engine.gpus
    verdict = "passed" if not pending else "failed" if could_run else "built only"
    return Result(step, verdict, detail or "", seconds, text, manifest)


def describe_host() -> list[tuple[str, str]]:
    gpu = host.find_gpu()
    return [
        ("GPU", f"{gpu.name} ({gpu.architecture}), driver for CUDA {gpu.cuda_driver}" if gpu else "none"),
        ("Builder", str(preferred_backend())),
        ("trt-pipeline", __version__),
        ("Python", f"{platform.python_version()} on {platform.platform()}, {os.cpu_count()} cores"),
        *((name, host.package_version(name) or "not installed") for name in PACKAGES),
    ]


def engine_rows(results: list[Result]) -> list[list[str]]:
    built = {result.step.name: result for result in results if result.manifest}
    cases = {
        name: max(bench.cases, key=lambda case: case.batch) for name, r in built.items() if (bench := r.manifest.bench)
    }
    times = {name: case.timings["compute"].p50.value for name, case in cases.items()}
    rows = []
    for name, result in built.items():
        engine, bench = result.manifest.engine, result.manifest.bench
        row = [name, f"{engine.size_bytes / 1e6:.1f}", f"{(engine.activation_bytes or 0) / 1e6:.0f}"]
        row += [str(len(engine.kernels))]
        if name not in cases:
            rows.append([*row, "not measured", "", "", ""])
            continue
        ratio = times[name] / times[BARE] if result.step.adds_nms and BARE in times else None
        first = bench.first_result
        row += [f"{times[name]:.3f} at batch {cases[name].batch}", "yes" if cases[name].cuda_graph else "no"]
        row += [f"{first.cold_ms:.0f} / {first.warm_ms:.0f}"]
        rows.append([*row, f"{ratio:.2f}, {'met' if ratio <= DETECTOR_LIMIT else 'MISSED'}" if ratio else ""])
    return rows


def optimize_rows(results: list[Result]) -> list[list[str]]:
    timed = {r.step.name: r.manifest.bench.cases[0] for r in results if r.manifest and r.manifest.bench}
    rows = []
    for name in TARGETS:
        cases = [timed.get(f"{name}, {variant}") for variant in ("plain", "optimize")]
        if not all(cases):
            rows.append([name, "not measured", "", "", "", ""])
            continue
        plain, optimized = (case.timings["compute"].p50.value for case in cases)
        theirs = [f"{1000 * case.batch / case.trtexec.throughput:.3f}" if case.trtexec else "not run" for case in cases]
        rows.append([name, f"{plain:.3f}", f"{optimized:.3f}", f"{optimized / plain:.2f}", *theirs])
    return rows


def fenced(text: str) -> str:
    if len(text) > LOG_CHARACTERS:
        text = f"{text[: LOG_CHARACTERS // 4]}\n...\n{text[-3 * LOG_CHARACTERS // 4 :]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def render(results: list[Result], machine: list[tuple[str, str]]) -> str:
    steps = [(r.step.name, r.status, f"{r.seconds:.0f}", r.detail) for r in results]
    engines = ("Engine", "Plan, MB", "Activations, MB", "Kernels", "Median, ms", "CUDA graph")
    engines += ("First result, cold / warm, ms", f"Over the bare network (limit {DETECTOR_LIMIT:.2f})")
    kernels = next((r.log for r in results if r.step.name == KERNEL_BENCHMARK), "")
    parts = [
        "# trt-pipeline GPU report",
        markdown_table(("Host", ""), machine),
        "## Results",
        markdown_table(("Step", "Status", "Seconds", "Detail"), steps),
        "## Engines",
        markdown_table(engines, engine_rows(results)),
        f"## optimize\n\nMilliseconds for a batch of {BATCH}. Ours are medians, and trtexec's are means.",
        markdown_table(
            ("Model", "Plain", "Optimized", "Ratio", "trtexec, plain", "trtexec, optimized"), optimize_rows(results)
        ),
        f"## Kernels\n\nTargets: {KERNEL_TARGETS}.",
        "\n".join(line for line in kernels.splitlines() if line.startswith("|")) or "Not measured.",
        "## Logs",
    ]
    for result in (result for result in results if result.log):
        log = fenced(f"$ {shlex.join(result.step.command)}\n{result.log}")
        parts.append(f"<details><summary>{result.step.name}: {result.status}</summary>\n\n{log}\n\n</details>")
    return "\n\n".join(parts) + "\n"


def report(steps: list[Step], output: Path, seconds: float) -> list[Result]:
    """The file is written after every step, so that an interrupted run leaves what it had."""
    deadline, machine, results = time.monotonic() + seconds, describe_host(), []
    for step in steps:
        try:
            results.append(perform(step, deadline - time.monotonic()))
        except (OSError, PipelineError) as error:
            results.append(Result(step, "failed", str(error)))
        print(f"{step.name:<34}{results[-1].status:<12}{results[-1].seconds:4.0f} s", flush=True)
        write_text(output, render(results, machine))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=30, help="for all the steps together")
    parser.add_argument("--models", type=Path, default=Path("out/optimize-models"), help="from optimize_export")
    arguments = parser.parse_args()
    data = os.environ.get("TRT_PIPELINE_TEST_DATA")
    folder = arguments.output.absolute().with_suffix(".bundles")
    steps = plan_steps(folder, Path(data).absolute() if data else None, arguments.models.absolute())
    results = report(steps, arguments.output, 60 * arguments.minutes)
    print(f"Report: {arguments.output}")
    return int(any(result.status == "failed" for result in results))


if __name__ == "__main__":
    sys.exit(main())
