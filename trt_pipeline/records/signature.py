"""What a model takes and gives. `signature/` decides it once, and everything later only reads it."""

from __future__ import annotations

from pydantic import JsonValue

from trt_pipeline.records.comparison import Criteria, DetectionOutputs, OutputKind
from trt_pipeline.schema import Record
from trt_pipeline.shapes import BatchAxes, Shape, TensorSpec

#: The kind of an input that an output feeds at the next step, and of that output.
STATE = "state"


class TensorMeaning(Record):
    dtype: str
    """The numpy name, such as `float32`."""
    shape: Shape
    """-1 marks a dynamic axis."""
    kind: str = "tensor"
    """What it holds. A plain `tensor` is handed over untouched."""
    batch_axis: int | None = None
    """The axis that counts samples, if one does."""
    axes: tuple[str | None, ...] = ()
    """A name for each dynamic axis whose size is understood. Axes of one name have one size."""
    axes_because: str = ""
    """The evidence for the batch axis, in a few words."""
    because: str = ""
    """The evidence for the kind, in a few words."""
    settings: dict[str, JsonValue] = {}
    """What that kind needs to know."""

    @property
    def batch_name(self) -> str | None:
        """The name of the batch axis, if it is dynamic."""
        return self.axes[self.batch_axis] if self.axes and self.batch_axis is not None else None


class InputMeaning(TensorMeaning):
    source: str | None = None
    """The input whose batch this one follows from, as sizes and lengths do."""
    shared: bool = False
    """Its rows are no samples, and go whole with each of those, as CLIP's prompts do with each image."""
    grows_along: int | None = None
    """For a state that starts empty, the axis that each step adds to."""

    @property
    def is_undecided(self) -> bool:
        return self.kind == "tensor"


class OutputMeaning(TensorMeaning, OutputKind):
    exact: bool = False
    """Whether its arithmetic after the last learned layer must stay FP32."""


class Signature(Record):
    """What each input and output means, by name and in the graph's order."""

    inputs: dict[str, InputMeaning] = {}
    outputs: dict[str, OutputMeaning] = {}
    detections: DetectionOutputs | None = None
    """The outputs that together hold detections."""

    @property
    def batch_axes(self) -> BatchAxes:
        """The inputs and outputs that hold one row for each sample."""
        meanings = self.inputs | self.outputs
        return {name: meaning.batch_axis for name, meaning in meanings.items() if meaning.batch_axis is not None}

    @property
    def state(self) -> dict[str, str]:
        """The output that feeds each input of a state."""
        return {name: str(one.settings["output"]) for name, one in self.inputs.items() if one.kind == STATE}

    @property
    def answers(self) -> list[str]:
        """The outputs apart from the state, unless there are no others."""
        fed = set(self.state.values())
        return [name for name in self.outputs if name not in fed] or list(self.outputs)

    @property
    def gives_only_state(self) -> bool:
        return self.answers[0] in self.state.values()

    @property
    def mixes_samples(self) -> bool:
        """Whether an output of a batch cannot be split into those of its samples."""
        return any(one.batch_axis is None and name not in self.grouped_outputs for name, one in self.outputs.items())

    @property
    def exact_outputs(self) -> list[str]:
        return [name for name, meaning in self.outputs.items() if meaning.exact]

    @property
    def input_specs(self) -> list[TensorSpec]:
        return [TensorSpec(name=name, dtype=one.dtype, shape=one.shape) for name, one in self.inputs.items()]

    @property
    def grouped_outputs(self) -> tuple[str, ...]:
        """The outputs that are compared together, in any order of their rows."""
        return (*self.detections.names, *self.detections.extras.values()) if self.detections else ()

    def judged_by(self, criteria: Criteria) -> Criteria:
        """`criteria`'s limits, on the outputs as this signature reads them."""
        kinds = {
            name: OutputKind(**{field: getattr(meaning, field) for field in OutputKind.model_fields})
            for name, meaning in self.outputs.items()
            if name not in self.grouped_outputs
        }
        return criteria.model_copy(update={"kinds": kinds, "detections": self.detections})
