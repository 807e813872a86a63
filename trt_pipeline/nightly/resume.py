"""Which results of an earlier run still stand."""

from __future__ import annotations

import glob
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.errors import InputError
from trt_pipeline.nightly.differences import flatten
from trt_pipeline.nightly.layout import SuitePaths
from trt_pipeline.nightly.results import JobResult, SuiteResult
from trt_pipeline.recipe.load import load_recipe
from trt_pipeline.version import __version__


def read_state(layout: SuitePaths) -> SuiteResult | None:
    try:
        return SuiteResult.model_validate_json(layout.state.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise InputError(
            f"cannot resume from {layout.state}: it is damaged, or from a later version. Run without --resume."
        ) from error


def still_stands(result: JobResult, current: str | None, layout: SuitePaths) -> bool:
    """Only a verdict does. An error or a timeout may have been the host's fault, so it is tried again."""
    if result.bundle is None or result.status == "error" or result.fingerprint != current:
        return False
    try:
        open_bundle(layout.output / result.bundle)
    except InputError:
        return False
    return True


def fingerprint(path: Path, overrides: Sequence[str], *others: object) -> str:
    """Of a recipe's settings and `others`, and of the size and age of the local files that it names."""
    try:
        recipe = load_recipe(path, overrides)
    except InputError:  # the job itself will say what is wrong
        return ""
    values = dict(flatten(recipe.model_dump(mode="json", by_alias=True)))
    # A torch source's root and interpreter are not inputs, and the root often holds this suite's own output.
    names_files = re.compile(r"(source|samples|evaluate|check)\.(?!.*\.(root|python)$)")
    named = [value for key, value in values.items() if names_files.match(key)]
    paths = [Path(re.sub(r"(?<=\.py):[\w.]+$", "", value)) for value in named]
    files = [stamp for path in (*paths, *recipe.build.plugins) if path.is_absolute() for stamp in _stamps(path)]
    settings = [__version__, *others, values, files]
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()


def _stamps(path: Path) -> Iterator[tuple[str, int, int]]:
    """Those of a folder's files, or of a file and of external weights that are named after it."""
    with suppress(OSError):
        for file in sorted(path.rglob("*") if path.is_dir() else path.parent.glob(f"{glob.escape(path.name)}*")):
            status = file.stat()
            yield str(file), status.st_size, status.st_mtime_ns
