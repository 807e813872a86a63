"""What the samples contribute to cache keys and to the manifest's `inputs`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.files import list_images
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import spread
from trt_pipeline.inputs.text.source import tokenizer_file
from trt_pipeline.storage import sha256_file
from trt_pipeline.text import printable


def hash_samples(options: SampleOptions) -> dict[str, str]:
    """The SHA-256 of each file that is used, by a label that does not depend on where the recipe is."""
    named = (options.npz, options.text, options.tokenizer and tokenizer_file(options.tokenizer))
    files = {f"samples/{path.name}": path for path in named if path}
    hashes = {}
    if folder := options.images:
        found = list_images(folder)
        hashes["samples/count"] = str(len(found))
        # Beside text, the number of sentences decides which images are used.
        used = found if options.text else [found[index] for index in spread(len(found), options.limit)]
        files |= {f"samples/{path.relative_to(folder).as_posix()}": path for path in used}
    return hashes | _hash_files(files)


def hash_every_image(options: SampleOptions) -> str:
    """One digest for the images, if `limit` leaves some out of `hash_samples`. FP16's ranges come from those too."""
    found = list_images(options.images) if options.images else []
    digests = _hash_files({str(path): path for path in found}) if len(found) > options.limit else {}
    return hashlib.sha256("".join(digests.values()).encode()).hexdigest()


def _hash_files(files: Mapping[str, Path]) -> dict[str, str]:
    try:
        return {printable(label): sha256_file(path) for label, path in files.items()}
    except OSError as error:
        message = f"cannot read the samples {error.filename}: {error.strerror}. Paths are relative to the recipe."
        raise InputError(message, key=("samples",)) from error
