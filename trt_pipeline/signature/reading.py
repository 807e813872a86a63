"""The signature of a graph as it was exported."""

from __future__ import annotations

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.records.signature import InputMeaning, OutputMeaning, Signature
from trt_pipeline.signature.axes.declared import with_declared_axes


def read_signature(model: Model) -> Signature:
    inputs, outputs = specs(model.graph.inputs), specs(model.graph.outputs)
    plain = Signature(
        inputs={spec.name: InputMeaning(dtype=spec.dtype, shape=spec.shape) for spec in inputs},
        outputs={spec.name: OutputMeaning(dtype=spec.dtype, shape=spec.shape) for spec in outputs},
    )
    return with_declared_axes(plain, model)
