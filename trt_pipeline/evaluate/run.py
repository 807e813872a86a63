"""Scoring models on a labelled set, a batch at a time."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.errors import InputError, quoted
from trt_pipeline.evaluate.classes import model_classes
from trt_pipeline.evaluate.conventions import better_convention
from trt_pipeline.evaluate.data_set import DataSet, open_data_set
from trt_pipeline.evaluate.labels.reader import Labels
from trt_pipeline.evaluate.labels.registry import reader_and_tasks
from trt_pipeline.evaluate.order import Confusion
from trt_pipeline.inputs.image.files import read_image
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import Sample
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.records.evaluation import ChangedSample, ClassScore, Evaluation
from trt_pipeline.records.metrics import as_share, drop, metric_label
from trt_pipeline.shapes import Profile, Tensors
from trt_pipeline.tasks.answers import Answer, class_name
from trt_pipeline.tasks.drawing import draw
from trt_pipeline.tasks.rows import Row
from trt_pipeline.tasks.scoring import Scorer, drop_interval
from trt_pipeline.tasks.task import Task
from trt_pipeline.text import counted

#: Gives each sample's place in the outputs of a batch.
Model = Callable[[Tensors], Sequence[Row]]
Answered = Iterator[tuple[Sample, list[Answer]]]

_MOST_CLASSES, _MOST_CHANGED, _PICTURE_SIDE = 8, 4, 480
#: A score below this is a mistake in the set-up more often than a bad model.
_SUSPECT = 0.05
#: On this many samples, even guessing scores more than 0.
_ENOUGH_TO_SCORE = 20


@dataclass(frozen=True)
class Evaluator:
    """A labelled set, and how a model's outputs are scored on it."""

    options: EvaluateOptions
    profiles: Sequence[Profile]
    task: Task
    data: DataSet
    names: Sequence[str]

    @classmethod
    def prepare(
        cls,
        options: EvaluateOptions,
        inputs: ModelInputs,
        profiles: Sequence[Profile],
        tasks: Sequence[Task],
        class_names: Sequence[str] | None,
    ) -> Evaluator:
        scorable = [task for task in tasks if task.scorer([])]
        if not scorable:
            kinds = ", ".join(f'"{task.name}" is of kind {task.kind}' for task in tasks)
            raise InputError(
                f"no output can be scored on labels: {kinds}. A detector needs the nms or top_detections pass. "
                "Name the kind of another output under check.kinds, such as classes or label_map."
            )
        reader, scorable = reader_and_tasks(options, scorable)
        task = max(scorable, key=lambda task: task.class_count == len(class_names or ()))
        classes = model_classes(task.class_count, class_names, options.classes)
        data = open_data_set(options, inputs, reader.read(options, classes))
        if unfed := data.samples.seeded:
            raise InputError(f"the labelled data has nothing for the input {quoted(unfed)}.")
        own = data.labels.names
        names = classes.names or [own.get(index, f"class {index}") for index in range(max(own, default=-1) + 1)]
        return cls(options, profiles, task, data, names)

    def scorer(self) -> Scorer:
        scorer = self.task.scorer(self.names)
        assert scorer
        return scorer

    def run(self, models: Sequence[Model], scorers: Sequence[Scorer]) -> Answered:
        """Each sample with each model's answer, which that model's scorer has been given."""
        done, total = 0, len(self.data.samples)
        for batch in self.data.samples.batches(self.profiles):
            progress.report("scoring on the labels", done, total)
            rows = [model(batch.feeds) for model in models]
            for slot, sample in enumerate(batch.samples):
                answers = [one[slot].answer(self.task, sample) for one in rows]
                truth = self.data.labels.truth(sample)
                for scorer, answer in zip(scorers, answers, strict=True):
                    scorer.add(truth, answer)
                yield sample, answers
            done += len(batch.samples)

    def score(self, model: Model) -> Scorer:
        scorer = self.scorer()
        for _ in self.run([model], [scorer]):
            pass
        return scorer

    def fed_as(self, inputs: ModelInputs, numbers: Sequence[int]) -> Evaluator:
        """For some of its photos, prepared in another way."""
        samples = SampleSet(inputs, {"images": self.data.labels.samples}).only(numbers)
        return replace(self, data=replace(self.data, samples=samples))


def evaluate(evaluator: Evaluator, reference: Model, final: Model, folder: Path) -> Evaluation:
    """Pictures of the answers that changed most are written under `folder`."""
    before, after = scorers = evaluator.scorer(), evaluator.scorer()
    answered = evaluator.run([reference, final], scorers)
    if evaluator.data.labels.alphabetical:
        answered = _checking_the_order(answered, evaluator.data.labels)
    truncated: list[Sample] = []
    answered = _noting_truncation(answered, truncated)
    changed = heapq.nlargest(_MOST_CHANGED, answered, key=lambda entry: entry[1][0].change(entry[1][1]))
    progress.report("resampling the scores")
    main, count = before.main, len(evaluator.data.samples)
    scores = before.metrics(), after.metrics()
    misfed = better_convention(
        evaluator.data.samples.inputs,
        count,
        as_share(main, scores[0][main]),
        lambda inputs, numbers: evaluator.fed_as(inputs, numbers).score(reference),
    )
    warnings = [
        *evaluator.data.labels.warnings,
        *before.notes(),
        *([] if misfed else _low_score(main, scores[0][main], count)),
    ]
    if truncated:
        warnings.append(
            f"the model's limit on tokens cut {counted(len(truncated), 'text')}, such as {truncated[0].id}."
        )
    return Evaluation(
        metric=main,
        samples=count,
        reference=scores[0],
        final=scores[1],
        drop=drop(main, scores[0][main], scores[1][main]),
        drop_interval=drop_interval(before, after, count),
        max_drop=evaluator.options.max_drop,
        worst_classes=_worst_classes(before.by_class(), after.by_class(), evaluator.names),
        changed=[
            _show(sample, answers, evaluator, folder, f"evaluation/changed{rank}")
            for rank, (sample, answers) in enumerate(changed)
            if answers[0].change(answers[1]) > 1e-4
        ],
        warnings=warnings,
        better_preprocessing=misfed or None,
    )


def _noting_truncation(answered: Answered, truncated: list[Sample]) -> Answered:
    for sample, answers in answered:
        if sample.truncated_from:
            truncated.append(sample)
        yield sample, answers


def _checking_the_order(answered: Answered, labels: Labels) -> Answered:
    confusion = Confusion()
    for sample, answers in answered:
        confusion.add(labels.truth(sample), answers[0])
        yield sample, answers
    confusion.require_no_better_order(labels.names)


def _low_score(metric: str, value: float, samples: int) -> list[str]:
    problem = (
        f"the FP32 model itself has {metric_label(metric)} {value:.3g} on these labels. Check that they are in the "
        "model's order of classes (evaluate.classes), and the preprocessing under samples."
    )
    share = as_share(metric, value)
    # A line of Chinese is one word, so a good model may still get every word wrong.
    if share == 0 and samples >= _ENOUGH_TO_SCORE and metric != "wer":
        raise InputError(problem)
    return [problem] if share is not None and share < _SUSPECT else []


def _worst_classes(before: dict[int, float], after: dict[int, float], names: Sequence[str]) -> list[ClassScore]:
    losers = sorted(
        (index for index in before if after.get(index, 1) < before[index]), key=lambda i: after[i] - before[i]
    )
    return [ClassScore(name=class_name(i, names), reference=before[i], final=after[i]) for i in losers[:_MOST_CLASSES]]


def _show(sample: Sample, answers: Sequence[Answer], evaluator: Evaluator, folder: Path, stem: str) -> ChangedSample:
    pictures, names = [], evaluator.names
    if sample.path and sample.placement:
        pictures = [f"{stem}-reference.jpg", f"{stem}-final.jpg"]
        photo = read_image(sample.path, evaluator.data.samples.inputs.options.pixel_range)
        (folder / stem).parent.mkdir(exist_ok=True)
        for name, answer in zip(pictures, answers, strict=True):
            draw(photo, answer, names, _PICTURE_SIDE).save(folder / name, quality=80)
    reference, final = (answer.caption(names) for answer in answers)
    return ChangedSample(sample=sample.title, reference=reference, final=final, pictures=pictures)
