"""Looking for a small set of nodes whose return to FP32 meets the tolerance.

A group's error is the output's error when that group alone is narrow. Unlike the gain from promoting it,
this is not hidden by a second culprit or by a NaN from elsewhere. The group with the largest error is halved again and
again, which finds a few culprits among n nodes in about 2 log n trials each.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline import progress
from trt_pipeline.graph.model import all_nodes
from trt_pipeline.oracle.rounding import REARRANGING_OPS
from trt_pipeline.precision.judge import Judge
from trt_pipeline.precision.plan import PrecisionPlan

_MOST_SPLITS = 32
#: How many steps the stretch of first layers takes to use up the budget.
_BEGINNINGS = 10
#: Each group of a result is tried once more, to see if it is needed. This many are worth that.
_MOST_TO_PRUNE = 8
#: What promoting all other nodes costs, where promoting all layers costs 1.
_COST_OF_OTHER_NODES = 0.25


@dataclass(frozen=True)
class _Group:
    nodes: tuple[str, ...]
    #: The number of its layers' weights.
    size: int
    error: float


_Groups = tuple[_Group, ...]


def find_promotions(plan: PrecisionPlan, judge: Judge, budget: float) -> list[str] | None:
    """The nodes to promote, which hold at most `budget` of the narrow layers' weights, or `None`."""
    return _Search(plan, judge, budget).run()


class _Search:
    def __init__(self, plan: PrecisionPlan, judge: Judge, budget: float) -> None:
        self._plan, self._judge, self._budget = plan, judge, budget
        narrow = plan.narrow_nodes()
        # Nodes that only rearrange follow their neighbours, since that saves Casts.
        nodes = [node for node in all_nodes(plan.model.graph) if node.op not in REARRANGING_OPS and node.op != "Cast"]
        movable = narrow - plan.forced
        self._position = {node.name: index for index, node in enumerate(nodes) if node.name in movable}
        self._tables = {
            node.name: node.inputs[0].values.size
            for node in nodes
            if node.op == "Gather" and isinstance(node.inputs[0], gs.Constant)
        }
        sizes = {name: plan.layer_sizes.get(name, 0) for name in narrow}
        self._sizes = sizes if any(sizes.values()) else dict.fromkeys(narrow, 1)
        self._total = sum(self._sizes.values())
        self._verdicts: dict[frozenset[_Group], bool] = {frozenset(): False}

    def run(self) -> list[str] | None:
        enough = next(filter(self._suffices, self._proposals()), None) if self._budget else None
        if enough is None:
            return None
        length = bisect_left(range(len(enough)), True, key=lambda count: self._suffices(enough[:count]))
        needed = enough[:length]
        for group in needed[-2::-1][:_MOST_TO_PRUNE]:
            if self._suffices(fewer := tuple(other for other in needed if other is not group)):
                needed = fewer
        return sorted((name for group in needed for name in group.nodes), key=self._position.__getitem__)

    def _proposals(self) -> Iterator[_Groups]:
        """Sets of groups that may be enough, each with its most valuable first."""
        # Layers and tables are dear to promote and the nodes between them are cheap, so no group mixes them.
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for name in self._position:
            kinds.setdefault((bool(self._sizes[name]), name in self._tables), []).append(name)
        groups = [self._measure(tuple(nodes)) for nodes in kinds.values()]
        for _ in progress.track(range(_MOST_SPLITS), "looking for nodes that need FP32"):
            if not (divisible := [group for group in groups if len(group.nodes) > 1]):
                break
            worst = max(divisible, key=lambda group: group.error)
            groups.remove(worst)
            middle = len(worst.nodes) // 2
            groups += [self._measure(worst.nodes[:middle]), self._measure(worst.nodes[middle:])]
            groups.sort(key=self._worth, reverse=True)
            culprits = self._affordable(group for group in groups if len(group.nodes) == 1)
            if _together(group for group in groups if group not in culprits) < 1:
                yield culprits
        yield self._affordable(sorted(groups, key=self._worth, reverse=True))
        # Scattered nodes are still rounded at their Casts. Against thinly spread error one long stretch does more.
        groups.sort(key=lambda group: self._position[group.nodes[0]])
        stretches = (self._affordable(groups[start:] + groups[:start]) for start in range(len(groups)))
        yield max(stretches, key=_together, default=())
        yield from self._beginnings()

    def _beginnings(self) -> Iterator[_Groups]:
        """Ever more of the first layers. All later ones amplify their error, and they hold few of the weights."""
        groups: list[_Group] = []
        waiting, spent = deque(self._position), 0
        for step in range(1, _BEGINNINGS + 1):
            nodes = []
            while waiting and spent + self._sizes[waiting[0]] <= self._budget * self._total * step / _BEGINNINGS:
                spent += self._sizes[waiting[0]]
                nodes.append(waiting.popleft())
            if nodes:
                groups.append(_Group(tuple(nodes), self._size(nodes), 0))
                yield tuple(groups)

    def _measure(self, nodes: tuple[str, ...]) -> _Group:
        alone = self._plan.converter.convert(narrow := set(nodes))
        return _Group(nodes, self._size(nodes), self._judge.error(self._plan.model, alone, narrow))

    def _suffices(self, groups: _Groups) -> bool:
        if (key := frozenset(groups)) not in self._verdicts:
            remaining = self._plan.narrow_nodes([name for group in groups for name in group.nodes])
            allowed = self._within_budget(self._size(self._sizes.keys() - remaining))
            self._verdicts[key] = allowed and not self._judge.first_miss(self._plan.converter.convert(remaining))
        return self._verdicts[key]

    def _affordable(self, groups: Iterable[_Group]) -> _Groups:
        chosen, spent = [], 0
        for group in groups:
            if self._within_budget(spent + group.size):
                chosen.append(group)
                spent += group.size
        return tuple(chosen)

    def _within_budget(self, size: int) -> bool:
        return size <= self._budget * self._total and size < self._total

    def _size(self, names: Iterable[str]) -> int:
        return sum(self._sizes[name] for name in names)

    def _worth(self, group: _Group) -> float:
        weights = group.size + sum(self._tables.get(name, 0) for name in group.nodes)
        cost = weights / self._total + _COST_OF_OTHER_NODES * len(group.nodes) / len(self._sizes)
        return group.error**2 / cost


def _together(groups: Iterable[_Group]) -> float:
    """Independent errors add in squares."""
    return math.hypot(*(group.error for group in groups))
