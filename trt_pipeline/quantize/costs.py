"""What quantising a site saves, against what its changes of type cost.

TensorRT-RTX fuses no Q node into a convolution. Each quantised one writes its sums to memory, and a kernel of its
own scales and quantises them. A layer with few multiplications for each element gains nothing from that.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from trt_pipeline.graph.flow import reads
from trt_pipeline.graph.model import Model
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.quantize.work import Work

#: Converting an element is taken to cost as much as this many multiplications save, and a kernel as many elements.
#: Both are estimates from the ratio of arithmetic to memory bandwidth in current GPUs.
_ELEMENT, _KERNEL = 400, 1 << 15
#: Layers are left out for their cost only while this share of the multiplications stays quantised.
_KEPT_SHARE = 0.855


class Costs:
    """All sets and keys are names of sites."""

    def __init__(self, model: Model, sites: Sequence[QdqSite], work: Mapping[str, Work], samples: int) -> None:
        """`work` is for one batch, which holds `samples` samples."""
        self._total = sum(one.multiplications for one in work.values())
        self._kernel = _KERNEL * samples
        self.multiplications = {s.name: sum(work[layer.name].multiplications for layer in s.layers) for s in sites}
        self._elements = {
            site.name: work[site.name].reads + sum(work[x.name].writes for x in site.layers if x.is_convolution)
            for site in sites
        }
        owners = {layer.name: site.name for site in sites for layer in site.layers}
        latest = _latest_layers(model, work)
        self._before = {site.name: owners.get(latest.get(site.tensor, "")) for site in sites}
        self._after = {name: {other for other, one in self._before.items() if one == name} for name in self._before}

    def share(self, chosen: Collection[str]) -> float:
        return sum(self.multiplications[name] for name in chosen) / self._total

    def without_losses(self, errors: Mapping[str, float], forced: Collection[str], least_share: float) -> set[str]:
        """The sites of `errors`, less some that cost more than they save.

        Those go first that take the most cost and the most error with them, for each multiplication.
        """
        kept = set(errors)
        all_costs = sum(self._cost(name, kept) for name in kept)
        all_errors = sum(error**2 for error in errors.values()) or 1
        while True:
            spare = (self.share(kept) - max(_KEPT_SHARE, least_share)) * self._total
            gains = {
                name: (cost / all_costs + errors[name] ** 2 / all_errors) / max(count, 1)
                for name, count in self.multiplications.items()
                if name in kept and name not in forced and count <= spare and (cost := self._cost(name, kept)) > count
            }
            if not gains:
                return kept
            kept.remove(max(gains, key=gains.__getitem__))

    def _cost(self, name: str, kept: set[str]) -> int:
        """Between two quantised layers there is a kernel anyway, so only a change of type adds one."""
        changes = (self._before[name] not in kept) + self._after[name].isdisjoint(kept)
        return _ELEMENT * (self._elements[name] + changes * self._kernel)


def _latest_layers(model: Model, layers: Collection[str]) -> dict[str, str]:
    """For each tensor, the last of the layers that it is computed from."""
    nodes, positions = model.graph.nodes, dict[str, int]()
    for position, node in enumerate(nodes):
        latest = position if node.name in layers else max((positions.get(t.name, -1) for t in reads(node)), default=-1)
        positions.update((tensor.name, latest) for tensor in node.outputs)
    return {name: nodes[position].name for name, position in positions.items() if position >= 0}
