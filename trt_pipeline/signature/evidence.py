"""What there is to go on when deciding what a model's inputs mean."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from trt_pipeline.errors import InputError
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.options import SampleOptions, StatedKind
from trt_pipeline.oracle.files import read_npz
from trt_pipeline.shapes import Array, Tensors, TensorSpec


@dataclass(frozen=True)
class InputEvidence:
    """In order of authority: the recipe, the model's metadata, its graph, and the samples' values."""

    model: Model
    samples: SampleOptions = field(default_factory=SampleOptions)
    #: The names that later passes give to inputs and outputs. The recipe and the npz file use those.
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: The keys under `evaluate` that name data, such as `images`.
    evaluated_on: Collection[str] = ()
    #: Whether a pass changes how the inputs take pixels, so that the samples' values say nothing of this graph.
    inputs_change: bool = False
    #: Arrays to go by in place of the npz file's, such as a bundle's golden inputs.
    fed: Tensors | None = None
    #: The recipe's `state`.
    state: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def specs(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in specs(self.model.graph.inputs)}

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.model)

    def final_name(self, name: str) -> str:
        return self.renamed.get(name, name)

    def stated(self, name: str) -> StatedKind | None:
        """What `samples.kinds` says of an input, under either of its names."""
        return self.samples.kinds.get(self.final_name(name)) or self.samples.kinds.get(name)

    def is_given(self, key: str) -> bool:
        """Whether the recipe feeds the model such files, as samples or as labelled data."""
        return bool(getattr(self.samples, key)) or key in self.evaluated_on

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The npz file's, by input. They are for the graph after surgery, so they may not fit this one."""
        found = dict(self.fed or {})
        with suppress(InputError):  # the stage that needs the samples says what is wrong with them
            found = read_npz(self.samples.npz) if self.samples.npz else found
        if len(found) == len(self.specs) == 1:
            return dict.fromkeys(self.specs, *found.values())
        return {name: found[self.final_name(name)] for name in self.specs if self.final_name(name) in found}
