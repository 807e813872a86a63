"""The contract gate: whether a service written for the baseline can use the candidate unchanged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.errors import quoted
from trt_pipeline.nightly.findings import Finding
from trt_pipeline.nightly.meaning import edited_otherwise, meaning_changes
from trt_pipeline.shapes import Profile, ShapeRange, TensorSpec, format_shape


@dataclass(frozen=True)
class _Contract:
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    profiles: Sequence[Profile]


def contract_gate(baseline: Bundle, candidate: Bundle) -> list[Finding]:
    # An engine may know sizes that its graph leaves open, so like is compared with like.
    read = _from_engine if baseline.manifest.engine and candidate.manifest.engine else _from_graph
    before = read(baseline)
    if before is None:
        return [Finding(gate="contract", verdict="not_run", detail="the baseline has no checked graph")]
    after = read(candidate)
    if after is None:
        return [Finding(gate="contract", verdict="inconclusive", detail="the candidate has no checked graph")]
    changes = [
        *_tensor_changes("input", before.inputs, after.inputs),
        *_tensor_changes("output", before.outputs, after.outputs),
        *_profile_changes(before.profiles, after.profiles),
        *meaning_changes(baseline, candidate),
    ]
    if not changes and edited_otherwise(baseline.manifest, candidate.manifest):
        from trt_pipeline.nightly.answers_gate import changed_by_surgery  # it alone needs ONNX Runtime

        changes = list(changed_by_surgery(baseline, candidate))
    if changes:
        return [Finding(gate="contract", subject=subject, verdict="fail", detail=detail) for subject, detail in changes]
    return [Finding(gate="contract", verdict="pass", detail="same inputs and outputs, and every shape still fits")]


def _from_engine(bundle: Bundle) -> _Contract | None:
    return _Contract(bundle.engine.inputs, bundle.engine.outputs, bundle.engine.profiles)


def _from_graph(bundle: Bundle) -> _Contract | None:
    from trt_pipeline.graph.io import load_model
    from trt_pipeline.graph.lookups import specs
    from trt_pipeline.recipe.profiles import BatchRange, resolve_profiles

    if bundle.manifest.check is None:
        return None
    graph, recipe = load_model(bundle.file("graphs/precision.onnx")).graph, bundle.manifest.recipe
    batch = BatchRange.model_validate(recipe["batch"]) if recipe.get("batch") else None
    written = TypeAdapter(list[dict[str, ShapeRange]]).validate_python(recipe.get("profiles", []))
    inputs = specs(graph.inputs)
    return _Contract(inputs, specs(graph.outputs), resolve_profiles(bundle.signature.inputs, batch, written))


def _tensor_changes(role: str, before: Sequence[TensorSpec], after: Sequence[TensorSpec]) -> Iterator[tuple[str, str]]:
    old, new = ({spec.name: f"{spec.dtype} {format_shape(spec.shape)}" for spec in side} for side in (before, after))
    for name in old | new:
        if name not in new:
            yield f"{role} {name}", f"gone; it was {old[name]}"
        elif name not in old:
            yield f"{role} {name}", f"new, as {new[name]}"
        elif old[name] != new[name]:
            yield f"{role} {name}", f"{old[name]} became {new[name]}"
    if old.keys() == new.keys() and list(old) != list(new):
        yield f"order of {role}s", f"{quoted(old)} became {quoted(new)}"


def _profile_changes(before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[tuple[str, str]]:
    """Services choose a profile by its number. It may widen, but not narrow."""
    for number in range(len(after), len(before)):
        yield f"profile {number}", "gone"
    for number, (old, new) in enumerate(zip(before, after, strict=False)):
        for name, bounds in old.items():
            if name in new and not (new[name].admits(bounds.min) and new[name].admits(bounds.max)):
                was, now = (f"{format_shape(side.min)} to {format_shape(side.max)}" for side in (bounds, new[name]))
                yield f"profile {number} of {name}", f"it took {was}, and now takes {now}"
