"""What a model is, and what the pipeline would make of it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import all_nodes
from trt_pipeline.graph.proto import constants
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import Outcome, Refusal
from trt_pipeline.schema import Record
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.surgery.fusion.rewriting import dry_run
from trt_pipeline.surgery.support import find_unsupported


class ModelInfo(Record):
    producer: str
    opset: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    operators: dict[str, int]
    """How many nodes of each, subgraphs included, most frequent first."""
    parameters: int
    weight_bytes: int
    metadata: dict[str, str]
    fusions: dict[str, Outcome]
    """What each fusion pass would rewrite, and what it would decline."""
    backend: Backend | None
    unsupported: list[Refusal]
    """What `backend` will refuse to build."""


def describe_model(path: Path, backend: Backend | None) -> ModelInfo:
    model = load_model(path)
    infer_shapes(model)
    weights = [constant.values for constant in constants(model)]
    return ModelInfo(
        producer=f"{model.header.producer_name} {model.header.producer_version}".strip(),
        opset=model.opset,
        inputs=specs(model.graph.inputs),
        outputs=specs(model.graph.outputs),
        operators=dict(Counter(node.op for node in all_nodes(model.graph)).most_common()),
        parameters=sum(values.size for values in weights),
        weight_bytes=sum(values.nbytes for values in weights),
        metadata=model.metadata,
        fusions={name: dry_run(name, model) for name in ("fuse_layer_norm", "fuse_attention")},
        backend=backend,
        unsupported=find_unsupported(model, backend) if backend else [],
    )
