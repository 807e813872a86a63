"""The three ways a run can go wrong, each with its exit code."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from trt_pipeline.urls import redact

RecipeKey = tuple[str | int, ...]


class PipelineError(Exception):
    """A failure whose message says what is wrong, where, and what to do."""

    exit_code = 1

    def __init__(self, message: str, *, key: RecipeKey = ()) -> None:
        super().__init__(redact(message))
        #: The recipe key at fault, if one is. The pipeline turns it into a file and line.
        self.key = key


class CheckFailed(PipelineError):
    """A check, a verification or a gate found a real difference."""

    exit_code = 1


class InputError(PipelineError):
    """The recipe, model, bundle or arguments are wrong."""

    exit_code = 2


class HostError(PipelineError):
    """This host lacks something required: a GPU, a backend, a library, disk space."""

    exit_code = 3


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of `known`, or with all of them when they are few."""
    candidates = list(known)
    if nearest := difflib.get_close_matches(name, candidates, n=3, cutoff=0.6):
        return f"Did you mean {quoted(nearest, 'or')}?"
    if 0 < len(candidates) <= 16:
        return f"Choose from {quoted(candidates, 'and')}."
    nearest = difflib.get_close_matches(name, candidates, n=3, cutoff=0)
    return f"The nearest are {quoted(nearest, 'and')}." if nearest else "There are none to choose from."


def quoted(names: Iterable[str], conjunction: str = "and") -> str:
    """`"a", "b" and "c"`."""
    *rest, last = [f'"{name}"' for name in names] or ["none"]
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last
