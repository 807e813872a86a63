"""What the samples contribute to cache keys and to the manifest's `inputs`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.registry import FILE_KINDS, named_files
from trt_pipeline.inputs.source import file_samples, spread
from trt_pipeline.inputs.text.source import tokenizer_file
from trt_pipeline.storage import sha256_file
from trt_pipeline.text import printable


def hash_samples(options: SampleOptions) -> dict[str, str]:
    """The SHA-256 of each file that is used, by a label that does not depend on where the recipe is."""
    others = (options.npz, options.tokenizer and tokenizer_file(options.tokenizer))
    files, hashes, named = {f"samples/{path.name}": path for path in others if path}, {}, named_files(options)
    for key, place in named.items():
        if (found := FILE_KINDS[key].files(place)) != [place]:
            hashes["samples/count"] = str(len(found))
        # Beside other files, their number decides which of these are used.
        used = found if len(named) > 1 else [found[index] for index in spread(len(found), options.limit)]
        files |= {f"samples/{sample.id}": path for sample, path in zip(file_samples(used, place), used, strict=True)}
    return hashes | _hash_files(files)


def hash_every_file(options: SampleOptions) -> str:
    """One digest, if `limit` leaves files out of `hash_samples`. FP16's ranges and whole clips come from those too."""
    found = [path for key, place in named_files(options).items() for path in FILE_KINDS[key].files(place)]
    digests = _hash_files({str(path): path for path in found}) if len(found) > options.limit else {}
    return hashlib.sha256("".join(digests.values()).encode()).hexdigest()


def _hash_files(files: Mapping[str, Path]) -> dict[str, str]:
    try:
        return {printable(label): sha256_file(path) for label, path in files.items()}
    except OSError as error:
        message = f"cannot read the samples {error.filename}: {error.strerror}. Paths are relative to the recipe."
        raise InputError(message, key=("samples",)) from error
