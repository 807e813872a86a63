"""What graphs are compared with: the user's model, on the recipe's shapes and samples, within its limits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.check.criteria import float_criteria, quantised_criteria
from trt_pipeline.check.measurable import require_measurable
from trt_pipeline.check.memo import Memo
from trt_pipeline.check.original import Original
from trt_pipeline.check.unquantised import without_activation_qdq
from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.cases import Case, all_cases, corner_cases
from trt_pipeline.inputs.sample_set import SampleSet, open_samples
from trt_pipeline.inputs.source import spread
from trt_pipeline.inputs.state.rolling import Rolling
from trt_pipeline.oracle.session import CannotRun
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.source import ExportRecord
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Profile, Tensors, TensorSpec, batch_size, format_shape, shapes_at, take_samples
from trt_pipeline.signature.outputs.evidence import Observed
from trt_pipeline.signature.outputs.reading import read_outputs
from trt_pipeline.surgery.driver import compose_reference
from trt_pipeline.tasks.outputs import missing_evidence, tasks_for, with_context
from trt_pipeline.tasks.rollouts import Rollout

#: Beside the corners of the profiles, batches with this many input elements in all count as cheap to run.
_CHEAP_ELEMENTS = 4 << 20
#: The kinds of the outputs are decided from this many batches, or as many as have this many output elements.
_MOST_EXAMPLES, _MOST_EXAMPLE_ELEMENTS = 32, 16 << 20
#: Golden cases are the corners of the profiles, and further batches until they hold this many samples.
_GOLDEN_SAMPLES = 8
#: No further sequence is rolled forward once the steps so far take this much memory.
_MOST_ROLLOUT_BYTES = 512 << 20


class Edits(Record):
    """What surgery made of the user's model, as far as is known without loading it."""

    passes: list[PassRecord]
    signature: Signature
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    narrow_type: str | None
    """`fp16` or `bf16`, if the source already computes in that type."""
    quantised: bool
    """Whether the source has been quantised already."""


@dataclass(frozen=True)
class Reference:
    """Cheap to make. No graph or sample is loaded until a stage misses the cache."""

    recipe: Recipe
    export: ExportRecord
    edits: Edits
    load_original: Callable[[], Model]
    load_edited: Callable[[], Model]

    @cached_property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self.edits.outputs]

    @cached_property
    def profiles(self) -> Sequence[Profile]:
        return resolve_profiles(self.edits.signature.inputs, self.recipe.batch, self.recipe.profiles)

    @cached_property
    def signature(self) -> Signature:
        """The edited graph's, with what the samples' values add. The manifest stores this one."""
        check, examples = self.recipe.check, self._examples(self.expected)
        cases = self.cheap_cases[: len(examples)]
        # Only a batch with a detection shows the units of the boxes.
        if (found := self.edits.signature.detections) and not any(one[found.boxes].any() for one in examples):
            later = ((case, self.expected(case.feeds(self.samples))) for case in self.cases)
            if first := next((pair for pair in later if pair[1][found.boxes].any()), None):
                cases, examples = [*cases, first[0]], [*examples, first[1]]
        observed = Observed(
            self.edits.signature,
            self.load_edited(),
            examples,
            [case.shapes for case in cases],
            class_names=self.class_names or (),
            ranked=[name for name in self.outputs if check.limits_top_class(name)],
            labelled=self.recipe.evaluate is not None,
            feeds=lambda: cases[0].feeds(self.samples),
        )
        return read_outputs(observed, check.kinds)

    @cached_property
    def samples(self) -> SampleSet:
        return open_samples(self.recipe.samples, self.load_edited(), self.edits.signature)

    @cached_property
    def corners(self) -> list[Case]:
        return corner_cases(self.profiles, self.edits.signature.batch_axes)

    @cached_property
    def cases(self) -> list[Case]:
        return all_cases(self.corners, self.samples)

    @cached_property
    def cheap_cases(self) -> list[Case]:
        """The profiles' corners and a spread of the other batches: all of them, if they are small.

        A large corner is left out if it is only a bigger batch of an earlier one, which seldom shows anything new.
        """
        corners = self.corners
        rest = self.cases[len(corners) :]
        kept = [
            case
            for number, case in enumerate(corners)
            if case.elements <= _CHEAP_ELEMENTS or not any(_only_more(case, other) for other in corners[:number])
        ]
        count = _CHEAP_ELEMENTS // max(rest[0].elements, 1) if rest else 0
        return kept + [rest[index] for index in spread(len(rest), count)]

    @cached_property
    def golden_cases(self) -> list[Case]:
        """Those that the engine is tried on. One of them at least has something to agree on, such as a detection."""
        corners = self.corners
        first = [case for case in self.cases if case in corners or case.start < _GOLDEN_SAMPLES]
        quantised, reason = self.recipe.precision.is_quantised or self.edits.quantised, ""
        for case in progress.track(self.cases, "running the reference"):
            with blaming_shapes(case):
                expected = self.float_model(case.feeds(self.samples))
            if not (reason := missing_evidence(expected, self.criteria, quantised=quantised)):
                return first if case in first else [*first, case]
        if self.recipe.samples.noise:
            return first
        raise InputError(f"{reason} For a bundle that is only timed, write samples: noise.", key=("samples",))

    @cached_property
    def rollouts(self) -> list[Rollout]:
        """For a model with state: its sequences, as far as the profiles take them, at their smallest batch."""
        signature, found, room = self.signature, list[Rollout](), _MOST_ROLLOUT_BYTES
        rows = [0] * batch_size(shapes_at(self.profiles[0], "min"), signature.batch_axes)
        sources, limit = self.samples.sources, self.recipe.samples.limit
        for name, steps in (stream for source in sources for stream in source.streams(self.profiles, limit)):
            progress.report("rolling the reference forward", len(found))
            model, taken, expected = Rolling(self.float_model.afresh, signature), [], []
            for feeds in (take_samples(step, signature.batch_axes, rows) for step in steps):
                shapes = {name: values.shape for name, values in model.with_state(feeds).items()}
                if not any(all(one[name].admits(shapes[name]) for name in shapes) for one in self.profiles):
                    break
                taken.append(feeds)
                expected.append(model(feeds))
            if not taken:
                first = ", ".join(f"{name} {format_shape(shape)}" for name, shape in list(shapes.items())[:4])
                raise InputError(f"no profile takes a sequence's first step, which has {first}.", key=("profiles",))
            found.append(Rollout(name, signature, taken, expected))
            if (room := room - sum(values.nbytes for step in (*taken, *expected) for values in step.values())) < 0:
                break
        return found

    @cached_property
    def criteria(self) -> Criteria:
        # A graph that came in FP16, or that may use TF32, rounds like FP16 whatever the recipe's precision.
        rounding: str = self.recipe.precision.float_type
        if rounding == "fp32":
            rounding = self.edits.narrow_type or ("fp16" if self.recipe.build.tf32 else "fp32")
        criteria = float_criteria(self.recipe.check, rounding, self.signature)
        require_measurable(self.recipe.check, criteria, self._examples(self.expected))
        counts = {task.class_count for task in tasks_for(criteria, self.outputs)} - {0}
        if (names := self.recipe.class_names) and counts and len(names) not in counts:
            message = f"there are {len(names)} names, and the model has {min(counts)} classes. Give one for each."
            raise InputError(message, key=("class_names",))
        return criteria

    @cached_property
    def quantised_defaults(self) -> Criteria:
        return quantised_criteria(self.criteria, self._examples(self.float_model))

    @property
    def class_names(self) -> list[str] | None:
        return self.recipe.class_names or self.export.class_names

    @cached_property
    def expected(self) -> Memo:
        """What the final graph should give, from the exported graph and each pass's numpy counterpart."""
        return self._through_passes(self.load_original())

    @cached_property
    def float_model(self) -> Memo:
        """Likewise from `check.reference` or the source, less any Q/DQ nodes on activations. Else it is `expected`."""
        model = self._unquantised
        if path := self.recipe.check.reference:
            named = self._load_named(path)
            model = without_activation_qdq(named) or named
        return self._through_passes(model) if model else self.expected

    @property
    def is_calibrated(self) -> bool:
        """Whether the source quantises activations to fixed ranges."""
        return self._unquantised is not None

    @cached_property
    def _unquantised(self) -> Model | None:
        return without_activation_qdq(self.load_original())

    def _load_named(self, path: Path) -> Model:
        key = ("check", "reference")
        try:
            model = load_model(path)
        except InputError as error:
            raise InputError(str(error), key=key) from error
        for role, ours, theirs in (
            ("inputs", self.export.inputs, specs(model.graph.inputs)),
            ("outputs", self.export.outputs, specs(model.graph.outputs)),
        ):
            if {spec.name for spec in ours} != {spec.name for spec in theirs}:
                names = (quoted(spec.name for spec in side) for side in (theirs, ours))
                message = "the reference has the {} {}, and the source {}. Name the model that was quantised."
                raise InputError(message.format(role, *names), key=key)
        return model

    def _through_passes(self, model: Model) -> Memo:
        evaluate = compose_reference(self.recipe.surgery, self.edits.passes, Original(model, self.recipe.check.threads))
        signature = self.edits.signature
        return Memo(lambda feeds: with_context(signature, feeds, evaluate(feeds, self.outputs)), signature.batch_axes)

    def _examples(self, run: Memo) -> list[Tensors]:
        found: list[Tensors] = []
        room = _MOST_EXAMPLE_ELEMENTS
        for case in progress.track(self.cheap_cases[:_MOST_EXAMPLES], "running the reference"):
            if room > 0:
                with blaming_shapes(case):
                    found.append(run(case.feeds(self.samples)))
                room -= sum(values.size for values in found[-1].values())
        return found


def _only_more(case: Case, other: Case) -> bool:
    return case.slots > other.slots and case.sample_shapes == other.sample_shapes


@contextmanager
def blaming_shapes(case: Case) -> Iterator[None]:
    """When the original graph cannot run a case, the recipe asked for shapes that it cannot take."""
    try:
        yield
    except CannotRun as error:
        shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in case.shapes.items())
        message = (
            f"the model cannot take {shapes} ({case.name}). {error}\nCorrect the range or the samples. "
            'If a batch size is baked into the graph, add the "dynamic_batch" pass, or "legalize" for a constant.'
        )
        raise InputError(message, key=("profiles", case.profile)) from error
