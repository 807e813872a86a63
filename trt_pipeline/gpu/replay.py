"""Serving a classic engine with a CUDA graph for each input shape that recurs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

from numpy.typing import ArrayLike

from trt_pipeline.errors import HostError
from trt_pipeline.gpu.cuda_graph import NotCapturable, captured
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.gpu.feeds import FeedBatch, ShapeKey, make_request
from trt_pipeline.shapes import Array

#: How many shapes that came only once are remembered.
_MAX_SEEN = 1024


class Replayer:
    """The first `limit` shapes to come twice get a graph each, and others are launched kernel by kernel.

    Nothing is evicted, since a capture costs far more than one graph saves. A graph is void once its context takes
    another shape, so each has a context of its own, on the memory of `execution`.
    """

    def __init__(self, execution: Execution, limit: int) -> None:
        self._execution, self._limit = execution, limit
        self._graphs: dict[ShapeKey, tuple[Execution, Callable[[], None]]] = {}
        self._resources = ExitStack()
        self._seen: set[ShapeKey] = set()
        self._addresses = execution.memory.addresses
        #: Why no more graphs are captured, once a capture has failed.
        self.fallback: str | None = None

    def infer(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> dict[str, Array]:
        engine = self._execution.engine
        request = make_request(feeds, engine.inputs, engine.record.profiles, profile)
        self._drop_stale_graphs()
        if request.key in self._graphs:
            execution, launch = self._graphs[request.key]
            return execution.serve(request, launch)
        outputs = self._execution.serve(request, self._execution.enqueue)
        self._drop_stale_graphs()
        if self.fallback is None and len(self._graphs) < self._limit:
            if request.key in self._seen:
                self._capture(request)
            elif len(self._seen) >= _MAX_SEEN:
                self._seen.clear()
            self._seen.add(request.key)
        return outputs

    def close(self) -> None:
        self._graphs.clear()
        self._resources.close()

    def _drop_stale_graphs(self) -> None:
        """A graph holds addresses, and a buffer moves when a larger shape makes it grow."""
        if self._addresses != self._execution.memory.addresses:
            self._addresses = self._execution.memory.addresses
            self.close()

    def _capture(self, request: FeedBatch) -> None:
        """`request` has just run, so its inputs are on the GPU."""
        try:
            with ExitStack() as stack:
                execution = stack.enter_context(closing(Execution(self._execution.engine, beside=self._execution)))
                execution.bind_request(request)
                self._graphs[request.key] = execution, stack.enter_context(captured(execution))
                self._resources.push(stack.pop_all())
        except (NotCapturable, HostError) as reason:  # the latter if there is no memory for another context
            self.fallback = str(reason).rstrip(".")
