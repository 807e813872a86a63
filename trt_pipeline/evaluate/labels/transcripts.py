"""A table of files' names and of what is said or written in each."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.evaluate.classes import ModelClasses
from trt_pipeline.evaluate.labels.pairing import pair_by_name, unpaired
from trt_pipeline.evaluate.labels.reader import LabelReader, Labels
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.inputs.source import Sample, file_samples
from trt_pipeline.inputs.tables import DELIMITED, JSON_LINES, fold, read_lines, read_table
from trt_pipeline.recipe.evaluate import EvaluateOptions
from trt_pipeline.tasks.scoring import Truth

_FILES = ("file_name", "filename", "file", "path", "audio_filepath", "wav_filename", "audio", "image", "name", "id")
_TEXTS = ("text", "transcript", "transcription", "sentence", "words", "label")


def _accepts(options: EvaluateOptions) -> bool:
    return bool(options.labels and options.labels.suffix.lower() in (".txt", *DELIMITED, *JSON_LINES))


def _read(options: EvaluateOptions, classes: ModelClasses) -> Labels:
    assert options.labels
    key, folder = options.data
    files, rows = FILE_KINDS[key].files(folder), _rows(options.labels, options.label_column)
    names = [name for name, _ in rows]
    if not (places := pair_by_name(files, names)):
        raise InputError(
            f"{options.labels} names none of the files such as {files[0]}. "
            f"Give it the columns {_FILES[0]} and {_TEXTS[0]}, or a name and its text on each line."
        )

    def truth(sample: Sample) -> Truth:
        assert sample.path
        return Truth(text=rows[places[sample.path]][1])

    return Labels(file_samples(list(places), folder), truth, unpaired(files, names, places))


def _rows(path: Path, column: str | None) -> list[tuple[str, str]]:
    wanted = (fold(column),) if column else _TEXTS
    table = read_table(path, {*_FILES, *wanted})
    file, text = (next((name for name in names if name in table.columns), None) for names in (_FILES, wanted))
    if file and text:
        return [(row.get(file, "").strip(), row.get(text, "")) for row in table.rows.values()]
    if file or column:
        raise InputError(f"{path} has no column {quoted(wanted, 'or')}. Name the one with the texts with label_column.")
    return list(map(_without_header, filter(str.strip, read_lines(path))))


def _without_header(line: str) -> tuple[str, str]:
    """PaddleOCR parts the name from the text with a tab, LJ Speech with bars, and LibriSpeech with a space."""
    first = line.split()[0]
    separator = "\t" if "\t" in line else next((sign for sign in "|,;" if sign in first), " ")
    name, _, text = line.strip().partition(separator)
    return name, text.rpartition("|")[2] if separator == "|" else text


READER = LabelReader("a table of files' names and their texts", ("transcript",), _accepts, _read)
