"""Looking for a small set of nodes whose return to FP32 meets the tolerance.

A group's damage is the output's error when that group alone is narrow. Unlike the gain from promoting it,
this is not hidden by a second culprit or by a NaN from elsewhere. The most damaging group is halved again and
again, which finds a few culprits among n nodes in about 2 log n trials each.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

from trt_pipeline.graph.model import all_nodes
from trt_pipeline.precision.judge import Judge
from trt_pipeline.precision.plan import Plan

_MOST_SPLITS = 32
#: Each group of a result is tried once more, to see if it is needed. This many are worth that.
_MOST_TO_PRUNE = 8
#: What promoting all other nodes costs, where promoting all layers costs 1.
_COST_OF_OTHER_NODES = 0.25


@dataclass(frozen=True)
class _Group:
    nodes: tuple[str, ...]
    damage: float


def find_promotions(plan: Plan, judge: Judge, budget: float) -> list[str] | None:
    """The nodes to promote, which hold at most `budget` of the narrow layers' weights, or `None`."""
    narrow = plan.narrow_nodes()
    movable = [node.name for node in all_nodes(plan.model.graph) if node.name in narrow - plan.forced]
    sizes = {name: plan.layer_sizes.get(name, 0) for name in narrow}
    sizes = sizes if any(sizes.values()) else dict.fromkeys(narrow, 1)
    total = sum(sizes.values())

    def share(group: _Group) -> float:
        return sum(sizes[name] for name in group.nodes) / total

    def measure(nodes: tuple[str, ...]) -> _Group:
        return _Group(nodes, judge.damage(plan.converter.convert(set(nodes))))

    @cache
    def suffices(groups: tuple[_Group, ...]) -> bool:
        remaining = plan.narrow_nodes([name for group in groups for name in group.nodes])
        kept = sum(sizes.get(name, 0) for name in remaining) / total
        return kept > 0 and kept >= 1 - budget and not judge.first_miss(plan.converter.convert(remaining))

    def worth(group: _Group) -> float:
        return group.damage**2 / (share(group) + _COST_OF_OTHER_NODES * len(group.nodes) / len(narrow))

    def affordable(groups: list[_Group]) -> tuple[_Group, ...]:
        """The best value first, for as long as the budget lasts."""
        chosen, spent = [], 0.0
        for group in sorted(groups, key=worth, reverse=True):
            if group.damage and spent + share(group) <= budget and spent + share(group) < 1:
                chosen.append(group)
                spent += share(group)
        return tuple(chosen)

    if not movable or not budget:
        return None
    # Layers are dear to promote and the nodes between them are cheap, so the two are never in one group.
    kinds = [tuple(name for name in movable if bool(sizes[name]) == dear) for dear in (False, True)]
    groups = [measure(nodes) for nodes in kinds if nodes]
    chosen: tuple[_Group, ...] = ()
    for splits in range(_MOST_SPLITS + 1):
        divisible = [group for group in groups if len(group.nodes) > 1]
        worst = max(divisible, key=lambda group: group.damage, default=None)
        culprits = affordable([group for group in groups if len(group.nodes) == 1])
        # Independent errors add in squares.
        rest = math.hypot(*(group.damage for group in groups if group not in culprits))
        if culprits and rest < 1 and suffices(culprits):
            chosen = culprits
            break
        if worst is None or splits == _MOST_SPLITS:
            chosen = affordable(groups)
            break
        groups.remove(worst)
        middle = len(worst.nodes) // 2
        groups += [measure(worst.nodes[:middle]), measure(worst.nodes[middle:])]
    if not chosen or not suffices(chosen):
        return None

    length = bisect_left(range(len(chosen)), True, lo=1, key=lambda count: suffices(chosen[:count]))
    needed = chosen[:length]
    for group in needed[-2::-1][:_MOST_TO_PRUNE]:
        if suffices(fewer := tuple(other for other in needed if other is not group)):
            needed = fewer
    promoted = {name for group in needed for name in group.nodes}
    return [name for name in movable if name in promoted]
