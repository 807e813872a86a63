"""Text as a kind of input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.kind import FileKind, ModelInputs
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Sample, Source
from trt_pipeline.inputs.text.files import is_sentence_file, read_sentences
from trt_pipeline.inputs.text.source import TextSource, Tokenizer, find_tokenizer, require_tokenizer
from trt_pipeline.records.source import Tokenization
from trt_pipeline.storage import write_text


def _read(path: Path, options: SampleOptions, complete: bool) -> list[Sample]:
    """The recipe's own file must have its `text_column`. Another one may have a usual column instead."""
    if path == options.text:
        return read_sentences(path, options.text_column)
    return read_sentences(path, usual_column=options.text_column)


def _open(inputs: ModelInputs, sentences: Sequence[Sample]) -> Source:
    path = inputs.options.tokenizer
    if inputs.tokenization and path:
        return TextSource(sentences, Tokenizer.load(path, inputs.tokenization), inputs.signature.inputs)
    if not (path or inputs.metadata or inputs.options.text):
        raise InputError(f"the model takes {inputs}, and has no tokenizer. Name one with samples.tokenizer.")
    return TextSource(sentences, require_tokenizer(inputs), inputs.signature.inputs)


def save_tokenizer(inputs: ModelInputs, folder: Path) -> Tokenization | None:
    """Write the tokenizer into a bundle, if the model has one, and say how to use it."""
    if found := find_tokenizer(inputs):
        write_text(folder / found.settings.tokenizer, found.definition)
    return found.settings if found else None


KIND = FileKind("text", "a file of sentences", is_sentence_file, _read, _open)
