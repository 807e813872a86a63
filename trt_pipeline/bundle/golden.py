"""Golden files: sample inputs and the oracle's outputs, as plain `.npy` files that C++ can read too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.oracle.files import read_npz, storable
from trt_pipeline.records.check import Drift, GoldenCase
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.outputs import context_names
from trt_pipeline.tasks.rollouts import Rollout


def write_case(
    folder: Path,
    name: str,
    profile: int,
    feeds: Tensors,
    expected: Tensors,
    actual: Tensors,
    samples: Sequence[str],
    criteria: Criteria,
) -> GoldenCase:
    (folder / "golden" / name).mkdir(parents=True)

    def write(stem: str, values: Array) -> str:
        relative = f"golden/{name}/{stem}.npy"
        np.save(folder / relative, np.asarray(storable(values), order="C"), allow_pickle=False)
        return relative

    def write_all(role: str, tensors: Tensors) -> dict[str, str]:
        # Tensor names may hold slashes and colons, so the number is what keeps files apart.
        return {
            tensor: write(f"{role}{index}-{re.sub(r'[^A-Za-z0-9_]+', '_', tensor)[:60]}", values)
            for index, (tensor, values) in enumerate(tensors.items())
        }

    names = context_names(criteria)
    context = write_all("context", {tensor: values for tensor, values in expected.items() if tensor in names})
    return GoldenCase(
        name=name,
        profile=profile,
        inputs=write_all("input", feeds),
        outputs=write_all("output", {tensor: values for tensor, values in expected.items() if tensor not in names}),
        candidates=context.get(criteria.detections.candidates) if criteria.detections else None,
        context=context,
        actual=write_all("actual", actual),
        samples=list(samples),
    )


def write_rollout(folder: Path, number: int, rollout: Rollout) -> str:
    relative, sides = f"golden/stream{number}.npz", {"input": rollout.steps, "output": rollout.expected}
    arrays: dict[str, Any] = {
        f"{step} {role} {name}": storable(values)
        for role, steps in sides.items()
        for step, tensors in enumerate(steps)
        for name, values in tensors.items()
    }
    np.savez(folder / relative, **arrays)
    return relative


def read_rollout(bundle: Bundle, drift: Drift) -> Rollout:
    sides: dict[str, list[dict[str, Array]]] = {role: [{} for _ in range(drift.steps)] for role in ("input", "output")}
    for key, values in read_npz(bundle.file(drift.file or "")).items():
        step, role, name = key.split(" ", 2)
        sides[role][int(step)][name] = values
    return Rollout(drift.sample, bundle.signature, sides["input"], sides["output"])


def read_case(bundle: Bundle, case: GoldenCase) -> tuple[dict[str, Array], dict[str, Array]]:
    """The feeds, and the expected outputs as `compare_outputs` takes them. The arrays are mapped and read-only."""
    return case.read(bundle.file)
