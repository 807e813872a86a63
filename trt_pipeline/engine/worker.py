"""The builder itself, run as a script in a child process so that a native abort cannot take the caller along.

It answers as `child.py` describes, and meanwhile prints events, each on a line that starts with `MARK`.
It imports nothing of the package, which keeps it quick to start. Once the plan is built it goes on to count the
kernels at given shapes, and whatever happens then, the plan stands.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

MARK = "\x1etrt-pipeline "
_PARSING = re.compile(r"Parsing node: (.*) \[(\w+)\]$")
#: The verbose messages that list the kernels, and the GPUs that were left out.
_WORTH_KEEPING = re.compile(r"^Layers:|will not be able to run on target")
_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}


class Refused(Exception):
    """The build cannot go on. `host` tells a lack of the host from a fault of the model."""

    def __init__(self, message: str, host: bool = False) -> None:
        super().__init__(message)
        self.host = host


def emit(event: str, **fields: Any) -> None:
    sys.stdout.write(f"{MARK}{json.dumps({'event': event, **fields})}\n")
    sys.stdout.flush()


def make_logger(trt: Any) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if parsing := _PARSING.match(message):
                emit("node", name=parsing[1], op=parsing[2])
            elif severity != trt.ILogger.Severity.VERBOSE or _WORTH_KEEPING.search(message):
                emit("log", severity=severity.name, message=message)

    return Logger()


def make_monitor(trt: Any) -> Any:
    steps: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, total: int) -> None:
            steps[phase] = total
            emit("progress", phase=phase, done=0, total=total)

        def step_complete(self, phase: str, step: int) -> bool:
            emit("progress", phase=phase, done=step + 1, total=steps.get(phase, 0))
            return True

        def phase_finish(self, phase: str) -> None:
            steps.pop(phase, None)

    return Monitor()


def load_plugins(trt: Any, registry: Any, logger: Any, backend: str, paths: list[str], *, embed: bool = False) -> None:
    if backend == "tensorrt":
        trt.init_libnvinfer_plugins(logger, "")
    for path in paths:
        try:
            library = ctypes.CDLL(path)  # also registers the creators of a library that predates `getCreators`
        except OSError as error:
            raise Refused(f"cannot load the plugin library {path}: {error}.", host=True) from error
        if any(hasattr(library, entry) for entry in ("getCreators", "getPluginCreators")):
            if not registry.load_library(path):
                raise Refused(f"TensorRT refused the plugin library {path}.", host=True)
        elif embed:
            raise Refused(f"{path} does not export getCreators, so it cannot be embedded. Set embed_plugins: false.")


def prepare_runtime(trt: Any, runtime: Any, logger: Any, backend: str, paths: list[str], embedded: bool) -> None:
    """A runtime has a plugin registry of its own, which knows nothing of what a builder has loaded."""
    runtime.engine_host_code_allowed = embedded
    load_plugins(trt, runtime.get_plugin_registry(), logger, backend, paths)


def inputs_of(network: Any) -> list[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def aliases(network: Any) -> dict[str, str]:
    layers = (network.get_layer(index) for index in range(network.num_layers))
    return {one.get_output(0).name: one.get_input(0).name for one in layers if one.type.name == "KV_CACHE_UPDATE"}


def plugin_layers(network: Any) -> list[str]:
    """The parser also makes plugins of some standard operators, such as RoiAlign, and logs nothing when it does."""
    layers = [(layer.name, layer.type.name) for layer in map(network.get_layer, range(network.num_layers))]
    return [name for name, kind in layers if kind.startswith("PLUGIN")]


def parse(trt: Any, builder: Any, logger: Any, path: str) -> tuple[Any, Any]:
    """The network, and the parser that owns its weights."""
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        if not parser.num_errors:
            raise Refused("TensorRT's parser refused the graph.")
        error = parser.get_error(0)
        where = f'node "{error.node_name()}" ({error.node_operator()})' if error.node_name() else "the graph"
        # With no GPU, the parser's own text for an ordinary fault is about the CUDA driver. The log has the cause.
        cause = "" if "cudaError" in error.desc() else " ".join(error.desc().split())
        raise Refused(f"TensorRT cannot parse {where}: {cause}")
    emit("parsed")
    return network, parser


def configure(trt: Any, builder: Any, network: Any, request: dict[str, Any]) -> Any:
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not request["tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if request["workspace"] is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request["workspace"])
    if request["optimization_level"] is not None:
        config.builder_optimization_level = request["optimization_level"]
    if request["embed_plugins"]:
        config.plugins_to_serialize = request["plugins"]
    if request["compute_capabilities"]:
        config.num_compute_capabilities = len(request["compute_capabilities"])
        for index, name in enumerate(request["compute_capabilities"]):
            if not config.set_compute_capability(getattr(trt.ComputeCapability, name), index):
                raise Refused(f"TensorRT-RTX cannot build for the compute capability {name}.")
    if request["backend"] == "tensorrt":
        level = request["hardware_compatibility"].upper()
        config.hardware_compatibility_level = getattr(trt.HardwareCompatibilityLevel, level)

    for ranges in request["profiles"]:
        profile = builder.create_optimization_profile()
        for tensor in inputs_of(network):
            if tensor.is_shape_tensor:
                raise Refused(
                    f'the values of input "{tensor.name}" decide the shapes of other tensors, and profiles can only '
                    "bound shapes. Export the model with that input as a constant."
                )
            bounds = ranges[tensor.name]
            profile.set_shape(tensor.name, bounds["min"], bounds["opt"], bounds["max"])
        if config.add_optimization_profile(profile) < 0:
            raise Refused("TensorRT refused an optimisation profile.")
    return config


def use_timing_cache(config: Any, path: Path, *, must_load: bool = False) -> Any:
    """Start from the timings in `path`, or afresh if they are damaged or from another GPU or version.

    `must_load` is for a file that we did not write, which starting afresh would replace.
    """
    for content in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
        if must_load and content:
            raise Refused(
                "the file named by build.timing_cache holds no timings for this GPU and TensorRT, and the build would "
                "overwrite it. Name another file, or move that one away."
            )
    raise Refused("TensorRT could not create a timing cache.", host=True)


def describe(tensor: Any) -> dict[str, Any]:
    dtype = _DTYPES.get(tensor.dtype.name, tensor.dtype.name.lower())
    return {"name": tensor.name, "dtype": dtype, "shape": list(tensor.shape)}


def tensors_at(network: Any, shapes: dict[str, list[int]]) -> list[dict[str, Any]]:
    """Every tensor of the network, as TensorRT infers it from these shapes of the inputs."""
    declared = [(tensor, list(tensor.shape)) for tensor in inputs_of(network)]
    for tensor, _ in declared:
        tensor.shape = shapes[tensor.name]
    layers = map(network.get_layer, range(network.num_layers))
    computed = [layer.get_output(index) for layer in layers for index in range(layer.num_outputs)]
    # An optional output is None, and a tensor whose rank is unknown has a shape with a negative length.
    found = [describe(tensor) for tensor in (*inputs_of(network), *computed) if tensor and tensor.shape.__len__() >= 0]
    for tensor, shape in declared:
        tensor.shape = shape
    return found


def inspect_layers(trt: Any, logger: Any, plan: Any, request: dict[str, Any], profile: int | None = None) -> str:
    """The engine inspector's JSON, for every profile or with the sizes at one's optimal shapes.

    Only classic TensorRT is sure to have the GPU that this takes.
    """
    runtime = trt.Runtime(logger)
    embedded = request["embed_plugins"]
    prepare_runtime(trt, runtime, logger, request["backend"], [] if embedded else request["plugins"], embedded)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise Refused("TensorRT built a plan that it cannot load.", host=True)
    inspector = engine.create_engine_inspector()
    if profile is not None:
        context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        context.set_optimization_profile_async(profile, 0)
        for name, bounds in request["profiles"][profile].items():
            context.set_input_shape(name, bounds["opt"])
        inspector.execution_context = context
    return str(inspector.get_engine_information(trt.LayerInformationFormat.JSON))


def build(request: dict[str, Any], answer: Callable[..., object]) -> None:
    try:
        trt = import_module(request["module"])
        logger = make_logger(trt)
        builder = trt.Builder(logger)
    except (ImportError, OSError, TypeError, RuntimeError) as error:  # a failed Builder() is a TypeError
        raise Refused(f"{request['module']} does not start on this host: {error}.", host=True) from error
    registry = builder.get_plugin_registry()
    load_plugins(trt, registry, logger, request["backend"], request["plugins"], embed=request["embed_plugins"])
    network, _parser = parse(trt, builder, logger, request["graph"])
    config = configure(trt, builder, network, request)
    config.progress_monitor = _monitor = make_monitor(trt)
    timings = Path(request["timing_cache"]) if request["timing_cache"] else None
    _cache = use_timing_cache(config, timings, must_load=request["timings_must_load"]) if timings else None

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise Refused("TensorRT could not build the graph.")
    try:
        Path(request["plan"]).write_bytes(plan)
        if timings:
            timings.write_bytes(config.get_timing_cache().serialize())
    except OSError as error:
        raise Refused(f"cannot write the plan: {error.strerror}.", host=True) from error
    answer(
        version=trt.__version__,
        inputs=[describe(tensor) for tensor in inputs_of(network)],
        outputs=[describe(network.get_output(index)) for index in range(network.num_outputs)],
        aliases=aliases(network),
        tensors=[tensors_at(network, shapes) for shapes in request["probes"]],
        plugin_layers=plugin_layers(network),
        # TensorRT's own plugins are in the global registry, not in the builder's.
        own_plugins=[creator.name for creator in registry.all_creators] if request["plugins"] else [],
        inspector=inspect_layers(trt, logger, plan, request) if request["backend"] == "tensorrt" else None,
    )
    for profile in request["profiles_to_count"]:
        emit("counting")
        if request["backend"] == "tensorrt":
            emit("counted", inspector=inspect_layers(trt, logger, plan, request, profile))
        else:  # its log gives sizes only where they are fixed, so it builds again for the optimal shapes alone
            fixed = {
                name: dict.fromkeys(bounds, bounds["opt"]) for name, bounds in request["profiles"][profile].items()
            }
            fixed_config = configure(trt, builder, network, request | {"profiles": [fixed]})
            if builder.build_serialized_network(network, fixed_config) is not None:
                emit("counted", inspector=None)


def main(request: Path, folder: Path) -> None:
    def answer(**result: Any) -> None:
        if not (folder / "result.json").exists():
            (folder / "result.json").write_text(json.dumps(result))

    try:
        build(json.loads(request.read_bytes()), answer)
    except Refused as refusal:
        answer(error=str(refusal), host=refusal.host)
    os._exit(0)  # the result is out, so nothing in TensorRT's teardown should be able to spoil it


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
