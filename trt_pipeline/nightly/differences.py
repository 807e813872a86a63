"""What differs between two bundles, to explain a regression."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.findings import Difference
from trt_pipeline.records.engine import Kernel

Facts = Mapping[str, str]


def list_differences(baseline: Manifest, candidate: Manifest) -> list[Difference]:
    found = []
    for kind, read in _READERS.items():
        before, after = read(baseline), read(candidate)
        if before is None or after is None:  # a stage that did not run is for the gates to report
            continue
        found += [
            Difference.model_validate(
                {"kind": kind, "name": name, "baseline": before.get(name), "candidate": after.get(name)}
            )
            for name in {**before, **after}
            if before.get(name) != after.get(name)
        ]
    return found + list(_changed_answers(baseline, candidate))


def source_changed(baseline: Manifest, candidate: Manifest) -> bool:
    """By the exported graph and its weights, so that a renamed file is no change and another exporter is one."""
    return candidate.export is not None and _model(baseline) != _model(candidate)


def _tools(manifest: Manifest) -> Facts:
    exporter = manifest.export.versions if manifest.export else {}
    return manifest.tools | {f"{name} (exporter)": version for name, version in exporter.items()}


def _recipe(manifest: Manifest) -> Facts:
    return dict(flatten(manifest.recipe))


def flatten(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """A recipe's values under the keys that `--set` takes."""
    if key == "surgery" and isinstance(value, list):
        names = [next(iter(step)) for step in value]
        yield key, ", ".join(names) or "no passes"
        for position, (name, step) in enumerate(zip(names, value, strict=True)):
            yield from flatten(step[name], f"{key}.{name if names.count(name) == 1 else position}")
    elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten(item, f"{key}.{part}" if key else str(part))
    elif value is not None:
        yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _model(manifest: Manifest) -> Facts:
    return {name: digest for name, digest in manifest.files.items() if name.startswith("graphs/export.")}


def _passes(manifest: Manifest) -> Facts | None:
    if manifest.stages["surgery"].status != "passed":
        return None
    facts = {}
    for record in manifest.passes:
        name = record.name
        while name in facts:
            name += " again"
        choice = record.details.get("method") or record.details.get("target")
        counts = f"{len(record.rewrote)} rewritten, {len(record.declined)} declined"
        facts[name] = f"{counts}, {choice}" if choice else counts
    return facts


def _engine(manifest: Manifest) -> Facts | None:
    if (engine := manifest.engine) is None:
        return None
    facts = {"backend": engine.backend, "TensorRT": engine.tensorrt_version, "built for": ", ".join(engine.gpus)}
    return facts | {library.path: library.sha256 for library in engine.plugins} | {"plan": engine.sha256}


def _kernels(manifest: Manifest) -> Facts | None:
    if manifest.engine is None:
        return None
    return {name: str(count) for name, count in Counter(map(_identify, manifest.engine.kernels)).items()}


def _identify(kernel: Kernel) -> str:
    """TensorRT numbers its kernels, so one more would rename all that follow. What each computes is steadier."""
    return f"{kernel.kind} of {', '.join(sorted(kernel.nodes))}" if kernel.nodes else re.sub(r"\d+", "#", kernel.name)


def _gpu(manifest: Manifest) -> Facts | None:
    if (bench := manifest.bench) is None:
        return None
    facts = {"name": bench.gpu.name, "CUDA": bench.gpu.cuda_driver}
    facts["CUDA graphs"] = ", ".join(case.name for case in bench.cases if case.cuda_graph) or "none"
    if state := bench.telemetry:
        facts |= {"driver": state.driver or "unknown", "throttling": ", ".join(state.throttling) or "none"}
    return facts


def _changed_answers(baseline: Manifest, candidate: Manifest) -> Iterator[Difference]:
    """Whether the references differ at all. The answers gate judges by how much."""

    def answers(manifest: Manifest) -> dict[tuple[object, ...], str]:
        return {
            (output, *(manifest.files.get(path) for path in case.inputs.values())): manifest.files.get(file, "")
            for case in manifest.golden
            for output, file in case.outputs.items()
        }

    before, after = answers(baseline), answers(candidate)
    changed = {key[0]: key for key in before if key in after and before[key] != after[key]}
    for output, key in changed.items():
        name = f"the reference's {output} for the same samples"
        yield Difference(kind="model", name=name, baseline=before[key], candidate=after[key])


_READERS: dict[str, Callable[[Manifest], Facts | None]] = {
    "tool": _tools,
    "recipe": _recipe,
    "input": lambda manifest: manifest.inputs,
    "model": _model,
    "pass": _passes,
    "engine": _engine,
    "gpu": _gpu,
    "kernel": _kernels,
}
