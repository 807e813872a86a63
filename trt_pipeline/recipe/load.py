"""Loading a recipe, and pointing later errors back at its lines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_pipeline.errors import PipelineError
from trt_pipeline.recipe.document import Document, read_document
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.recipe.overrides import apply_override


def load_recipe(path: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    """Read and validate a recipe. Each override is `KEY=VALUE`, as for `--set`."""
    return load_located(Path(path), overrides)[0]


def load_located(path: Path, overrides: Iterable[str] = ()) -> tuple[Recipe, Document]:
    path = path.expanduser()
    document = read_document(path)
    for assignment in overrides:
        apply_override(document, assignment)
    return document.validate(Recipe, path.parent), document


@contextmanager
def blaming(document: Document | None) -> Iterator[None]:
    """Put the recipe's file and line in front of any error that names one of its keys."""
    try:
        yield
    except PipelineError as error:
        if document and error.key:
            # `batch` is the short form of `profiles`.
            key = ("batch",) if error.key[0] == "profiles" and ("profiles",) not in document.places else error.key
            error.args, error.key = (f"{document.locate(key)}: {error}",), ()
        raise
