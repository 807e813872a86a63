"""The precision stage for INT8 and FP8: an FP32 graph becomes FP16 with Q/DQ nodes, or the stage fails."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import raise_opset
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.coverage import measure_coverage
from trt_pipeline.precision.judge import Goal
from trt_pipeline.precision.lower import lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.progress import track
from trt_pipeline.quantize.costs import Costs
from trt_pipeline.quantize.fit import Calibration, fit_sites_once
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.search import Search, Trial
from trt_pipeline.quantize.selection import Candidates, find_candidates
from trt_pipeline.quantize.work import Work, measure_work, share_by_type
from trt_pipeline.quantize.write import OPSET, write_sites
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.records.precision import FloatLayer, PrecisionRecord, QuantizationRecord
from trt_pipeline.samples.cases import sample_count
from trt_pipeline.samples.source import spread
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.outputs import compare_outputs, excess, pool

#: A selection of layers is tried on about this many samples.
_TRIAL_SAMPLES = 32
_FEW_SAMPLES = 32


@dataclass(frozen=True)
class Request:
    """What the quantised graph must reproduce."""

    #: The calibration samples, in batches of one shape.
    batches: Sequence[Tensors]
    #: How many distinct samples they hold, and how many others were kept for `check`.
    samples: int
    held_out: int
    #: The limits, over all samples together.
    criteria: Criteria
    #: The share of them to stay within, where `min_share` allows.
    aim: float
    #: The default limits. Layers are ranked by these, so that the ranking outlasts a change of limit.
    defaults: Criteria
    #: Stands for the graph and the batches in the cache.
    key: Mapping[str, object]
    force: bool = False


def quantise(model: Model, options: PrecisionOptions, goal: Goal, request: Request) -> tuple[Model, PrecisionRecord]:
    """`goal` is for the FP16 graph into which the Q/DQ nodes are written, and must have `expected`."""
    source, grid = _prepared(model), GRIDS[options.type]
    half, record = lower_precision(source, options.model_copy(update={"type": "fp16"}), goal)
    candidates = find_candidates(source, options, record.rescaled)
    feeds = request.batches[0]
    work = measure_work(source, feeds, goal.threads)
    slots = sample_count(feeds)
    costs = Costs(source, candidates.sites, work, slots)
    _require_enough_layers(candidates, costs, work, options)

    goal = replace(goal, batches=request.batches, criteria=request.defaults)
    total = sum(one.multiplications for one in work.values())
    calibration = fit_sites_once(source, candidates.sites, options, goal, total, request.key, force=request.force)

    def write(chosen: Collection[str]) -> Model:
        fitted = [one for one in calibration.fitted if one.site.name in chosen]
        return write_sites(half, fitted, grid, scale_outputs=options.channel_scales == "outputs")

    judged = replace(goal, criteria=request.criteria)
    search = Search(
        calibration.errors, costs, candidates.forced, options.min_share, lambda names: _try(write(names), judged, slots)
    )
    trial = search.best(request.aim)
    if trial.error > 1:
        raise CheckFailed(_explain(trial, search.attainable(), options), key=("precision",))

    result = write(trial.chosen)
    infer_shapes(result)
    details = QuantizationRecord(
        multiplications=share_by_type(result, work),
        float_layers=_float_layers(source, candidates, calibration, trial, work),
        calibration_samples=request.samples,
        held_out_samples=request.held_out,
        calibration_cached=calibration.cached,
        error=trial.error,
    )
    coverage = measure_coverage(result, grid.name).model_dump(include={"type", "weight_coverage", "casts"})
    warnings = record.warnings + _sample_warnings(request)
    return result, record.model_copy(update=coverage | {"quantization": details, "warnings": warnings})


def _prepared(model: Model) -> Model:
    source = model.copy()
    inline_functions(source)
    infer_shapes(source)
    raise_opset(source, OPSET)
    infer_shapes(source)
    return source


def _require_enough_layers(
    candidates: Candidates, costs: Costs, work: Mapping[str, Work], options: PrecisionOptions
) -> None:
    share = costs.share(costs.multiplications) if any(costs.multiplications.values()) else 0.0
    if share and share >= options.min_share:
        return
    what = f"only {share:.0%} of the multiplications by weights" if share else "no layer"
    largest = max(candidates.reasons, key=lambda name: work[name].multiplications if name in work else 0, default=None)
    why = f'"{largest}" cannot, as {candidates.reasons[largest]}' if largest else "the graph multiplies by no weights"
    cure = "Lower precision.min_share, or use fp16." if share else "Use fp16."
    raise InputError(f"{what} can be {options.type.upper()}: {why}. {cure}", key=("precision",))


def _try(candidate: Model, goal: Goal, slots: int) -> tuple[float, list[Comparison]]:
    assert goal.expected
    session, found = Session(candidate, threads=goal.threads), []
    for index in track(spread(len(goal.batches), -(-_TRIAL_SAMPLES // slots)), "trying a selection of layers"):
        feeds = goal.batches[index]
        found.append(compare_outputs(goal.expected(feeds), session.run(feeds), goal.criteria))
    comparisons = pool(found, [slots] * len(found), goal.criteria)
    return excess(comparisons, goal.criteria), comparisons


def _explain(missed: Trial, attainable: Trial, options: PrecisionOptions) -> str:
    name, failed = options.type.upper(), next(item for item in missed.comparisons if not item.passed)
    text = f'with {missed.share:.0%} of the multiplications in {name}, "{failed.output}" misses its limit: '
    text += f"{failed.problem}.\n"
    if attainable.error <= 1 and attainable.share:
        floor = int(attainable.share * 100) / 100
        text += f"It is met with {attainable.share:.0%}: set precision.min_share to {floor} to accept that. "
    else:
        text += "No smaller selection of layers that was tried meets it. "
    return text + "Loosen the limit with precision.limit or under check, or use fp16."


def _float_layers(
    model: Model, candidates: Candidates, calibration: Calibration, trial: Trial, work: Mapping[str, Work]
) -> list[FloatLayer]:
    reasons, errors = dict(candidates.reasons), {}
    for site in candidates.sites:
        if site.name in trial.chosen:
            continue
        if site.name in trial.sensitive:
            reason = "it is among those that change the answers most"
        elif site.name in calibration.errors:
            reason = "its changes of type would cost more than it saves"
        else:
            reason = "its input was empty on every sample"
        reasons.update((layer.name, reason) for layer in site.layers)
        errors.update({layer.name: calibration.errors.get(site.name) for layer in site.layers})
    total = sum(one.multiplications for one in work.values())
    return [
        FloatLayer(
            node=node.name,
            op=node.op,
            reason=reasons[node.name],
            share=work[node.name].multiplications / total if node.name in work else 0,
            error=errors.get(node.name),
        )
        for node in all_nodes(model.graph)
        if node.name in reasons
    ]


def _sample_warnings(request: Request) -> list[str]:
    if request.samples < _FEW_SAMPLES:
        return [
            f"only {request.samples} samples calibrated the quantisation, and the same ones checked it. "
            "Other inputs may be clipped. Give 64 or more, as varied as those that the engine will see."
        ]
    if not request.held_out:
        return ["the quantisation was checked on the samples that calibrated it. Give more, and some are held out."]
    return []
