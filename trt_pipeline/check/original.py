"""The exported graph as the innermost reference: any of its tensors, from any of its tensors."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.graph.inference import forget_shapes
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Array, Tensors


class Original:
    """An `Evaluate` over the untouched model."""

    def __init__(self, model: Model, threads: int | None) -> None:
        self._model, self._threads = model, threads
        self._tensors = model.tensors()
        self._sessions: dict[object, Session] = {}

    def __call__(self, feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        fed = tuple(name for name in feeds if name in self._tensors)
        # After `set_input_shapes` the feeds contradict the declared shapes, which says nothing about the nodes.
        relaxed = not all(self._fits(name, feeds[name]) for name in fed)
        key = (fed, tuple(names), relaxed)
        if key not in self._sessions:
            model = self._taking({name: feeds[name] for name in fed}, relaxed)
            self._sessions[key] = Session(model, names, inputs=fed, threads=self._threads)
        return self._sessions[key].run(feeds)

    def _fits(self, name: str, values: Array) -> bool:
        if self._tensors[name].shape is None:
            return True
        (spec,) = specs([self._tensors[name]])
        same_rank = len(spec.shape) == values.ndim
        return same_rank and all(size in (-1, given) for size, given in zip(spec.shape, values.shape, strict=True))

    def _taking(self, feeds: Tensors, relaxed: bool) -> Model:
        untyped = [name for name in feeds if self._tensors[name].dtype is None]  # such as a custom node's output
        if not (relaxed or untyped):
            return self._model
        model = self._model.copy()
        tensors = model.tensors()
        for name in untyped:
            tensors[name].dtype = feeds[name].dtype
        if relaxed:
            forget_shapes(model)
            for name in feeds:
                tensors[name].shape = None
        return model
