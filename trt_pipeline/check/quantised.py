"""The limits of a quantised graph: against the float model, and for its engine against itself."""

from __future__ import annotations

import math

from trt_pipeline import progress
from trt_pipeline.check.criteria import as_asked, float_criteria, scaled_criteria, tie_criteria
from trt_pipeline.check.held_out import Split, split_samples
from trt_pipeline.check.reference import Reference, blaming_shapes
from trt_pipeline.check.run import Golden, Subject, runner
from trt_pipeline.oracle.session import OracleError
from trt_pipeline.quantize.ties import with_ties_moved
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, context_names

#: The default limits are meant for about this drop in a metric, which grows with the square of the error.
_USUAL_DROP = 0.01
#: A metric may not cover every output, so `max_drop` loosens the limits only this far.
_LARGEST_FACTOR = 4.0


def split(reference: Reference) -> Split:
    return split_samples(reference.corners, reference.cases, len(reference.samples))


def limit_factor(recipe: Recipe) -> float:
    """The error that fails a quantised graph, as a multiple of the limits."""
    return recipe.precision.limit or max(_drop_factor(recipe), 1.0)


def aim_factor(recipe: Recipe) -> float:
    """The share of that error which the search aims for. Only labels can show that a small `max_drop` was missed."""
    return min(_drop_factor(recipe), 1.0)


def _drop_factor(recipe: Recipe) -> float:
    """No label is read, so the metric stays a fair test of the result."""
    drop = recipe.evaluate.max_drop if recipe.evaluate else None
    if drop is None or not recipe.precision.is_quantised or recipe.precision.limit or recipe.check.sets_limits:
        return 1.0
    return min(math.sqrt(drop / _USUAL_DROP), _LARGEST_FACTOR)


def quantised_limits(reference: Reference) -> Criteria:
    """What the recipe sets under `check` is taken as it is, unless `precision.limit` scales that too."""
    recipe = reference.recipe
    criteria = as_asked(reference.quantised_defaults, recipe.check, reference.signature)
    if recipe.check.sets_limits and recipe.precision.limit is None:
        return criteria
    return scaled_criteria(criteria, limit_factor(recipe))


def own_answers(reference: Reference, final: Subject) -> Golden:
    """The engine must give the quantised graph's answers, apart from what rounding ties the other way does to them."""
    context = context_names(reference.criteria)

    def expected(feeds: Tensors) -> Tensors:
        known = reference.expected(feeds) if context else {}
        return {name: known[name] for name in context if name in known} | dict(final.run(feeds))

    other = with_ties_moved(final.model)
    moved = runner(lambda: other, reference.recipe.check.threads, reference.edits.signature.batch_axes)
    loose, comparisons = reference.quantised_defaults, list[Comparison]()
    for case in progress.track(reference.golden_cases, "measuring the effect of ties"):
        feeds = case.feeds(reference.samples)
        with blaming_shapes(case):
            reference.expected(feeds)
        try:
            comparisons += compare_outputs(expected(feeds), moved(feeds), loose)
        except OracleError:  # the final graph does not run, which its own trial will report
            break
    # Limits in the recipe are for the quantisation, if that is checked, and would be too loose here.
    is_checked = reference.float_model is not reference.expected or not reference.edits.quantised
    exact = float_criteria(CheckOptions(), "fp16", reference.signature) if is_checked else reference.criteria
    return Golden(final, expected, tie_criteria(exact, loose, comparisons))
