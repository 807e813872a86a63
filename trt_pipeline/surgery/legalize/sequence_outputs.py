"""An output that is a sequence of known length becomes one output for each of its tensors."""

from __future__ import annotations

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.walk import skip_back


def split_outputs(model: Model) -> dict[str, list[str]]:
    """The new outputs' names, by the name of each sequence."""
    g, outputs, names = Builder(model, "sequence"), [], {}
    for tensor in model.graph.outputs:
        node = producer(skip_back(tensor, ("Identity",)))
        if node is None or node.op != "SequenceConstruct":
            outputs.append(tensor)
            continue
        parts = [g.op("Identity", g.wrap(element)).tensor for element in node.inputs]
        for index, part in enumerate(parts):
            part.name = model.fresh_name(f"{tensor.name}_{index}")
        outputs += parts
        names[tensor.name] = [part.name for part in parts]
    model.graph.outputs = outputs
    return names
