"""From a bundle to a folder that nvinfer loads."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.bundle.reader import MANIFEST, PLAN, Bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH, bundle_profiles, require_checked
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.handover import files as folders
from trt_pipeline.handover.deepstream import texts
from trt_pipeline.handover.deepstream.cost import Cost, measure_cost
from trt_pipeline.handover.deepstream.graph import fit_graph, require_same_answers
from trt_pipeline.handover.deepstream.nvinfer import Frontend, differences
from trt_pipeline.handover.deepstream.roles import Role, choose_role, frame_input
from trt_pipeline.handover.servable import open_servable, registers_itself
from trt_pipeline.ops import needs_plugin_library
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.precision import TIMING_ONLY
from trt_pipeline.records.surgery import by_reason
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.surgery.support import find_unsupported

_CONFIG, _LABELS, _MODEL = "config_infer.txt", "labels.txt", "model.onnx"
_PARSER = Path(__file__).with_name("parser")
#: The oldest and the newest DeepStream, with the TensorRT that each brings.
_OLDEST, _NEWEST = ("7.1", "10.3"), ("9.1", "10.16")


@dataclass(frozen=True)
class DeepStreamModel:
    path: Path
    #: What nvinfer makes of the outputs, such as "detections".
    gives: str
    #: How `model.onnx` differs from the bundle's final graph.
    graph_changes: tuple[str, ...]
    #: Why the bundle's plan is not among the files, or nothing if it is.
    no_plan_because: str
    #: How nvinfer's preprocessing differs from the recipe's.
    differences: tuple[str, ...]
    #: What that costs, or why it could not be measured.
    cost: Cost | str
    #: They build the parser, if there is one, and try the model on a video.
    commands: tuple[str, ...]
    warnings: tuple[str, ...]


def write_deepstream_model(bundle: str | Path, output: str | Path, *, force: bool = False) -> DeepStreamModel:
    """Write nvinfer's configuration, labels, model and parser into the folder `output`.

    Other files are left alone. One of these that someone else wrote or changed is an error, unless `force`.
    """
    source, folder = open_servable(bundle), Path(output).expanduser().absolute()
    require_checked(source, "hand over")
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds a bundle or a package. Choose another -o.")
    name, plan = frame_input(source.signature)
    bounds, names = bundle_profiles(source)[0][name], source.manifest.class_names or []
    frontend = Frontend.nearest_to(plan, plan.canvas(bounds.opt))
    role = choose_role(source.signature, frontend.canvas, names)
    final = load_model(source.file(FINAL_GRAPH))
    files: dict[str, Path | str] = {_LABELS: texts.render_labels(role, names), **_code(source, final, role)}
    model = final.copy()
    changes = fit_graph(model, bounds.opt, frontend, role)
    warnings = [*role.warnings, *_unbuildable(source, model), *_renamed(names)]
    require_same_answers(source, final, model, plan, frontend, role)
    if not (no_plan_because := _why_no_plan(source, changes, bounds)):
        files[PLAN] = source.plan

    with tempfile.TemporaryDirectory() as scratch:
        files |= {path.name: path for path in save_model(model, Path(scratch, _MODEL))}
        files[_CONFIG] = folders.signed("deepstream", _config(files, frontend, role, bounds.max[0]), files)
        ours = folders.own_files("deepstream", folder / _CONFIG)
        if not force:
            folders.require_replaceable(folder, files, ours, "-o")
        cost = measure_cost(source, final, model, frontend)
        _remove_stale_builds(folder, files)
        folders.replace_files(folder, files, ours)
    commands = [shlex.join(["make", "-C", str(folder / "parser")])] if "parser/Makefile" in files else []
    commands.append(texts.launch_line(folder / _CONFIG, role, frontend.canvas))
    warnings += [TIMING_ONLY] if source.manifest.timing_only else []
    return DeepStreamModel(
        folder,
        role.name,
        tuple(changes),
        no_plan_because,
        tuple(differences(plan)),
        cost,
        tuple(commands),
        tuple(warnings),
    )


def _code(bundle: Bundle, model: Model, role: Role) -> dict[str, Path | str]:
    """The parser's source, and the plugin libraries that it is linked to so that nvinfer loads them."""
    engine = bundle.manifest.engine
    libraries = engine.plugins if engine else []
    loadable = engine and engine.backend == "tensorrt" and all(registers_itself(bundle, one) for one in libraries)
    if (libraries or needs_plugin_library(model)) and not loadable:
        raise InputError(
            "the graph has plugin nodes, and nvinfer needs a library for classic TensorRT that registers them when it "
            "is loaded. Remove the plugins from the recipe's surgery, or rebuild the bundle on the DeepStream host."
        )
    files: dict[str, Path | str] = {f"parser/plugins/{Path(one.path).name}": bundle.file(one.path) for one in libraries}
    if role.parser:
        files |= {"parser/parser.cpp": _PARSER / role.parser, "parser/layers.h": _PARSER / "layers.h"}
        files["parser/outputs.h"] = texts.render_header(role.constants)
    return files and files | {"parser/Makefile": _PARSER / "Makefile"}


def _unbuildable(bundle: Bundle, model: Model) -> list[str]:
    """The graph may have been edited with another TensorRT in mind."""
    if bundle.manifest.engine and bundle.manifest.engine.backend == "tensorrt":
        return []
    newest, oldest = (find_unsupported(model, Backend(name="tensorrt", version=one[1])) for one in (_NEWEST, _OLDEST))
    if newest:
        raise InputError(
            f"DeepStream's TensorRT cannot build this graph: {by_reason(newest)[0]}\n"
            "Run the recipe with build.backend: tensorrt, on a host that has that TensorRT."
        )
    return [f"DeepStream {_OLDEST[0]} cannot build this graph: {reason}" for reason in by_reason(oldest)[:1]]


def _renamed(names: Sequence[str]) -> list[str]:
    changed = [(name, label) for index, name in enumerate(names) if (label := texts.as_label(name, index)) != name]
    return [
        f"nvinfer cannot read the class name {name!r}, so it is written as {label!r}." for name, label in changed[:1]
    ]


def _why_no_plan(bundle: Bundle, changes: Sequence[str], bounds: ShapeRange) -> str:
    if (engine := bundle.manifest.engine) is None:
        return "the bundle has none"
    if engine.backend != "tensorrt":
        return "it was built by TensorRT-RTX, which DeepStream does not have"
    if changes:
        return "it was built from another graph"
    if any(library.embedded for library in engine.plugins):
        return "it carries its plugins, which nvinfer does not allow"
    return "its first profile does not take a single frame" if 1 < bounds.min[0] < bounds.max[0] else ""


def _config(files: folders.Files, frontend: Frontend, role: Role, batch: int) -> str:
    keys: dict[str, object] = {
        "gie-unique-id": 1,
        "process-mode": 1,
        "onnx-file": _MODEL,
        # The second name is the one under which nvinfer saves what it builds.
        "model-engine-file": PLAN if PLAN in files else f"{_MODEL}_b{batch}_gpu0_fp32.engine",
        "labelfile-path": _LABELS,
        "batch-size": batch,
        # The graph says where it is FP16 or quantised. Another mode would narrow what it keeps in FP32.
        "strongly-typed": 1,
        "network-mode": 0,
    }
    if "parser/Makefile" in files:
        keys["custom-lib-path"] = "parser/libparser.so"
    return texts.render_config({"property": keys | frontend.keys | role.keys, "class-attrs-all": role.class_keys})


def _remove_stale_builds(folder: Path, files: folders.Files) -> None:
    """nvinfer would go on loading the engine and the parser that were built from earlier files."""
    changed = [
        name
        for name, content in files.items()
        if not (folder / name).is_file() or folders.content_hash(folder / name) != folders.content_hash(content)
    ]
    if any(name.startswith(_MODEL) for name in changed):
        for engine in folder.glob(f"{_MODEL}_b*.engine"):
            engine.unlink()
    if any(name.startswith("parser/") for name in changed):
        (folder / "parser/libparser.so").unlink(missing_ok=True)
