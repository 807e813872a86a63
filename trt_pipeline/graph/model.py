"""A model in memory: a graphsurgeon graph, plus everything that graphsurgeon would drop.

What holds for every `Model`, after loading and after `tidy`:

- Constants are `gs.Constant`s with numpy values, never `Constant` nodes. The arrays are shared between
  copies and may be mapped from disk, so replace them and never write into them.
- Every node and tensor has a name that is unique across the graph and its subgraphs.
- A subgraph uses the very tensor objects that it captures, so they list its nodes as consumers.
- Nodes are in topological order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, RecipeKey, suggest
from trt_pipeline.graph.walk import reachable


@dataclass(eq=False)
class Model:
    graph: gs.Graph
    #: Opsets, functions, metadata and doc strings: the `ModelProto` with its graph emptied.
    header: onnx.ModelProto
    #: Doc strings, metadata and overloads of the nodes that have any, by node name.
    node_headers: dict[str, onnx.NodeProto] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set, repr=False)
    _next_suffix: dict[str, int] = field(default_factory=dict, repr=False)

    @property
    def opset(self) -> int:
        return next((int(entry.version) for entry in self.header.opset_import if not entry.domain), 0)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.header.metadata_props}

    def tensors(self) -> dict[str, gs.Tensor]:
        """The main graph's tensors by name, in graph order."""
        found = {tensor.name: tensor for tensor in self.graph.inputs}
        for node in self.graph.nodes:
            found.update((tensor.name, tensor) for tensor in node.inputs + node.outputs if tensor.name)
        return found

    def tensor(self, name: str) -> gs.Tensor:
        tensors = self.tensors()
        if name not in tensors:
            raise InputError(f'the graph has no tensor "{name}". {suggest(name, tensors)}')
        return tensors[name]

    def input(self, name: str, key: RecipeKey = ()) -> gs.Variable:
        inputs = {tensor.name: tensor for tensor in self.graph.inputs}
        if name not in inputs:
            raise InputError(f'the graph has no input "{name}". {suggest(name, inputs)}', key=key)
        return inputs[name]

    def fresh_name(self, wanted: str) -> str:
        """Reserve `wanted` for a new node or tensor, with a suffix if it is taken."""
        if not self._names:
            self._names = {tensor.name for graph in all_graphs(self.graph) for tensor in graph.inputs}
            for node in all_nodes(self.graph):
                self._names.update([node.name], (tensor.name for tensor in node.inputs + node.outputs))
        name = wanted
        while name in self._names:
            self._next_suffix[wanted] = self._next_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._next_suffix[wanted]}"
        self._names.add(name)
        return name

    def copy(self) -> Model:
        """An independent graph that shares this one's weights."""
        header = onnx.ModelProto()
        header.CopyFrom(self.header)
        return Model(_copy_graph(self.graph, {}), header, dict(self.node_headers))

    def tidy(self) -> None:
        """Drop what no output needs and sort the rest, in linear time.

        Use this rather than graphsurgeon's `cleanup` and `toposort`, which are quadratic and recursive.
        """
        _keep_live_nodes(self.graph)
        nodes = list(all_nodes(self.graph))
        for tensor in (tensor for node in nodes for tensor in node.inputs + node.outputs):
            list.clear(tensor.outputs)
        for node in nodes:
            for tensor in node.inputs:
                list.append(tensor.outputs, node)
        self._names = set()


def subgraphs(node: gs.Node) -> list[gs.Graph]:
    return [value for value in node.attrs.values() if isinstance(value, gs.Graph)]


def all_graphs(graph: gs.Graph) -> Iterator[gs.Graph]:
    """`graph` and every graph nested in it."""
    yield graph
    for node in graph.nodes:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: gs.Graph) -> Iterator[gs.Node]:
    return (node for nested in all_graphs(graph) for node in nested.nodes)


def dependencies(node: gs.Node) -> list[gs.Tensor]:
    """The node's inputs, and whatever its subgraphs capture."""
    needed = [tensor for tensor in node.inputs if tensor.name]
    for subgraph in subgraphs(node):
        local = {id(tensor) for tensor in subgraph.inputs}
        local.update(id(tensor) for inner in subgraph.nodes for tensor in inner.outputs)
        used = [tensor for inner in subgraph.nodes for tensor in dependencies(inner)] + subgraph.outputs
        needed += [tensor for tensor in used if id(tensor) not in local]
    return needed


def _keep_live_nodes(graph: gs.Graph) -> None:
    for node in graph.nodes:
        for subgraph in subgraphs(node):
            _keep_live_nodes(subgraph)
    producers = {id(tensor): node for node in graph.nodes for tensor in node.outputs}
    position = {id(node): index for index, node in enumerate(graph.nodes)}

    def feeders(tensors: list[gs.Tensor]) -> Iterator[gs.Node]:
        found = (producers[id(tensor)] for tensor in tensors if id(tensor) in producers)
        return iter(sorted(found, key=lambda node: position[id(node)]))

    live = {id(node) for node in reachable(feeders(graph.outputs), lambda node: feeders(dependencies(node)))}

    # Depth first from each live node in turn, so that a sorted graph keeps its order.
    ordered: dict[int, gs.Node] = {}
    entered: set[int] = set()
    stack = [(None, (node for node in graph.nodes if id(node) in live))]
    while stack:
        current, waiting = stack[-1]
        node = next((node for node in waiting if id(node) not in ordered), None)
        if node is None:
            stack.pop()
            if current is not None:
                ordered[id(current)] = current
        elif id(node) in entered:
            raise InputError(f'the graph has a cycle through node "{node.name}". Export the model again.')
        else:
            entered.add(id(node))
            stack.append((node, (feeder for feeder in feeders(dependencies(node)))))
    graph.nodes = list(ordered.values())


def _copy_graph(graph: gs.Graph, copies: dict[int, gs.Tensor]) -> gs.Graph:
    def twin(tensor: gs.Tensor) -> gs.Tensor:
        if id(tensor) not in copies:
            if isinstance(tensor, gs.Constant):
                copies[id(tensor)] = gs.Constant(tensor.name, tensor.values)
            else:
                shape = None if tensor.shape is None else list(tensor.shape)
                copies[id(tensor)] = gs.Variable(tensor.name, tensor.dtype, shape, tensor.type)
        return copies[id(tensor)]

    nodes = []
    for node in graph.nodes:
        attrs = {
            key: _copy_graph(value, copies) if isinstance(value, gs.Graph) else value
            for key, value in node.attrs.items()
        }
        inputs, outputs = [*map(twin, node.inputs)], [*map(twin, node.outputs)]
        nodes.append(gs.Node(node.op, node.name, attrs, inputs, outputs, node.domain))
    return gs.Graph(nodes, [*map(twin, graph.inputs)], [*map(twin, graph.outputs)], name=graph.name)
