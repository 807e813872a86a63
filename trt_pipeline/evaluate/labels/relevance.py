"""A table of queries and documents, with how well each document answers its query."""

from __future__ import annotations

import math

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.scoring import Truth

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.text
    pairs = read_sentences(options.text, options.text_column, options.label_column, labelled=True)
    queries = {query: number for number, query in enumerate(dict.fromkeys(pair.text for pair in pairs))}
    if pairs[0].pair is None or len(queries) == len(pairs):
        raise InputError(
            f"{options.text} has no query with several documents, so there is no order to score. "
            "Give it the columns query, document and label, and a row for each document."
        )
    gains = {pair.id: _gain(pair) for pair in pairs}
    return Labels(pairs, lambda pair: Truth(category=queries[pair.text], relevance=gains[pair.id]))


def _gain(pair: Sample) -> float:
    label = (pair.label or "").casefold()
    try:
        gain = float(_WORDS.get(label, label.replace(",", ".")))
    except ValueError:
        gain = math.nan
    if not 0 <= gain < math.inf:
        raise InputError(
            f'{pair.id}: the label is "{pair.label}". Give 0 for an irrelevant document, and more for others.'
        )
    return gain


READER = LabelReader(
    "a table of queries, documents and labels, under evaluate.text",
    ("score",),
    lambda options: bool(options.text),
    _read,
)
