"""What each framework's export depends on: found, fetched and hashed without importing the framework."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.cache import digest
from trt_pipeline.errors import InputError, quoted
from trt_pipeline.export import companions, hub, torch_files
from trt_pipeline.export.exporter.job import Job
from trt_pipeline.export.interpreter import Interpreter, find_interpreter, program_hash
from trt_pipeline.export.locations import parse_factory
from trt_pipeline.export.memo import file_hash, recall, remember
from trt_pipeline.export.options import (
    Framework,
    HuggingFaceOptions,
    PaddleOptions,
    TensorFlowOptions,
    TimmOptions,
    TorchOptions,
)

_CONFIG = "config.json"
_COMPANIONS = (*companions.PATTERNS, *companions.VOCABULARIES)
_CHECKPOINTS: tuple[str, ...] = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Prepared:
    interpreter: Interpreter
    job: Job
    versions: dict[str, str]
    #: Of the model's files and the hub's commit, by label.
    hashes: dict[str, str]

    @property
    def fingerprint(self) -> dict[str, str]:
        return {**self.hashes, **self.versions, "options": digest(self.job), "exporter": program_hash()}


def prepare(framework: str, options: Framework, *, refresh: bool) -> Prepared:
    job = options.model_dump(mode="json", exclude={"python"})
    python = find_interpreter(framework, options.python)
    match options:
        case TorchOptions():
            return _torch(options, python, job)
        case TimmOptions():
            return _timm(options, python, job, refresh)
        case HuggingFaceOptions():
            return _huggingface(options, python, job, refresh)
        case TensorFlowOptions():
            return _tensorflow(options, python, job)
        case PaddleOptions():
            return _paddle(options, python, job)


def _torch(options: TorchOptions, python: Interpreter, job: Job) -> Prepared:
    if not (factory := parse_factory(options.model)):
        path = Path(options.model)
        job["form"] = torch_files.model_form(path)
        unused = ["onnxscript"] if job["form"] == "torchscript" else []
        return Prepared(python, job, python.versions(optional=unused), _hashes([path], path.parent))

    job["form"] = "factory"
    if not options.root.is_dir():
        raise InputError(f'there is no folder {options.root}. Check "root".', key=("source", "torch", "root"))
    hashes = _own_weights(options.weights)
    if factory[0].endswith(".py"):
        hashes.update(_hashes([Path(factory[0])], options.root))
    # The factory runs once to show what it reads, and again only when any of that has changed.
    question = ["factory", python.path, os.environ.get("PYTHONPATH"), program_hash()]
    question += [job[key] for key in ("model", "root", "kwargs")]
    unused = [] if options.exporter == "dynamo" else ["onnxscript"]

    def state(used: Job) -> list[dict[str, str]]:
        files = (path for path in map(Path, used["files"]) if path.is_file())
        variables = {name: os.environ.get(name) for name in used["variables"]}
        sources = _hashes(files, options.root) | ({"environment": digest(variables)} if variables else {})
        return [python.versions(used["distributions"], optional=unused), sources]

    known = recall(question) or {"files": [], "distributions": [], "variables": [], "state": None}
    if state(known) != known["state"]:
        known = python.ask("survey", job)
        known["state"] = state(known)
        remember(question, known)
    versions, sources = known["state"]
    return Prepared(python, job, versions, {**sources, **hashes})


def _timm(options: TimmOptions, python: Interpreter, job: Job, refresh: bool) -> Prepared:
    versions, hashes = python.versions(), _own_weights(options.weights)
    pretrained = options.pretrained and not options.weights
    name = options.model.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" in name:
        checkpoints = _CHECKPOINTS[::2] if pretrained else ()
        snapshot = hub.snapshot(name, options.revision, [_CONFIG], checkpoints, refresh=refresh)
        job["folder"] = str(snapshot.folder)
    elif pretrained:
        question = ["timm", versions.get("timm"), name]
        if not (home := recall(question)):
            remember(question, home := python.ask("survey", job))
        repo, _, revision = home["repo"].partition("@")
        checkpoints = _safer_first(home["file"]) if home["file"] else _CHECKPOINTS[::2]
        snapshot = hub.snapshot(repo, options.revision or revision or None, [], checkpoints, refresh=refresh)
        job["checkpoint"] = str(snapshot.files[0])
    else:
        return Prepared(python, job, versions, hashes)
    hashes.update(_hashes(snapshot.files, snapshot.folder), revision=snapshot.commit)
    return Prepared(python, job, versions, hashes)


def _huggingface(options: HuggingFaceOptions, python: Interpreter, job: Job, refresh: bool) -> Prepared:
    versions = python.versions()
    if (folder := Path(options.model)).is_absolute():
        patterns = ("*.json", "*.safetensors", "pytorch_model*.bin", *_COMPANIONS)
        files = [folder / _CONFIG, *(path for pattern in patterns for path in folder.glob(pattern))]
        return Prepared(python, {**job, "folder": str(folder)}, versions, _hashes(files, folder))
    checkpoints = _CHECKPOINTS if options.pretrained else ()
    snapshot = hub.snapshot(
        options.model, options.revision, [_CONFIG], checkpoints, optional=_COMPANIONS, refresh=refresh
    )
    hashes = {**_hashes(snapshot.files, snapshot.folder), "revision": snapshot.commit}
    return Prepared(python, {**job, "folder": str(snapshot.folder)}, versions, hashes)


def _tensorflow(options: TensorFlowOptions, python: Interpreter, job: Job) -> Prepared:
    path = options.model
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        path = path.parent
    if graphs := [*path.glob("saved_model.pb*")] if path.is_dir() else []:
        # Only the model's own files: the recipe and its bundle may be in the same folder.
        parts = (file for part in ("variables", "assets") for file in (path / part).rglob("*"))
        hashes = _hashes([*graphs, *filter(Path.is_file, parts)], path)
    elif path.is_dir() or (path.exists() and path.suffix not in (".keras", ".h5", ".hdf5")):
        raise InputError(f"{path} is not a SavedModel. Name a folder with saved_model.pb, or a .keras or .h5 file.")
    else:
        hashes = _hashes([path], path.parent)
        if options.signature:
            message = 'only a SavedModel has signatures. Remove "signature".'
            raise InputError(message, key=("source", "tensorflow", "signature"))
    return Prepared(python, {**job, "model": str(path)}, python.versions(), hashes)


def _paddle(options: PaddleOptions, python: Interpreter, job: Job) -> Prepared:
    path = _paddle_program(options.model) if options.model.is_dir() else options.model
    hashes = _hashes([path], path.parent)
    if path.suffix not in (".json", ".pdmodel"):
        raise InputError(f"{path} is not a Paddle program. Name the .json or .pdmodel from paddle.jit.save.")
    weights = options.weights or path.with_suffix(".pdiparams")
    if not weights.is_file():
        raise InputError(f'the weights of {path} are missing. Put them at {weights}, or set "weights".')
    hashes.update(_hashes([weights], path.parent))
    return Prepared(python, {**job, "model": str(path), "weights": str(weights)}, python.versions(), hashes)


def _paddle_program(folder: Path) -> Path:
    paired = (path for path in folder.glob("*.json") if path.with_suffix(".pdiparams").is_file())
    programs = sorted(paired) or sorted(folder.glob("*.pdmodel"))
    if len(programs) > 1:
        raise InputError(f"{folder} holds {quoted(path.name for path in programs)}. Name one of them.")
    if not programs:
        raise InputError(f"{folder} has no .json or .pdmodel with a .pdiparams. Save one with paddle.jit.save.")
    return programs[0]


def _own_weights(path: Path | None) -> dict[str, str]:
    if path is None:
        return {}
    torch_files.check_weights(path)
    return {"weights": file_hash(path)}


def _safer_first(name: str) -> tuple[str, ...]:
    """A pickled checkpoint on the hub usually has a safetensors twin."""
    twin = Path(name.replace("pytorch_model", "model")).with_suffix(".safetensors").as_posix()
    return twin, name


def _hashes(files: Iterable[Path], folder: Path) -> dict[str, str]:
    return {
        (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix(): file_hash(path)
        for path in sorted(files)
    }
