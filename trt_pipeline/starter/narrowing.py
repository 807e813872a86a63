"""What rules FP16 out of a first recipe: missing samples, and near ties that rounding would decide."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain

import onnx_graphsurgeon as gs

from trt_pipeline.errors import quoted
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import constant_value, specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.precision.structure import Roles
from trt_pipeline.precision.unsampled import needing_samples
from trt_pipeline.shapes import TensorSpec

_SELECTING = ("ArgMax", "ArgMin", "EfficientNMS_TRT", "NonMaxSuppression", "TopK")
_THRESHOLDS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LEARNED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def why_samples_fall_short(model: Model, samples: SampleSet) -> str:
    """Empty if they are enough for FP16."""
    if not samples.all_sources:
        return "There are no samples to measure FP16's ranges on, and an engine made on noise can give NaN."
    if names := needing_samples(Roles(Flow(model)), samples.seeded):
        return f"The samples give no values for {quoted(names)}, so FP16's ranges cannot be measured."
    return ""


def computes_from_picks(model: Model, grouped: Collection[str], *, layers: bool) -> bool:
    """As a head that gathers its best rows does or, with `layers`, a two-stage detector.

    The `grouped` outputs are compared in a way that allows for it.
    """
    flow = Flow(model)
    picked = _decided_by(flow, _SELECTING)
    results = [spec.name for spec in _plain_outputs(model, grouped) if "float" in spec.dtype]
    return not picked.isdisjoint([*results, *(tensor.name for tensor in _layer_results(flow) if layers)])


def discrete_outputs(model: Model, grouped: Collection[str]) -> list[str]:
    """The integer and boolean outputs that a pick or a threshold decides, such as a segmentation mask."""
    decided = _decided_by(Flow(model), _SELECTING + _THRESHOLDS)
    return [spec.name for spec in _plain_outputs(model, grouped) if spec.name in decided and "float" not in spec.dtype]


def _decided_by(flow: Flow, ops: tuple[str, ...]) -> set[str]:
    """What follows from such nodes' choices among rounded values. A top-k's own values hardly change with them."""
    rounded = flow.downstream(_layer_results(flow))
    deciding = [node for node in flow.find(*ops) if any(tensor.name in rounded for tensor in node.inputs)]
    choices = (node.outputs[1:] if node.op == "TopK" else node.outputs for node in deciding)
    return flow.downstream(chain.from_iterable(choices))


def _layer_results(flow: Flow) -> list[gs.Tensor]:
    learned = [node for node in flow.find(*_LEARNED) if any(constant_value(t) is not None for t in node.inputs)]
    return [node.outputs[0] for node in learned]


def _plain_outputs(model: Model, grouped: Collection[str]) -> list[TensorSpec]:
    return [spec for spec in specs(model.graph.outputs) if spec.name not in grouped]
