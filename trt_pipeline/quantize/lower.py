"""The precision stage for INT8 and FP8: an FP32 graph becomes FP16 with Q/DQ nodes, or the stage fails."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from trt_pipeline.errors import CheckFailed, InputError
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.opset import raise_opset
from trt_pipeline.inputs.cases import Batches
from trt_pipeline.oracle.session import Session
from trt_pipeline.precision.coverage import measure_coverage
from trt_pipeline.precision.judge import Goal
from trt_pipeline.precision.lower import lower_precision
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.precision.verdicts import Verdict, judge_together
from trt_pipeline.progress import track
from trt_pipeline.quantize.costs import Costs
from trt_pipeline.quantize.fit import Calibration, fit_sites_once
from trt_pipeline.quantize.grid import GRIDS
from trt_pipeline.quantize.search import ScoredChoice, Search
from trt_pipeline.quantize.selection import Candidates, find_candidates
from trt_pipeline.quantize.sensitivity import measure_blame
from trt_pipeline.quantize.work import Work, measure_work, share_by_type
from trt_pipeline.quantize.write import OPSET, write_sites
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.precision import FloatLayer, PrecisionRecord, QuantizationRecord
from trt_pipeline.tasks.outputs import compare_outputs

_FEW_SAMPLES = 32
#: When a selection fails, the layers are ranked again on this many of the batches that show it best.
_TELLING_BATCHES = 8


@dataclass(frozen=True)
class Request:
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


def quantise(model: Model, options: PrecisionOptions, goal: Goal, request: Request) -> tuple[Model, PrecisionRecord]:
    """`goal` is for the FP16 graph into which the Q/DQ nodes are written, and must have `expected`."""
    source = _prepared(model)
    half, record = lower_precision(source, options.model_copy(update={"type": "fp16"}), goal)
    candidates = find_candidates(source, options, record.rescaled)
    feeds = request.batches[0]
    work = measure_work(source, feeds, goal.threads)
    # A front end is no part of the network whose share `min_share` is about.
    network = {name: one for name, one in work.items() if name not in candidates.front_end}
    costs = Costs(source, candidates.sites, network, request.batches.cases[0].slots)
    _require_enough_layers(candidates, costs, work, options)

    quantiser = _Quantiser(source, half, candidates, costs, work, options, goal, request)
    calibration, trial = quantiser.choose()
    result = quantiser.write(calibration, trial.chosen)
    infer_shapes(result)
    details = QuantizationRecord(
        multiplications=share_by_type(result, work),
        float_layers=_float_layers(source, candidates, calibration, trial, work),
        calibration_samples=len(request.batches.samples),
        held_out_samples=request.held_out,
        calibration_cached=calibration.cached,
        error=trial.error,
    )
    coverage = measure_coverage(result, options.type).model_dump(include={"type", "weight_coverage", "casts"})
    warnings = record.warnings + _sample_warnings(details)
    return result, record.model_copy(update=coverage | {"quantization": details, "warnings": warnings})


@dataclass(frozen=True)
class _Quantiser:
    source: Model
    #: The same graph in FP16.
    half: Model
    candidates: Candidates
    costs: Costs
    work: Mapping[str, Work]
    options: PrecisionOptions
    goal: Goal
    request: Request

    def choose(self) -> tuple[Calibration, ScoredChoice]:
        """The first way to quantise that meets the limits."""
        misses = []
        for fitted in self._calibrations():
            if (trial := self._search(fitted).best(self.request.aim)).error <= 1:
                return fitted, trial
            blamed = self._with_blame(fitted, trial.verdict)
            search = self._search(blamed)
            if (trial := search.best(self.request.aim)).error <= 1:
                return blamed, trial
            misses.append((trial, search))
        trial, search = misses[0]
        raise CheckFailed(_explain(trial, search.attainable(), self.options), key=("precision",))

    def write(self, calibration: Calibration, chosen: Collection[str]) -> Model:
        fitted = [one for one in calibration.fitted if one.site.name in chosen]
        scale_outputs = self.options.channel_scales == "outputs"
        return write_sites(self.half, fitted, GRIDS[self.options.type], scale_outputs=scale_outputs)

    def _calibrations(self) -> Iterator[Calibration]:
        """The recipe's, and then plainer ones.

        Clipping and equalising lower the mean error by giving up a few values, which may be all that marks a class.
        """
        options, request = self.options, self.request
        goal = replace(self.goal, batches=request.batches, criteria=request.defaults)
        total = sum(one.multiplications for one in self.work.values())
        unclipped = "max" if options.type == "int8" else options.method
        choices = [(options.method, options.equalize), (unclipped, options.equalize), (unclipped, False)]
        for method, equalize in dict.fromkeys(choices):
            settings = options.model_copy(update={"method": method, "equalize": equalize})
            yield fit_sites_once(
                self.source, self.candidates.sites, settings, goal, total, request.key, force=request.force
            )

    def _with_blame(self, calibration: Calibration, verdict: Verdict) -> Calibration:
        """A layer that ruins one class or one corner may do little harm on average."""
        trials = self.request.trials
        telling = Batches([trials.cases[number] for number in verdict.telling[:_TELLING_BATCHES]], trials.samples)
        goal = replace(self.goal, batches=telling, criteria=self.request.defaults)
        blame = measure_blame(self.source, calibration.fitted, GRIDS[self.options.type], goal)
        errors = {name: max(error, more) for (name, error), more in zip(calibration.errors.items(), blame, strict=True)}
        return replace(calibration, errors=errors)

    def _search(self, calibration: Calibration) -> Search:
        def attempt(chosen: Collection[str]) -> Verdict:
            assert self.goal.expected
            session, criteria = (
                Session(self.write(calibration, chosen), threads=self.goal.threads),
                self.request.criteria,
            )
            found = [
                compare_outputs(self.goal.expected(feeds), session.run(feeds), criteria)
                for feeds in track(self.request.trials, "trying a selection of layers")
            ]
            return judge_together(self.request.trials, found, criteria)

        return Search(calibration.errors, self.costs, self.candidates.forced, self.options.min_share, attempt)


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
    model: Model, candidates: Candidates, calibration: Calibration, trial: ScoredChoice, work: Mapping[str, Work]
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


def _sample_warnings(details: QuantizationRecord) -> list[str]:
    if details.calibration_samples < _FEW_SAMPLES:
        return [
            f"only {details.calibration_samples} samples calibrated the quantisation, and the same ones checked it. "
            "Other inputs may be clipped. Give 64 or more, as varied as those that the engine will see."
        ]
    if not details.held_out_samples:
        return ["all the samples were needed to calibrate the quantisation, so the same ones checked it. Give more."]
    return []
