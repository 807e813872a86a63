"""The suite file, and the jobs that it stands for."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from trt_pipeline.bundle.manifest import Stage
from trt_pipeline.errors import InputError
from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.recipe.document import read_document
from trt_pipeline.recipe.overrides import Changes, as_overrides
from trt_pipeline.schema import Options, RecipePath

MAX_JOBS = 2000
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds_in(value: Any) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|)", str(value).strip())):
        raise ValueError(f'"{value}" is not a duration. Write it like 90s, 30m or 2h')
    return float(match[1]) * _SECONDS[match[2]]


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


Duration = Annotated[float, Field(gt=0, le=7 * 86400), BeforeValidator(seconds_in, json_schema_input_type=float | str)]
Name = Annotated[str, Field(min_length=1)]
Axis = Annotated[dict[Name, Changes], Field(min_length=1)]
Axes = Annotated[list[Axis], BeforeValidator(_as_list, json_schema_input_type=Axis | list[Axis])]
GpuTypes = Annotated[list[Name], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


class Entry(Options):
    """A recipe, and what is special to it. A bare path stands for an entry with nothing else."""

    recipe: RecipePath
    name: Name | None = None
    """By default, the recipe's file name without its ending."""
    set: Changes = {}
    """Changes for all of its variants."""
    variants: Axes = []
    """Variants of this recipe alone, which multiply with the suite's."""
    gpus: GpuTypes | None = None
    """Replaces the suite's."""
    timeout: Duration | None = None
    """Replaces the suite's."""
    gates: Thresholds = Thresholds()
    """Each threshold that is set replaces the suite's."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"recipe": data} if isinstance(data, str) else data


class Suite(Options):
    """Recipes times variants times GPU types."""

    version: Literal[1] = 1
    """The version of the suite format."""
    name: Name | None = None
    """By default, the file's name without its ending."""
    recipes: Annotated[list[Entry], Field(min_length=1)]
    variants: Axes = []
    """Recipe changes by variant name. A list of such mappings runs every combination."""
    gpus: GpuTypes = []
    """GPU types as Ray names them, such as `L4`. By default, whichever GPU there is."""
    until: Stage | None = None
    """The last stage to run."""
    require_gpu: bool = False
    """A job that cannot run its engine is an error, instead of leaving `verify` and `bench` not run."""
    timeout: Duration = 3600
    """For each job. On a cluster, for its CPU part and its GPU part each."""
    node_timeout: Duration = 600
    """How long a job waits while the cluster has no node of its GPU type."""
    gates: Thresholds = Thresholds()
    baselines: RecipePath | None = None
    """The folder of baseline bundles. By default `baselines` in the output folder."""
    history: RecipePath | None = None
    """The file that each run appends to. By default `history.jsonl` in the output folder."""


@dataclass(frozen=True)
class SuiteJob:
    model: str
    variant: str
    gpu: str | None
    recipe: Path
    overrides: tuple[str, ...]
    timeout: float
    thresholds: Thresholds

    @property
    def name(self) -> str:
        return f"{self.model}/{self._leaf}"

    @property
    def folder(self) -> Path:
        """Where its bundle is, below `bundles` and below the baselines."""
        return Path(file_name(self.model), file_name(self._leaf))

    @property
    def _leaf(self) -> str:
        return f"{self.variant}@{self.gpu}" if self.gpu else self.variant


def load_suite(path: Path) -> tuple[Suite, list[SuiteJob]]:
    """Recipes are not read yet: a broken one fails its own jobs, and no others."""
    document = read_document(path)
    if isinstance(document.data, dict) and "source" in document.data:
        raise InputError(f'{path} is a recipe, not a suite. Use "run", or list it under "recipes:" in a suite file.')
    suite = document.validate(Suite, path.parent)
    jobs: dict[str, SuiteJob] = {}
    for position, entry in enumerate(suite.recipes):
        place = document.locate(("recipes", position))
        for job in _expand(suite, entry):
            if jobs.setdefault(job.folder.as_posix().casefold(), job) is not job:
                raise InputError(
                    f'{place}: two jobs are called "{job.name}". Give each recipe and variant its own name.'
                )
            if len(jobs) > MAX_JOBS:
                raise InputError(f"{place}: the variants multiply to more than {MAX_JOBS} jobs. Split the suite.")
    return suite, list(jobs.values())


def file_name(name: str) -> str:
    """`name` if every file system can hold it, and otherwise something like it that no other name gives."""
    plain = re.sub(r"[^\w.@+-]", "_", name, flags=re.ASCII).strip(".")[:80]
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return name if plain == name and not name.endswith(".failed") else f"{plain}-{digest}"


def _expand(suite: Suite, entry: Entry) -> Iterator[SuiteJob]:
    thresholds = suite.gates.model_copy(update=entry.gates.model_dump(exclude_unset=True))
    gpus: list[str | None] = [*(suite.gpus if entry.gpus is None else entry.gpus)]
    for choices in itertools.product(*(axis.items() for axis in (*suite.variants, *entry.variants))):
        changes = [change for group in (entry.set, *(group for _, group in choices)) for change in as_overrides(group)]
        for gpu in gpus or [None]:
            yield SuiteJob(
                model=entry.name or entry.recipe.stem,
                variant="-".join(name for name, _ in choices) or "default",
                gpu=gpu,
                recipe=entry.recipe,
                overrides=tuple(changes),
                timeout=entry.timeout or suite.timeout,
                thresholds=thresholds,
            )
