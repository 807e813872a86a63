"""Sentences whose entities are marked."""

from __future__ import annotations

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.text.tags import chunks, read_tagged
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.scoring import Truth


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.text
    if not classes.names:
        raise InputError("the model's tags have no names. List them in order, as in O and B-PER, under class_names.")
    tagged = {one.sample.id: one for one in read_tagged(options.text, classes.names)}
    known = sorted({span.name for tag in classes.names for span in chunks([tag])})
    used = sorted({span.name for one in tagged.values() for span in one.entities})
    unknown = [name for name in used if name.casefold() not in map(str.casefold, known)]
    if unknown == used:
        raise InputError(
            f"{options.text} marks {quoted(used[:8]) or 'nothing'}, and the model finds {quoted(known[:8])}."
        )
    return Labels(
        [one.sample for one in tagged.values()],
        lambda sample: Truth(entities=tagged[sample.id].entities, words=tagged[sample.id].words),
        [f"the labels mark {quoted(unknown[:8])}, which the model has no tag for."] if unknown else [],
    )


READER = LabelReader(
    "tagged words as CoNLL or JSON Lines, under evaluate.text", ("tokens",), lambda options: bool(options.text), _read
)
