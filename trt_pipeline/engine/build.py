"""Building a plan from an ONNX file."""

from __future__ import annotations

import re
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path

from trt_pipeline import host
from trt_pipeline.engine import kernels, targets
from trt_pipeline.engine.child import OnProgress, Transcript, run_worker
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import InputError, PipelineError
from trt_pipeline.records.engine import Backend, EngineRecord, PluginLibrary
from trt_pipeline.shapes import Profile, ShapeRange
from trt_pipeline.storage import cache_root, replacing, sha256_file

PLAN, LOG = "model.plan", "build.log"
_TEST_GRAPH = '<ir_version: 8, opset_import: ["": 17]> test (float[4] x) => (float[4] y) { y = Relu(x) }'


def build_engine(
    graph: Path,
    folder: Path,
    backend: Backend,
    profiles: Sequence[Profile],
    options: BuildOptions,
    *,
    libraries: Sequence[Path] = (),
    on_progress: OnProgress | None = None,
) -> EngineRecord:
    """Write `model.plan`, `build.log` and `plugins/` into `folder`.

    The network is strongly typed, so its precision is the graph's. `libraries` are loaded beside `options.plugins`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    plugins = _copy_libraries([*libraries, *options.plugins], folder, options.embed_plugins)
    gpu = host.require_gpu() if backend.name == "tensorrt" else None
    timings = _timing_cache(options, f"{backend.version}-{gpu.name}") if gpu else None
    gpus = [gpu.architecture] if gpu else targets.rtx_targets(backend, options.gpus)

    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        # The child updates a copy, so that a crash or a second build cannot tear the shared file.
        own_timings = Path(name) / "timings"
        if timings and timings.is_file():
            shutil.copyfile(timings, own_timings)
        request = options.model_dump(mode="json") | {
            "backend": backend.name,
            "module": backend.module,
            "compute_capabilities": [] if gpu else targets.compute_capabilities(gpus, chosen=bool(options.gpus)),
            "graph": str(graph.absolute()),
            "plan": str(folder.absolute() / PLAN),
            "profiles": [{name: bounds.model_dump() for name, bounds in profile.items()} for profile in profiles],
            "plugins": [str(folder.absolute() / library.path) for library in plugins],
            "timing_cache": timings and str(own_timings),
        }
        try:
            transcript = run_worker(request, Path(name), folder / LOG, on_progress)
        except PipelineError as error:
            raise type(error)(f"{error}\nThe builder's log is {_keep_log(folder / LOG)}.", key=error.key) from error
        if timings:
            with replacing(timings) as scratch:
                shutil.copyfile(own_timings, scratch)

    built, messages = transcript.ending, transcript.messages
    found = kernels.kernels_from_inspector(built["inspector"]) if gpu else kernels.kernels_from_log(messages)
    excluded = targets.missing_types(messages)
    return EngineRecord(
        sha256=sha256_file(folder / PLAN),
        size_bytes=(folder / PLAN).stat().st_size,
        backend=backend.name,
        tensorrt_version=built["version"],
        gpus=[name for name in gpus if name not in excluded],
        excluded_gpus=excluded,
        built_on=gpu.name if gpu else None,
        hardware_compatibility=options.hardware_compatibility,
        inputs=built["inputs"],
        outputs=built["outputs"],
        profiles=[dict(profile) for profile in profiles],
        plugins=plugins,
        standard_plugins=_needs_standard_plugins(transcript),
        kernels=found,
        fused_attentions=kernels.count_fused_attentions(found),
        activation_bytes=kernels.logged_bytes(messages, "Activation"),
        weight_bytes=kernels.logged_bytes(messages, "Weights"),
    )


def build_test_engine(backend: Backend, options: BuildOptions) -> EngineRecord:
    """Build one Relu, which proves that `backend` works on this host."""
    import onnx.parser

    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        graph = Path(name) / "test.onnx"
        graph.write_bytes(onnx.parser.parse_model(_TEST_GRAPH).SerializeToString())
        return build_engine(graph, graph.parent, backend, [{"x": ShapeRange(min=(4,), opt=(4,), max=(4,))}], options)


def _needs_standard_plugins(transcript: Transcript) -> bool:
    """Any plugin layer that none of the bundle's libraries made. In doubt it does, which costs only a `dlopen`."""
    built = transcript.ending
    return any(transcript.operators.get(layer) not in built["own_plugins"] for layer in built["plugin_layers"])


def _copy_libraries(libraries: Sequence[Path], folder: Path, embedded: bool) -> list[PluginLibrary]:
    copied: dict[str, PluginLibrary] = {}
    for library in libraries:
        record = PluginLibrary(path=f"plugins/{library.name}", sha256=sha256_file(library), embedded=embedded)
        if copied.setdefault(record.path, record) != record:
            raise InputError(f'two plugin libraries are called "{library.name}". Rename one.', key=("build", "plugins"))
        (folder / "plugins").mkdir(exist_ok=True)
        shutil.copyfile(library, folder / record.path)
    return list(copied.values())


def _timing_cache(options: BuildOptions, label: str) -> Path | None:
    if isinstance(options.timing_cache, Path):
        return options.timing_cache
    return cache_root() / "timings" / re.sub(r"[^\w.-]", "_", label) if options.timing_cache else None


def _keep_log(log: Path) -> Path:
    """A failed build leaves no bundle, so its log needs another home."""
    kept = cache_root() / "logs" / f"build-{uuid.uuid4().hex[:8]}.log"
    with replacing(kept) as scratch:
        shutil.copyfile(log, scratch)
    return kept
