"""A bundle's headline figures, and which variant of a model is fastest."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.results import Figures, Ranked, Ranking
from trt_pipeline.nightly.shift import TIE, measure_shift, usable
from trt_pipeline.nightly.timing_gates import find_case
from trt_pipeline.records.bench import BenchCase
from trt_pipeline.shapes import format_shape, shapes_at
from trt_pipeline.tasks.summary import main_error


def figures(manifest: Manifest) -> Figures:
    record, engine = manifest.verify or manifest.check, manifest.engine
    case = next(iter(_timed_cases(manifest)), None)
    scored = manifest.evaluation
    return Figures(
        metric=scored.metric if scored else None,
        score=(scored.engine or scored.final)[scored.metric] if scored else None,
        reference_score=scored.reference[scored.metric] if scored else None,
        error=main_error(record.trials, record.criteria) if record else None,
        plan_bytes=engine.size_bytes if engine else None,
        activation_bytes=engine.activation_bytes if engine else None,
        gpu=manifest.bench.gpu.name if manifest.bench else None,
        shapes=_shapes(case) if case else None,
        latency_ms=case.timings["compute"].p50.value if case else None,
        throughput=case.timings["compute"].throughput.value if case else None,
    )


def rank_variants(model: str, passing: Sequence[tuple[str, Manifest]]) -> list[Ranking]:
    """One ranking for each GPU that timed them, at shapes that all of them were timed at."""
    by_gpu: dict[str, dict[str, Manifest]] = {}
    for variant, manifest in passing:
        if manifest.bench:
            by_gpu.setdefault(manifest.bench.gpu.name, {})[variant] = manifest
    return [ranking for gpu, variants in by_gpu.items() if (ranking := _rank(model, gpu, variants))]


def _rank(model: str, gpu: str, variants: Mapping[str, Manifest]) -> Ranking | None:
    for like in _timed_cases(next(iter(variants.values()))):
        rounds = {
            variant: case.timings["compute"].rounds
            for variant, manifest in variants.items()
            if manifest.bench and (case := find_case(manifest.bench, like)) and "compute" in case.timings
        }
        if len(rounds) == len(variants):
            return Ranking(model=model, gpu=gpu, shapes=_shapes(like), variants=_order(rounds))
    return None


def _order(rounds: Mapping[str, list[list[float]]]) -> list[Ranked]:
    times = {variant: statistics.median(map(statistics.median, series)) for variant, series in rounds.items()}
    order = sorted(times, key=times.__getitem__)
    best = order[0]

    def tied(variant: str) -> bool:
        if not (usable(rounds[best]) and usable(rounds[variant])):
            return True
        shift = measure_shift(rounds[best], rounds[variant])
        return shift.value <= max(shift.margin(0.025), TIE)

    return [
        Ranked(variant=variant, latency_ms=times[variant], ratio=times[variant] / times[best], tied=tied(variant))
        for variant in order
    ]


def _timed_cases(manifest: Manifest) -> list[BenchCase]:
    """The optimal shapes first, then the largest batches."""
    optimal = [shapes_at(profile, "opt") for profile in manifest.engine.profiles] if manifest.engine else []
    cases = [case for case in manifest.bench.cases if "compute" in case.timings] if manifest.bench else []
    return sorted(cases, key=lambda case: (case.shapes not in optimal, case.profile, -case.batch))


def _shapes(case: BenchCase) -> str:
    return " ".join(dict.fromkeys(map(format_shape, case.shapes.values())))
