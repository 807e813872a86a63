"""From the files and sentences that are named to `infer`, to sets of samples."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.arrays import require_equal_lengths
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.registry import FILE_KINDS, samples_key
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import Sample
from trt_pipeline.oracle.files import npz_names


@dataclass(frozen=True)
class _Argument:
    #: The key of its kind, or `npz`.
    key: str
    samples: Sequence[Sample] = ()
    #: The file, if its samples are not files of their own.
    file: Path | None = None


def open_arguments(
    inputs: ModelInputs, arguments: Sequence[str | Path], sentences: Sequence[Sample]
) -> list[tuple[Path | None, SampleSet]]:
    """Each set with the file that holds it. They run in the order given, unless they feed different inputs."""
    given = [_read(inputs, argument) for argument in arguments] + [_Argument("text", [one]) for one in sentences]
    if not given:
        raise InputError("there is nothing to run. Name photos, sound files, a folder, a file of sentences or an npz.")
    arrays = [one.file for one in given if one.key == "npz" and one.file]
    kinds = {one.key for one in given} - {"npz"}
    if len(kinds) > 1 or (kinds and any(_feeds_only_some(inputs, path) for path in arrays)):
        if len(arrays) > 1:
            raise InputError("only one npz file can go with other files. Run them one after another.")
        groups = [given]
    else:  # photos, or sentences, that follow each other share batches
        groups = [list(group) for _, group in itertools.groupby(given, lambda one: one.file or one.key)]
    return [(group[0].file, _together(inputs, group)) for group in groups]


def _read(inputs: ModelInputs, argument: str | Path) -> _Argument:
    path = Path(os.path.expanduser(argument))  # noqa: PTH111  `Path.expanduser` raises for "~nobody"
    is_npz = path.suffix.lower() == ".npz"
    if not os.path.exists(path):  # noqa: PTH110  `Path.exists` raises for a sentence that is too long for a name
        names_a_file = is_npz or samples_key(Path(f"missing{path.suffix[:8]}")) != "npz"
        if inputs.tokenization and isinstance(argument, str) and not names_a_file:
            return _Argument("text", [Sample(argument, text=argument)])
        raise InputError(f"{path} does not exist.")
    if is_npz:
        return _Argument("npz", file=path)
    if (key := samples_key(path)) == "npz":  # its ending says nothing
        key = "text" if inputs.tokenization else "images"
    samples = FILE_KINDS[key].read(path, inputs.options, True)
    return _Argument(key, samples, None if samples[0].path else path)


def _feeds_only_some(inputs: ModelInputs, npz: Path) -> bool:
    needed = {name for name, meaning in inputs.signature.inputs.items() if not meaning.source}
    return set() < needed.intersection(npz_names(npz)) < needed


def _together(inputs: ModelInputs, given: Sequence[_Argument]) -> SampleSet:
    files: dict[str, list[Sample]] = {}
    for one in given:
        if one.key != "npz":
            files.setdefault(one.key, []).extend(one.samples)
    samples = SampleSet(inputs, files, next((one.file for one in given if one.key == "npz"), None))
    if len(samples.sources) >= len(files):  # else some go whole with each of the others
        require_equal_lengths({key: len(listed) for key, listed in files.items()})
    if samples.seeded:
        raise InputError(f"the model also takes {quoted(samples.seeded)}. Name an npz with that too.")
    return samples
