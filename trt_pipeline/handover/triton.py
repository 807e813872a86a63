"""From bundles to one model in a Triton repository."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from trt_pipeline.bundle.reader import PLAN, Bundle
from trt_pipeline.errors import InputError
from trt_pipeline.handover import files as folders
from trt_pipeline.handover.servable import open_servable, registers_itself
from trt_pipeline.handover.triton_batching import plan_batching
from trt_pipeline.handover.triton_config import LABELS, render_config
from trt_pipeline.records.engine import Backend, PluginLibrary
from trt_pipeline.records.precision import TIMING_ONLY

_CONFIG, _VERSION = "config.pbtxt", "1"


@dataclass(frozen=True)
class TritonModel:
    path: Path
    #: The TensorRT that the server must have.
    backend: Backend
    #: Starts a server on the repository, with the flags that the plan's plugins need.
    command: str
    #: Why Triton cannot serve the model as it is, or cannot batch it.
    warnings: tuple[str, ...]


def write_triton_model(
    bundles: Sequence[str | Path], repository: str | Path, *, name: str | None = None, force: bool = False
) -> TritonModel:
    """Write `<name>/config.pbtxt` and `<name>/1/model.plan`. Several bundles are one model built for several GPUs.

    Other models and versions are left alone, and so is any file that someone else wrote or changed, unless `force`.
    """
    if not bundles:
        raise InputError("there is no bundle to serve. Name at least one.")
    # Triton gives the first plan to every GPU that the configuration does not list.
    first, *others = opened = sorted(
        map(open_servable, bundles), key=lambda bundle: bundle.engine.hardware_compatibility != "ampere_plus"
    )
    for pair in combinations(opened, 2):
        _require_same_model(*pair)
        _require_distinct_gpus(*pair)
    engine, name = first.engine, _checked_name(first.manifest.name if name is None else name)
    folder = Path(repository).expanduser().absolute() / name
    plans = {PLAN: first} | {f"model.{other.engine.gpus[0]}.plan": other for other in others}
    files: dict[str, Path | str] = {f"{_VERSION}/{file}": bundle.plan for file, bundle in plans.items()}
    files |= {_library_file(library): first.file(library.path) for library in engine.plugins if not library.embedded}
    if labelled := _classifier_outputs(first):
        files[LABELS] = "".join(f"{' '.join(label.split())}\n" for label in first.manifest.class_names or ())

    batching = plan_batching(first)
    noise = TIMING_ONLY if any(bundle.manifest.timing_only for bundle in opened) else None
    warnings = tuple(filter(None, (noise, _backend_warning(first), _plugin_warning(first), batching.warning)))
    backend = Backend(name=engine.backend, version=engine.tensorrt_version)
    notes = [f"Built by {backend} for {', '.join(gpu for bundle in opened for gpu in bundle.engine.gpus)}.", *warnings]
    by_architecture = {gpu: file for file, bundle in plans.items() for gpu in bundle.engine.gpus} if others else {}
    config = render_config(name, engine, first.signature, batching, by_architecture, labelled, notes)
    files[_CONFIG] = folders.signed("triton", config, files)
    if any(folder.resolve() == bundle.path.resolve() for bundle in opened):
        raise InputError(f"the model's folder would be {folder}, which is the bundle itself. Choose another -o.")
    ours = _own_files(folder)
    if not force:
        folders.require_replaceable(folder, files, ours, "--name")
    folders.replace_files(folder, files, ours)
    return TritonModel(folder, backend, _server_command(folder, engine.plugins), warnings)


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name):
        raise InputError(f"{name!r} cannot name a model's folder. Choose another with --name.")
    return name


def _require_same_model(first: Bundle, other: Bundle) -> None:
    def traits(bundle: Bundle) -> dict[str, object]:
        manifest, engine = bundle.manifest, bundle.engine
        return {
            "TensorRT versions": (engine.backend, engine.tensorrt_version),
            "source models": manifest.files.get("graphs/export.onnx"),
            "weights": manifest.files.get("graphs/export.onnx.data"),
            "inputs or outputs": (engine.inputs, engine.outputs),
            "profiles": [{name: (each.min, each.max) for name, each in profile.items()} for profile in engine.profiles],
            "plugin libraries": [library for library in engine.plugins if not library.embedded],
            "embed_plugins settings": any(library.embedded for library in engine.plugins),
        }

    theirs = traits(other)
    for trait, value in traits(first).items():
        if value != theirs[trait]:
            raise InputError(
                f"{first.path} and {other.path} have different {trait}, so they cannot be one Triton model. "
                'Make one from the other with "trt-pipeline rebuild", or write them under different names.'
            )


def _require_distinct_gpus(first: Bundle, other: Bundle) -> None:
    if shared := [gpu for gpu in first.engine.gpus if gpu in other.engine.gpus]:
        raise InputError(
            f"{first.path} and {other.path} are both for {shared[0]}, and Triton picks a plan by architecture alone. "
            "Leave one out."
        )


def _classifier_outputs(bundle: Bundle) -> list[str]:
    names, signature = bundle.manifest.class_names, bundle.manifest.signature
    if not (names and signature):
        return []
    scores = {name for name, meaning in signature.outputs.items() if meaning.kind == "classes"}
    return [spec.name for spec in bundle.engine.outputs if spec.name in scores and spec.shape[1:] == (len(names),)]


def _backend_warning(bundle: Bundle) -> str | None:
    if bundle.engine.backend != "rtx":
        return None
    return (
        "Triton cannot load this plan: it was built by TensorRT-RTX, and Triton runs classic TensorRT. On the GPU "
        'host, run "trt-pipeline rebuild BUNDLE --set build.backend=tensorrt", then write the repository again.'
    )


def _plugin_warning(bundle: Bundle) -> str | None:
    passive = [one.path for one in bundle.engine.plugins if not one.embedded and not registers_itself(bundle, one)]
    if not passive:
        return None
    return (
        f"Triton cannot find the plugins in {', '.join(passive)}, which do not register themselves when loaded. Run "
        '"trt-pipeline rebuild BUNDLE --set build.embed_plugins=true", then write the repository again.'
    )


def _library_file(library: PluginLibrary) -> str:
    return f"{_VERSION}/{Path(library.path).name}"


def _server_command(folder: Path, libraries: Sequence[PluginLibrary]) -> str:
    command = ["tritonserver", f"--model-repository={folder.parent}"]
    if separate := [str(folder / _library_file(library)) for library in libraries if not library.embedded]:
        command.append(f"--backend-config=tensorrt,plugins={';'.join(separate)}")
    if any(library.embedded for library in libraries):  # this is Triton's only way to allow code in a plan
        command.append("--backend-config=tensorrt,version-compatible=true")
    return shlex.join(command)


def _own_files(folder: Path) -> set[str]:
    ours = folders.own_files("triton", folder / _CONFIG)
    text = (folder / _CONFIG).read_text(encoding="utf-8") if _CONFIG in ours else ""
    if text and "\n# SHA-256 " not in text:  # an earlier release wrote it, and listed no hashes
        plans = [path.name for path in folder.glob(f"{_VERSION}/*")]
        ours |= {f"{_VERSION}/{name}" for name in plans if name == PLAN or f'value: "{name}"' in text}
    return ours
