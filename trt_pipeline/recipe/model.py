"""The recipe's keys. Each section is defined beside the stage that it configures."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, ValidationInfo, field_validator, model_validator

from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.errors import suggest
from trt_pipeline.export.options import SourceOptions
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.recipe.class_names import ClassNames
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.recipe.profiles import BatchRange
from trt_pipeline.recipe.tune import TuneOptions
from trt_pipeline.schema import OneOrMore, Options
from trt_pipeline.shapes import POINTS, ShapeRange
from trt_pipeline.surgery.registry import PASS_NAMES, Step, find_pass


def _read_step(entry: Any, info: ValidationInfo) -> Step:
    if isinstance(entry, Step):
        return entry
    entry = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise ValueError("a pass is a name, or a mapping from one name to its options. Indent options under the name")
    ((name, options),) = entry.items()
    if name not in PASS_NAMES:
        raise ValueError(f'unknown pass "{name}". {suggest(name, PASS_NAMES)}')
    return Step(name, find_pass(name).options.model_validate({} if options is None else options, context=info.context))


def _write_step(step: Step) -> dict[str, Any]:
    return {step.name: step.options.model_dump(mode="json", by_alias=True)}


SurgeryStep = Annotated[Step, PlainValidator(_read_step), PlainSerializer(_write_step)]
InputRange = Annotated[
    ShapeRange,
    BeforeValidator(
        lambda value: dict.fromkeys(POINTS, value) if isinstance(value, list) else value,
        json_schema_input_type=ShapeRange | list[int],
    ),
]


class Recipe(Options):
    """Everything that decides what a bundle holds."""

    version: Literal[1] = 1
    """The version of the recipe format."""
    name: str | None = None
    """Names the bundle. By default, the model's name."""
    source: SourceOptions
    """Where the model comes from."""
    batch: BatchRange | None = None
    """The range of every input's batch axis, where that axis is dynamic."""
    profiles: Annotated[list[dict[str, InputRange]], OneOrMore] = []
    """Ranges by input name, for other dynamic axes and for several profiles. `*` in a name stands for any text."""
    samples: SampleOptions = SampleOptions()
    """Real inputs to calibrate and check on. Below FP32 they are needed, or `noise` for timing only."""
    state: dict[str, str] = {}
    """For each input of a state, the output that feeds it at the next step. `*` stands for the same text in both."""
    class_names: ClassNames | None = None
    """The model's classes in order: a list, or a file with one to a line. By default the model's own."""
    surgery: list[SurgeryStep] = []
    """Passes to run on the graph, in order."""
    precision: PrecisionOptions = PrecisionOptions()
    """`fp32`, `fp16`, `bf16`, `int8` or `fp8`, or a mapping with more options."""
    check: CheckOptions = CheckOptions()
    """The tolerances of `check` and `verify`."""
    evaluate: EvaluateOptions | None = None
    """Labelled data to measure accuracy on."""
    build: BuildOptions = BuildOptions()
    """How TensorRT builds the engine."""
    bench: BenchOptions = BenchOptions()
    """How the engine is timed."""
    tune: TuneOptions = TuneOptions()
    """What `tune` tries. `run` ignores it."""

    def as_written(self) -> dict[str, Any]:
        """The keys that were set, with absolute paths, so that it means the same wherever it is saved."""
        written = self.model_dump(mode="json", by_alias=True, exclude_unset=True)
        written["source"] = self.source.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        if self.surgery:
            written["surgery"] = [
                {step.name: step.options.model_dump(mode="json", by_alias=True, exclude_unset=True)}
                for step in self.surgery
            ]
        return {"name": self.bundle_name} | written

    @property
    def bundle_name(self) -> str:
        return self.name or self.source.default_name

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, data: Any) -> Any:
        """A section whose lines are all commented out is as good as absent."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str | None) -> str | None:
        if name is not None and (not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name) > 200):
            raise ValueError("it names a folder, so it cannot be empty, very long or contain slashes")
        return name
