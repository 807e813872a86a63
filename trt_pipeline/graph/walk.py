"""Walking a graph along its tensors. `Flow` does the same for values, through the bodies of If and Loop too."""

from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

import onnx_graphsurgeon as gs

T = TypeVar("T")
#: Says whether a walk goes on through a node.
Through = Callable[[gs.Node], object]


def reachable(start: Iterable[T], step: Callable[[T], Iterable[T]], key: Callable[[T], Hashable] = id) -> Iterator[T]:
    """`start` and all that `step` leads to, once each and nearest first. An item is yielded before its step is made."""
    seen: dict[Hashable, T] = {}
    pending = deque(start)
    while pending:
        if key(item := pending.popleft()) not in seen:
            seen[key(item)] = item
            yield item
            pending.extend(step(item))


def ancestors(tensors: Iterable[gs.Tensor], through: Through = lambda node: True) -> Iterator[gs.Node]:
    """The nodes that compute `tensors`. One that `through` refuses is listed, but not those behind it."""

    def feeders(node: gs.Node) -> list[gs.Node]:
        return [feeder for tensor in node.inputs for feeder in tensor.inputs] if through(node) else []

    return reachable((node for tensor in tensors for node in tensor.inputs), feeders)


def descendants(tensors: Iterable[gs.Tensor], through: Through = lambda node: True) -> Iterator[gs.Node]:
    """The nodes that use `tensors`. One that `through` refuses is listed, but not those after it."""

    def readers(node: gs.Node) -> list[gs.Node]:
        return [reader for tensor in node.outputs for reader in tensor.outputs] if through(node) else []

    return reachable((node for tensor in tensors for node in tensor.outputs), readers)


def skip_back(tensor: gs.Tensor, ops: Container[str]) -> gs.Tensor:
    """The tensor before the chain of `ops` that ends in `tensor`, following each node's first input."""
    while tensor.inputs and tensor.inputs[0].op in ops:
        tensor = tensor.inputs[0].inputs[0]
    return tensor
