"""A table of sentences, or pairs of them, with a class for each."""

from __future__ import annotations

from trt_pipeline.evaluate.classes import ModelClasses, match_labels
from trt_pipeline.evaluate.labels.by_class import by_class
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.recipe.evaluate import EvaluateOptions


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.text
    sentences = read_sentences(options.text, options.text_column, options.label_column, labelled=True)
    labels = {sentence.label or "" for sentence in sentences}
    return by_class(sentences, match_labels(labels, classes, listed=bool(options.classes)))


READER = LabelReader(
    "a table of sentences and classes, under evaluate.text",
    ("classes",),
    accepts=lambda options: bool(options.text),
    read=_read,
)
