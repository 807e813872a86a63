"""Sparing a trial the part of the graph that comes before its narrow nodes, which is FP32 in every trial."""

from __future__ import annotations

from collections.abc import Collection

from trt_pipeline.graph.extract import cut_before
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Tensors

#: Tensors are kept for later trials up to this size.
_MOST_BYTES = 512 << 20


class Prefix:
    """An FP32 graph's inner tensors for one batch. Each is computed from the nearest that are known already."""

    def __init__(self, model: Model, feeds: Tensors, threads: int | None) -> None:
        self.feeds, self._flow, self._threads = feeds, Flow(model), threads
        self._known = dict(feeds)

    def before(self, nodes: Collection[str]) -> Tensors:
        """The tensors from which the outputs follow when only these nodes change."""
        if sum(values.nbytes for values in self._known.values()) > _MOST_BYTES:
            self._known = dict(self.feeds)
        cut, known = cut_before(self._flow, nodes), self._known
        if missing := [name for name in cut if name not in known]:
            inner = [name for name in known if name not in self.feeds]
            known |= Session(self._flow.model, missing, inputs=inner, threads=self._threads, literal=True).run(known)
        return {name: known[name] for name in cut}
