"""The `export` stage: from the recipe's source to an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_pipeline.errors import PipelineError
from trt_pipeline.export.class_names import class_names
from trt_pipeline.export.onnx_source import fetch_onnx
from trt_pipeline.export.options import SourceOptions
from trt_pipeline.graph.io import load_model, save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.source import ExportRecord


def fingerprint(source: SourceOptions) -> dict[str, str]:
    """Fetch what the source needs, and give the hash or version of everything that affects its export."""
    with _blaming(source):
        return fetch_onnx(source, refresh=True).fingerprint


def export_model(source: SourceOptions, destination: Path) -> tuple[Model, ExportRecord]:
    """Write the source as ONNX to `destination`."""
    with _blaming(source):
        fetched = fetch_onnx(source, refresh=False)
        model = load_model(fetched.path)
    save_model(model, destination)
    return model, ExportRecord(
        source=str(fetched.origin),
        inputs=specs(model.graph.inputs),
        outputs=specs(model.graph.outputs),
        opset=model.opset,
        class_names=class_names(model.metadata),
    )


@contextmanager
def _blaming(source: SourceOptions) -> Iterator[None]:
    """Point errors that name no recipe key at the source."""
    try:
        yield
    except PipelineError as error:
        error.key = error.key or ("source", source.kind)
        raise
