"""What classic TensorRT computes in one kernel with a layer: its bias, activations and a residual.

These are the fusions that NVIDIA's guide lists. A Q node straight after them joins the same kernel.
"""

from __future__ import annotations

from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.graph.operators import POINTWISE

#: Quantising before one of these equals quantising after it, so TensorRT moves Q and DQ nodes through them.
COMMUTING_OPS = frozenset(
    {"Concat", "DepthToSpace", "Flatten", "Identity", "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split"}
    | {"Squeeze", "Transpose", "Unsqueeze"}
)
#: These run in 8 bits only between a DQ and a Q node of their own.
AVERAGING_OPS = frozenset({"AveragePool", "GlobalAveragePool"})


@dataclass(frozen=True)
class Residual:
    add: gs.Node
    #: The operand that does not come from the layer.
    shortcut: gs.Tensor


@dataclass(frozen=True)
class Epilogue:
    #: The tensor that the kernel writes.
    result: gs.Tensor
    residual: Residual | None = None


class Epilogues:
    """Finds them in a model as it is now."""

    def __init__(self, model: Model) -> None:
        self._outputs = {tensor.name for graph in all_graphs(model.graph) for tensor in graph.outputs}
        self._outer = {node.name for node in model.graph.nodes}

    def is_output(self, tensor: gs.Tensor) -> bool:
        return tensor.name in self._outputs

    def only_reader(self, tensor: gs.Tensor) -> gs.Node | None:
        found = readers(tensor)
        return found[0] if len(found) == 1 and found[0].name in self._outer and not self.is_output(tensor) else None

    def of(self, layer: gs.Node) -> Epilogue:
        activated = self._after_activation(self._after_bias(layer))
        add = self.only_reader(activated)
        if add is None or add.op != "Add" or any(constant_value(tensor) is not None for tensor in add.inputs):
            return Epilogue(activated)
        shortcut = add.inputs[int(add.inputs[0] is activated)]
        if _broadcasts(shortcut, activated):
            return Epilogue(activated)
        return Epilogue(self._after_activation(add.outputs[0]), Residual(add, shortcut))

    def _after_bias(self, layer: gs.Node) -> gs.Tensor:
        tensor = layer.outputs[0]
        while (node := self.only_reader(tensor)) is not None and node.op in ("Add", "BatchNormalization"):
            if sum(constant_value(operand) is None for operand in node.inputs) > 1:
                break
            tensor = node.outputs[0]
        return tensor

    def _after_activation(self, start: gs.Tensor) -> gs.Tensor:
        """The end of the longest function of `start` alone, such as SiLU, of which nothing else reads a part."""
        inside, taken, waiting, end = {start.name}, set[str](), [start], start

        def is_fusible(node: gs.Node) -> bool:
            is_pointwise = node.op in POINTWISE and node.op != "Cast" and node.name in self._outer
            return is_pointwise and all(x.name in inside or _is_single_value(x) for x in node.inputs if x.name)

        while node := next((n for x in waiting for n in readers(x) if n.name not in taken and is_fusible(n)), None):
            taken.add(node.name)
            inside.add(node.outputs[0].name)
            waiting = [x for x in waiting if self.is_output(x) or any(n.name not in taken for n in readers(x))]
            end = end if waiting else node.outputs[0]
            waiting.append(node.outputs[0])
        return end


def readers(tensor: gs.Tensor) -> list[gs.Node]:
    """The nodes that need the tensor's values, once each."""
    return list({node.name: node for node in tensor.outputs if node.op not in BLIND_OPS}.values())


def data_inputs(node: gs.Node) -> list[gs.Tensor]:
    """Of an operator that passes values on, as against its sizes and axes."""
    return list(node.inputs if node.op == "Concat" else node.inputs[:1])


def _is_single_value(tensor: gs.Tensor) -> bool:
    return (values := constant_value(tensor)) is not None and values.size == 1


def _broadcasts(first: gs.Tensor, second: gs.Tensor) -> bool:
    if first.shape is None or second.shape is None:
        return False
    return [size == 1 for size in first.shape] != [size == 1 for size in second.shape]
