"""Building a plan from an ONNX file."""

from __future__ import annotations

import shutil
import tempfile
import uuid
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from trt_pipeline import host
from trt_pipeline.engine import kernels, targets
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.engine.parsed import ObservedShapes, require_same_reading
from trt_pipeline.engine.transcript import BuildTranscript, OnProgress, run_worker
from trt_pipeline.errors import HostError, InputError, PipelineError
from trt_pipeline.outputs import record_written, require_replaceable
from trt_pipeline.records.engine import Backend, EngineRecord, Kernel, PluginLibrary, Work
from trt_pipeline.shapes import Profile, ShapeRange, TensorSpec, shapes_at
from trt_pipeline.storage import cache_entry, copy_file, replacing, sha256_file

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
    observed: Sequence[ObservedShapes] = (),
    count: bool = False,
    on_progress: OnProgress | None = None,
) -> EngineRecord:
    """Write `model.plan`, `build.log` and `plugins/` into `folder`.

    The network is strongly typed, so its precision is the graph's. `libraries` are loaded beside `options.plugins`.
    TensorRT must give the tensors the types and shapes that were `observed`. `count` fills in the record's `work`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    plugins = _copy_libraries([*libraries, *options.plugins], folder, options.embed_plugins)
    gpu = host.require_gpu() if backend.name == "tensorrt" else None
    timings = _timing_cache(options, f"{backend.version}-{gpu.name}") if gpu else None
    gpus = [gpu.architecture] if gpu else targets.rtx_targets(backend, options.gpus)
    # The build of one fixed shape lists its own sizes.
    self_counting = len(profiles) == 1 and all(bounds.min == bounds.max for bounds in profiles[0].values())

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
            "timings_must_load": timings == options.timing_cache and timings is not None and not _is_ours(timings),
            "probes": [batch.inputs for batch in observed],
            "profiles_to_count": list(range(len(profiles))) if count and not self_counting else [],
        }
        try:
            transcript = run_worker(request, Path(name), folder / LOG, on_progress)
        except PipelineError as error:
            raise type(error)(f"{error}\nThe builder's log is {_keep_log(folder / LOG)}.", key=error.key) from error
        if timings:
            with replacing(timings) as scratch:
                shutil.copyfile(own_timings, scratch)
            record_written([timings])

    built, messages = transcript.ending, transcript.messages
    for batch, tensors in zip(observed, built["tensors"], strict=True):
        require_same_reading(batch, map(TensorSpec.model_validate, tensors))
    found = _kernels(transcript)
    counts = [transcript] if self_counting else transcript.counts
    work, work_notes = _work(profiles, counts, separate_build=not (gpu or self_counting)) if count else ([], [])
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
        aliases=built["aliases"],
        profiles=[dict(profile) for profile in profiles],
        plugins=plugins,
        standard_plugins=_needs_standard_plugins(transcript),
        kernels=found,
        fused_attentions=kernels.count_fused_attentions(found),
        activation_bytes=kernels.logged_bytes(messages, "Activation"),
        weight_bytes=kernels.logged_bytes(messages, "Weights"),
        work=work,
        work_notes=work_notes,
    )


def count_work(
    graph: Path, backend: Backend, profiles: Sequence[Profile], options: BuildOptions, *, libraries: Sequence[Path] = ()
) -> list[Work]:
    """The `work` of `build_engine`, with no build that only its plan would need."""
    fixed = [
        [{name: ShapeRange(min=shape, opt=shape, max=shape) for name, shape in shapes_at(profile, "opt").items()}]
        for profile in profiles
    ]
    work: list[Work] = []
    for ranges in fixed if backend.name == "rtx" else [profiles]:
        with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as folder:
            engine = build_engine(graph, Path(folder), backend, ranges, options, libraries=libraries, count=True)
        if engine.work_notes:
            raise HostError(engine.work_notes[0])
        work += engine.work
    return [each.model_copy(update={"profile": number}) for number, each in enumerate(work)]


def build_test_engine(backend: Backend, options: BuildOptions) -> EngineRecord:
    """Build one Relu, which proves that `backend` works on this host."""
    import onnx.parser

    with tempfile.TemporaryDirectory(prefix="trt-pipeline-") as name:
        graph = Path(name) / "test.onnx"
        graph.write_bytes(onnx.parser.parse_model(_TEST_GRAPH).SerializeToString())
        return build_engine(graph, graph.parent, backend, [{"x": ShapeRange(min=(4,), opt=(4,), max=(4,))}], options)


def _kernels(transcript: BuildTranscript) -> list[Kernel]:
    inspector = transcript.ending["inspector"]
    return kernels.kernels_from_inspector(inspector) if inspector else kernels.kernels_from_log(transcript.messages)


def _work(
    profiles: Sequence[Profile], counts: Sequence[BuildTranscript], *, separate_build: bool
) -> tuple[list[Work], list[str]]:
    """The profiles that were counted, and why the others were not."""
    work, notes = [], []
    for number, (profile, said) in enumerate(zip_longest(profiles, counts)):
        if said and "inspector" in said.ending:
            shapes = shapes_at(profile, "opt")
            work.append(Work(profile=number, shapes=shapes, separate_build=separate_build, kernels=_kernels(said)))
        else:
            cause = said.errors[0][:300] if said and said.errors else "the builder stopped"
            notes.append(f"Profile {number} was not counted at its optimal shapes: {cause.rstrip('.')}.")
    return work, notes


def _needs_standard_plugins(transcript: BuildTranscript) -> bool:
    """Any plugin layer that none of the bundle's libraries made. In doubt it does, which costs only a `dlopen`."""
    built = transcript.ending
    return any(transcript.operators.get(layer) not in built["own_plugins"] for layer in built["plugin_layers"])


def _copy_libraries(libraries: Sequence[Path], folder: Path, embedded: bool) -> list[PluginLibrary]:
    copied: dict[str, PluginLibrary] = {}
    for library in libraries:
        record = PluginLibrary(path=f"plugins/{library.name}", sha256=sha256_file(library), embedded=embedded)
        if copied.setdefault(record.path, record) != record:
            raise InputError(f'two plugin libraries are called "{library.name}". Rename one.', key=("build", "plugins"))
        copy_file(library, folder / record.path)
    return list(copied.values())


def _timing_cache(options: BuildOptions, label: str) -> Path | None:
    if isinstance(options.timing_cache, Path):
        return options.timing_cache
    return cache_entry("timings", "tactics", label) if options.timing_cache else None


def _is_ours(path: Path) -> bool:
    try:
        require_replaceable([path])
    except InputError:
        return False
    return True


def _keep_log(log: Path) -> Path:
    """A failed build leaves no bundle, so its log needs another home."""
    kept = cache_entry("logs", "build", uuid.uuid4().hex).with_suffix(".log")
    with replacing(kept) as scratch:
        shutil.copyfile(log, scratch)
    return kept
