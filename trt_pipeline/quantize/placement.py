"""Where Q/DQ pairs go besides a layer's input, so that classic TensorRT keeps tensors in 8 bits from layer to layer.

A convolution writes 8 bits only if every reader of its result takes them, with one scale, and if the other operand of
its residual is quantised. So the operators between two quantised convolutions read a pair too.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs
from scipy.cluster.hierarchy import DisjointSet

from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.quantize.epilogue import AVERAGING_OPS, COMMUTING_OPS, Epilogues, data_inputs, readers
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.shapes import Array

#: A tensor keeps its own scale where the shared one would cost it more than two of its bits.
_COARSEST_SHARED = 4

#: Names of sites.
_Needs = frozenset[str]


@dataclass(frozen=True)
class Link:
    """An operand of a node without weights, which is read in 8 bits if all the sites that it `needs` are quantised."""

    node: str
    position: int
    tensor: str
    needs: _Needs
    #: The site that answers for the error of this rounding.
    owner: str


@dataclass(frozen=True)
class QdqPlacement:
    links: Sequence[Link]
    #: The tensors that hold the same values, rearranged or picked, and so should have one scale.
    groups: Sequence[set[str]]
    #: The tensors that no layer reads, and whose ranges are needed all the same.
    carried: Sequence[str]

    def links_for(self, chosen: Collection[str]) -> list[Link]:
        return [link for link in self.links if all(name in chosen for name in link.needs)]

    def share_scales(self, own: Mapping[str, Array]) -> dict[str, Array]:
        """From the scales that suit some tensors to those of all. The coarsest wins, so that nothing is clipped."""
        scales = dict(own)
        for group in self.groups:
            if known := [own[name] for name in group if name in own]:
                shared = max(known, key=float)
                scales |= {name: shared for name in group if shared <= _COARSEST_SHARED * own.get(name, shared)}
        return scales


def place(model: Model, sites: Sequence[QdqSite]) -> QdqPlacement:
    return _Placer(model, sites).run()


class _Placer:
    def __init__(self, model: Model, sites: Sequence[QdqSite]) -> None:
        self._nodes, self._epilogues = model.graph.nodes, Epilogues(model)
        self._bare = {site.tensor: site.name for site in sites if site.is_bare}
        self._site_of = {layer.name: site for site in sites for layer in site.layers}
        #: By the name of an Add: the convolution's site, the shortcut and the result. Of two convolutions, the deeper.
        self._residuals: dict[str, tuple[str, gs.Tensor, gs.Tensor]] = {}
        #: The site of the convolution that writes each tensor.
        self._written: dict[str, str] = {}
        depths = _depths(model)
        convolutions = [node for node in self._nodes if node.name in self._site_of and node.op.startswith("Conv")]
        for node in sorted(convolutions, key=lambda node: depths[node.outputs[0].name]):
            site, epilogue = self._site_of[node.name].name, self._epilogues.of(node)
            self._written[epilogue.result.name] = site
            if residual := epilogue.residual:
                self._residuals[residual.add.name] = site, residual.shortcut, epilogue.result
        #: For each tensor whose readers can all take 8 bits, what that needs.
        self._taken: dict[str, _Needs] = {}
        self._links: list[Link] = []
        self._groups, self._carried = DisjointSet(), dict[str, None]()

    def run(self) -> QdqPlacement:
        tensors = [tensor for node in self._nodes for tensor in (*node.inputs, *node.outputs) if is_fp32(tensor)]
        ordered = {tensor.name: tensor for tensor in tensors if constant_value(tensor) is None}
        for tensor in reversed(ordered.values()):
            needs = [self._offer(tensor, node) for node in readers(tensor)]
            if None not in needs and not self._epilogues.is_output(tensor):
                self._taken[tensor.name] = frozenset().union(*filter(None, needs))
        return QdqPlacement(self._links, self._groups.subsets(), list(self._carried))

    def _offer(self, tensor: gs.Tensor, node: gs.Node) -> _Needs | None:
        """What it needs for `node` to take `tensor` in 8 bits, if it can."""
        if site := self._site_of.get(node.name):
            return frozenset([site.name]) if site.follows_a_convolution or site.is_bare else None
        if node.name in self._residuals:
            return self._offer_shortcut(tensor, node)
        passes_on = node.op in COMMUTING_OPS or (node.op == "Resize" and node.attrs.get("mode") != "cubic")
        if not (passes_on or node.op in AVERAGING_OPS) or tensor.name not in [x.name for x in data_inputs(node)]:
            return None
        after = [self._taken.get(result.name) for result in node.outputs]
        if None in after or not (needs := frozenset().union(*filter(None, after))):
            return None
        if passes_on and all(self._site_of[name].is_bare for name in needs):
            for result in node.outputs:
                self._groups.add(tensor.name)
                self._groups.add(result.name)
                self._groups.merge(tensor.name, result.name)
        elif passes_on:  # the Q node has factors that fold into a layer further back, and it moves there by itself
            return needs
        if owner := self._bare.get(tensor.name) or self._written.get(tensor.name):
            self._link(tensor, node, needs | {owner}, min(needs) if passes_on else owner, measured=not passes_on)
        elif node.op == "Resize" and (source := producer(tensor)) is not None and source.op in COMMUTING_OPS:
            self._link(tensor, node, needs, min(needs), measured=False)
        return needs

    def _offer_shortcut(self, tensor: gs.Tensor, add: gs.Node) -> _Needs | None:
        site, shortcut, result = self._residuals[add.name]
        if tensor is not shortcut:
            return None
        if owner := self._bare.get(tensor.name):
            return self._link(tensor, add, frozenset([site, owner]), owner, measured=False)
        # A rounding of its own is worth the error only if the sum stays in 8 bits.
        if after := self._taken.get(result.name):
            return self._link(tensor, add, after | {site}, site, measured=True)
        return None

    def _link(self, tensor: gs.Tensor, node: gs.Node, needs: _Needs, owner: str, *, measured: bool) -> _Needs:
        positions = [position for position, operand in enumerate(node.inputs) if operand is tensor]
        self._links += [Link(node.name, position, tensor.name, needs, owner) for position in positions]
        if measured and tensor.name not in self._bare:
            self._carried[tensor.name] = None
        return needs


def _depths(model: Model) -> dict[str, int]:
    """The length of the longest path to each tensor."""
    depths: dict[str, int] = {}
    for node in model.graph.nodes:
        depth = 1 + max((depths.get(tensor.name, 0) for tensor in node.inputs), default=0)
        depths.update((tensor.name, depth) for tensor in node.outputs)
    return depths
