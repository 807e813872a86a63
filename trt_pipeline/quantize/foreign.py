"""Graphs that came with Q/DQ nodes of their own."""

from __future__ import annotations

from collections import Counter

from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import raise_opset
from trt_pipeline.precision.coverage import measure_coverage
from trt_pipeline.quantize.fusion import quantised_layers
from trt_pipeline.quantize.work import measure_work, share_by_type, stored_type
from trt_pipeline.records.precision import PrecisionRecord, QuantizationRecord
from trt_pipeline.shapes import Tensors


def with_true_precision(record: PrecisionRecord, model: Model, feeds: Tensors, threads: int | None) -> PrecisionRecord:
    """`record`, which describes the floating-point part of `model`, with the type that its layers were quantised to."""
    typed = model.copy()
    inline_functions(typed)
    raise_opset(typed, MIN_OPSET)
    infer_shapes(typed)
    restored = (node.outputs[0] for node in all_nodes(typed.graph) if node.op.endswith("DequantizeLinear"))
    stored = Counter(name for tensor in restored if (name := stored_type(tensor)) and name != "int32")  # biases
    if not stored:
        return record
    [(name, _)] = stored.most_common(1)
    details = QuantizationRecord(
        multiplications=share_by_type(typed, measure_work(typed, feeds, threads)),
        foreign=True,
        layers=quantised_layers(typed),
    )
    coverage = measure_coverage(typed, name).weight_coverage
    return record.model_copy(update={"type": name, "weight_coverage": coverage, "quantization": details})
