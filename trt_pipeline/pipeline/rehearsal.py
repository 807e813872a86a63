"""Trying a recipe as far as its reference, which is where a wrong shape, sample or reading stops a run."""

from __future__ import annotations

import tempfile
from pathlib import Path

from trt_pipeline.engine.backends import assumed_backend
from trt_pipeline.inputs.registry import names_samples
from trt_pipeline.pipeline import graph_stages
from trt_pipeline.pipeline.job import Job
from trt_pipeline.pipeline.run import tool_versions
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.signature import Signature


def rehearse(recipe: Recipe) -> Signature:
    """Raises what `run` would. The stages are cached, so the run that follows does not repeat them."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job = Job(recipe, Path(folder), assumed_backend(recipe.build.backend), tool_versions())
        exported = graph_stages.export(job).value
        reference = graph_stages.surgery(job, exported, will_build=True).value.reference
        if names_samples(recipe.samples):
            _ = reference.golden_cases  # choosing them raises if the samples show nothing
        return reference.signature
