"""The precision stage for INT8 and FP8: an FP32 graph becomes FP16 with Q/DQ nodes, or the stage fails."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trt_pipeline.cache import cached_stage
from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import raise_opset
from trt_pipeline.inputs.cases import Batches
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.coverage import measure_coverage
from trt_pipeline.precision.judge import PrecisionGoal
from trt_pipeline.precision.lower import lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.precision.verdicts import Verdict, judge_together
from trt_pipeline.progress import track
from trt_pipeline.quantize.channel_scales import move_channel_scales
from trt_pipeline.quantize.fit import fit_sites_once
from trt_pipeline.quantize.fusion import quantised_layers
from trt_pipeline.quantize.search import ScoredChoice, Search
from trt_pipeline.quantize.selection import QuantisableLayers, find_candidates
from trt_pipeline.quantize.sensitivity import measure_blame, measure_sensitivity
from trt_pipeline.quantize.work import LayerWork, measure_work, share_by_type
from trt_pipeline.quantize.write import OPSET, Calibration, write_sites
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.precision import FloatLayer, PrecisionRecord, QuantizationRecord
from trt_pipeline.schema import Record
from trt_pipeline.tasks.outputs import compare_outputs

_FEW_SAMPLES = 32
#: When a selection fails, the layers are ranked again on this many of the batches that show it best.
_TELLING_BATCHES = 8


@dataclass(frozen=True)
class QuantiseRequest:
    """What the quantised graph must reproduce."""

    #: The calibration samples, at the optimal size first and then at the other corners'.
    batches: Batches
    #: The batches on which a selection of layers is tried.
    trials: Batches
    #: How many other samples were kept for `check`.
    held_out: int
    #: The limits, for all samples together, for each corner and for each class.
    criteria: Criteria
    #: The share of them to stay within, where `min_share` allows.
    aim: float
    #: The default limits. Layers are ranked by these, so that the ranking outlasts a change of limit.
    defaults: Criteria
    #: Stands for the graph and the batches in the cache.
    key: Mapping[str, object]
    force: bool = False


def quantise(
    model: Model, options: PrecisionOptions, goal: PrecisionGoal, request: QuantiseRequest
) -> tuple[Model, PrecisionRecord]:
    """`goal` is for the FP16 graph into which the Q/DQ nodes are written, and must have `expected`."""
    source = _prepared(model)
    half, record = lower_precision(source, options.model_copy(update={"type": "fp16"}), goal)
    work = measure_work(source, goal.batches[0], goal.threads)  # at the optimal shapes
    candidates = find_candidates(source, options, record.rescaled, work)
    _require_enough_layers(candidates, work, options)
    choice = _Quantiser(source, half, candidates, options, goal, request).choose()
    result = _written(half, choice.calibration, choice.trial.chosen, options)
    infer_shapes(result)
    details = QuantizationRecord(
        multiplications=share_by_type(result, work),
        layers=quantised_layers(result),
        float_layers=_float_layers(source, candidates, choice, work),
        calibration_samples=len(request.batches.samples),
        held_out_samples=request.held_out,
        calibration_cached=choice.cached,
        error=choice.trial.error,
    )
    coverage = measure_coverage(result, options.type).model_dump(include={"type", "weight_coverage", "casts"})
    warnings = record.warnings + _sample_warnings(details)
    return result, record.model_copy(update=coverage | {"quantization": details, "warnings": warnings})


@dataclass(frozen=True)
class _Choice:
    calibration: Calibration
    cached: bool
    search: Search
    trial: ScoredChoice


class _Errors(Record):
    by_site: dict[str, float]


@dataclass(frozen=True)
class _Quantiser:
    source: Model
    #: The same graph in FP16.
    half: Model
    candidates: QuantisableLayers
    options: PrecisionOptions
    goal: PrecisionGoal
    request: QuantiseRequest

    def choose(self) -> _Choice:
        """The first way to quantise that meets the limits: the recipe's, and then plainer ones.

        Clipping and equalising lower the mean error by giving up a few values, which may be all that marks a class.
        """
        options, misses = self.options, []
        unclipped = "max" if options.type == "int8" else options.method
        ways = [(options.method, options.equalize), (unclipped, options.equalize), (unclipped, False)]
        for method, equalize in dict.fromkeys(ways):
            choice = self._choose_layers(options.model_copy(update={"method": method, "equalize": equalize}))
            if choice.trial.error <= 1:
                return choice
            misses.append(choice)
        raise CheckFailed(_explain(misses[0].trial, misses[0].search.attainable(), options), key=("precision",))

    def _choose_layers(self, options: PrecisionOptions) -> _Choice:
        request, sites = self.request, self.candidates.sites
        goal = replace(self.goal, batches=request.batches, criteria=request.defaults)
        key = {
            **request.key,
            "settings": options.model_dump(include={"type", "method", "equalize"}),
            "layers": [[layer.name for layer in site.layers] for site in sites],
        }
        calibration, cached = fit_sites_once(self.source, sites, options, goal, key, force=request.force)
        attempt = functools.cache(functools.partial(self._attempt, calibration))
        shares = {one.site.name: self.candidates.shares[one.site.name] for one in calibration.fitted}

        def sensitivity() -> dict[str, float]:
            def produce(_: Path) -> _Errors:
                total = sum(one.multiplications for one in measure_work(self.source, goal.batches[0], 1).values())
                return _Errors(by_site=measure_sensitivity(self.source, calibration, goal, total))

            stored = key | {"criteria": goal.criteria}
            return cached_stage("sensitivity", stored, _Errors, produce, Path(), force=request.force).record.by_site

        first = Search(shares, sensitivity, self.candidates.forced, options.min_share, attempt)
        if (trial := first.best(request.aim)).error <= 1:
            return _Choice(calibration, cached, first, trial)

        # A layer that ruins one class or one corner may do little harm on average.
        cases = [request.trials.cases[number] for number in trial.verdict.telling[:_TELLING_BATCHES]]
        blame = measure_blame(self.source, calibration, replace(goal, batches=Batches(cases, request.trials.samples)))
        errors = {name: max(error, blame[name]) for name, error in first.errors.items()}
        second = Search(shares, lambda: errors, self.candidates.forced, options.min_share, attempt)
        return _Choice(calibration, cached, second, second.best(request.aim))

    def _attempt(self, calibration: Calibration, chosen: frozenset[str]) -> Verdict:
        assert self.goal.expected
        session = Session(_written(self.half, calibration, chosen, self.options), threads=self.goal.threads)
        found = [
            compare_outputs(self.goal.expected(feeds), session.run(feeds), self.request.criteria)
            for feeds in track(self.request.trials, "trying a selection of layers")
        ]
        return judge_together(self.request.trials, found, self.request.criteria)


def _written(half: Model, calibration: Calibration, chosen: Collection[str], options: PrecisionOptions) -> Model:
    result = write_sites(half, calibration, chosen)
    if options.channel_scales == "outputs":
        move_channel_scales(result)
    return result


def _prepared(model: Model) -> Model:
    source = model.copy()
    inline_functions(source)
    infer_shapes(source)
    raise_opset(source, OPSET)
    infer_shapes(source)
    return source


def _require_enough_layers(
    candidates: QuantisableLayers, work: Mapping[str, LayerWork], options: PrecisionOptions
) -> None:
    share = round(sum(candidates.shares.values()), 12)
    if share and share >= options.min_share:
        return
    what = f"only {share:.0%} of the multiplications by weights" if share else "no layer"
    largest = max(candidates.reasons, key=lambda name: work[name].multiplications if name in work else 0, default=None)
    why = f'"{largest}" cannot, as {candidates.reasons[largest]}' if largest else "the graph multiplies by no weights"
    cure = "Lower precision.min_share, or use fp16." if share else "Use fp16."
    raise InputError(f"{what} can be {options.type.upper()}: {why}. {cure}", key=("precision",))


def _explain(missed: ScoredChoice, attainable: ScoredChoice, options: PrecisionOptions) -> str:
    name, failed, corner = options.type.upper(), missed.verdict.comparison, missed.verdict.corner
    text = f'with {missed.share:.0%} of the multiplications in {name}, "{failed.output}" misses its limit'
    text += f"{f' at {corner}' if corner else ''}: {failed.problem}.\n"
    if attainable.error <= 1 and attainable.share:
        floor = int(attainable.share * 100) / 100
        text += f"It is met with {attainable.share:.0%}: set precision.min_share to {floor} to accept that. "
    else:
        text += "No smaller selection of layers that was tried meets it. "
    return text + "Loosen the limit with precision.limit or under check, or use fp16."


def _float_layers(
    model: Model, candidates: QuantisableLayers, choice: _Choice, work: Mapping[str, LayerWork]
) -> list[FloatLayer]:
    reasons, errors = dict(candidates.reasons), {}
    for site in candidates.sites:
        if site.name in choice.trial.chosen:
            continue
        if any(one.site is site for one in choice.calibration.fitted):
            reason = "it is among those that change the answers most"
            errors.update({layer.name: choice.search.errors[site.name] for layer in site.layers})
        else:
            reason = "its input was empty on every sample"
        reasons.update((layer.name, reason) for layer in site.layers)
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


def _sample_warnings(details: QuantizationRecord) -> list[str]:
    if details.calibration_samples < _FEW_SAMPLES:
        return [
            f"only {details.calibration_samples} samples calibrated the quantisation, and the same ones checked it. "
            "Other inputs may be clipped. Give 64 or more, as varied as those that the engine will see."
        ]
    if not details.held_out_samples:
        return ["all the samples were needed to calibrate the quantisation, so the same ones checked it. Give more."]
    return []
