"""The `export` stage: from the recipe's source to an ONNX model."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, PipelineError
from trt_pipeline.export.companions import Companions, annotate, annotate_timm
from trt_pipeline.export.comparison import compare_with_framework
from trt_pipeline.export.exporter.job import Job
from trt_pipeline.export.frameworks import prepare
from trt_pipeline.export.onnx_source import fetch_onnx
from trt_pipeline.export.options import Framework, SourceOptions
from trt_pipeline.graph.class_names import class_names
from trt_pipeline.graph.extract import extract
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.source import ExportRecord
from trt_pipeline.surgery.squeezes import name_squeezed_axes

_log = logging.getLogger(__name__)


def fingerprint(source: SourceOptions) -> dict[str, str]:
    """Fetch what the source needs, and give the hash or version of everything that affects its export."""
    with _blaming(source):
        if source.framework is None:
            return fetch_onnx(source, refresh=True).fingerprint
        return prepare(source.kind, source.framework, refresh=True).fingerprint


def export_model(source: SourceOptions, destination: Path) -> tuple[Model, ExportRecord]:
    """Write the source as ONNX to `destination`. A framework's job and log go into `../export` from its folder."""
    with _blaming(source):
        if source.framework is not None:
            return _export(source.kind, source.framework, destination.absolute())
        fetched = fetch_onnx(source, refresh=False)
        model = load_model(fetched.path)
    complete(model, fetched.companions)
    save_model(model, destination)
    return model, _record(model, source=str(fetched.origin))


def complete(model: Model, companions: Companions) -> None:
    """Write into the model what its file leaves unsaid: how it is fed, and the ranks of its tensors."""
    annotate(model, companions)
    name_squeezed_axes(model)


def _export(framework: str, options: Framework, destination: Path) -> tuple[Model, ExportRecord]:
    prepared = prepare(framework, options, refresh=False)
    python, kept = prepared.interpreter, destination.parent.parent / "export"
    destination.parent.mkdir(parents=True, exist_ok=True)
    _log.info("exporting %s with %s", options.model, python.path)
    # Beside the destination, because the system's temporary folder is often too small for a model.
    with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent, ignore_cleanup_errors=True) as scratch:
        result = python.run("export", prepared.job, kept, Path(scratch))
        try:
            model = _as_described(load_model(Path(scratch, "model.onnx")), result)
            if options.opset not in (None, model.opset):
                raise InputError(
                    f'the exporter wrote opset {model.opset}, as it cannot write {options.opset}. Change "opset".',
                    key=("source", framework, "opset"),
                )
            comparisons = compare_with_framework(model, result, Path(scratch), options.tolerance)
        except PipelineError as error:
            raise type(error)(f"{error}{python.keep_evidence(kept)}", key=error.key) from error
        if framework == "timm":
            annotate_timm(model, result["timm_config"], Path(scratch))
        complete(model, Companions([Path(scratch), Path(prepared.job["folder"])] if framework == "huggingface" else []))
        save_model(model, destination)
    model = load_model(destination)  # so that no weight is mapped from the scratch folder
    return model, _record(
        model,
        source=f"{framework}: {options.model}",
        command=python.leave_command(kept),
        versions=prepared.versions,
        comparisons=comparisons,
    )


def _as_described(exported: Model, result: Job) -> Model:
    """The graph with the outputs that were asked for, readable names for its axes, and its class names."""
    model = extract(exported, outputs=list(result["outputs"]))
    renamed = {}
    for tensor in model.graph.inputs:
        for made, wanted in zip(tensor.shape or (), result["inputs"].get(tensor.name, ()), strict=False):
            if isinstance(made, str):
                renamed[made] = wanted
        if tensor.shape is not None and tensor.name in result["inputs"]:
            pairs = zip(tensor.shape, result["inputs"][tensor.name], strict=True)
            tensor.shape = [wanted if made is None else made for made, wanted in pairs]
    for tensor in model.tensors().values():
        if isinstance(tensor, gs.Variable) and tensor.shape is not None:
            tensor.shape = [renamed.get(size, size) for size in tensor.shape]
    # Where inference gives up, the TorchScript exporter declares the sizes that it happened to trace.
    for tensor in model.graph.outputs:
        seen = result["outputs"][tensor.name]
        if tensor.shape is not None and len(tensor.shape) == len(seen):
            pairs = zip(tensor.shape, seen, strict=True)
            tensor.shape = [None if isinstance(made, int) and made != size else made for made, size in pairs]
    if names := result.get("class_names"):
        model.header.metadata_props.add(key="id2label", value=json.dumps(dict(enumerate(names))))
    return model


def _record(model: Model, **fields: Any) -> ExportRecord:
    return ExportRecord(
        inputs=specs(model.graph.inputs),
        outputs=specs(model.graph.outputs),
        opset=model.opset,
        class_names=class_names(model.metadata),
        **fields,
    )


@contextmanager
def _blaming(source: SourceOptions) -> Iterator[None]:
    """Point errors that name no recipe key at the source."""
    try:
        yield
    except PipelineError as error:
        error.key = error.key or ("source", source.kind)
        raise
