"""The changes that a model and a host suggest. Each keeps the recipe's inputs, outputs, ranges and answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from trt_pipeline import host
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import FINAL_GRAPH, bundle_profiles
from trt_pipeline.graph.io import load_model
from trt_pipeline.precision.options import PrecisionOptions
from trt_pipeline.recipe.model import Recipe
from trt_pipeline.records.engine import BackendName
from trt_pipeline.records.tuning import Goal
from trt_pipeline.shapes import POINTS, with_batch_size
from trt_pipeline.tuning.variants import Change
from trt_pipeline.tuning.workloads import batch_sizes, workload_at

_BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "int8": 8, "fp8": 8}
#: The first architecture that has each type.
_SINCE = {"fp16": 0, "int8": 0, "fp8": 89}
#: Rounds of NMS that stand in for its Loop. `check` fails where a sample needs more.
_UNROLLED_ROUNDS = 8
#: The passes that fuse, and operators that show that a graph has something for them.
_FUSIONS = {"fuse_attention": {"Attention", "Softmax"}, "fuse_layer_norm": {"LayerNormalization"}}


def graph_changes(recipe: Recipe, base: Bundle, goal: Goal, backend: BackendName) -> list[Change]:
    """Those that are likeliest to matter come first, in case the time runs out."""
    return [
        *_precisions(recipe, base),
        *_nms_methods(base, backend),
        *_fixed_batch(base, goal),
        *_optimize_rules(recipe, base),
        *_fusions(recipe, base),
    ]


def build_changes(built_with: dict[str, Any]) -> list[Change]:
    """`built_with` is the recipe's `build` section."""
    level = 3 if built_with.get("optimization_level") is None else built_with["optimization_level"]
    return [
        Change(f"level-{other}", "level", {"build.optimization_level": other}) for other in (3, 4, 5) if other != level
    ]


def _precisions(recipe: Recipe, base: Bundle) -> Iterator[Change]:
    """Fewer bits, or as few as eight, need labels to judge them."""
    own, record, gpu = recipe.precision, base.manifest.precision, host.find_gpu()
    if record and record.quantization and record.quantization.foreign:
        return
    for name, since in _SINCE.items():
        is_safe = _BITS[name] >= max(_BITS[own.type], 16)
        if name != own.type and (is_safe or recipe.evaluate) and not (gpu and int(gpu.architecture[3:]) < since):
            written = own.model_dump(mode="json", exclude_defaults=True, exclude={"type"})
            kept = {key: value for key, value in written.items() if PrecisionOptions.acts(key, name)}
            yield Change(name, "precision", {"precision": {"type": name, **kept} if kept else name})


def _nms_methods(base: Bundle, backend: BackendName) -> Iterator[Change]:
    records = [record for record in base.manifest.passes if record.name == "nms"]
    if len(records) != 1 or (detections := base.signature.detections) is None or detections.layout == "flat":
        return
    own = records[0].details["method"], records[0].details.get("unroll")
    ways = {"portable": ("portable", None), "unroll": ("portable", _UNROLLED_ROUNDS), "plugin": ("plugin", None)}
    if backend == "tensorrt":
        ways |= {"onnx": ("onnx", None), "efficient": ("efficient", None)}
    for name, (method, unroll) in ways.items():
        if (method, unroll) != own:
            yield Change(f"nms-{name}", "nms", {"surgery.nms.method": method, "surgery.nms.unroll": unroll})


def _fixed_batch(base: Bundle, goal: Goal) -> Iterator[Change]:
    """One more profile, after the recipe's so that they keep their numbers. Other axes keep their ranges."""
    profiles, axes = bundle_profiles(base), base.batch_axes
    workload = workload_at(profiles, axes, batch_sizes(profiles, axes, goal)[0])
    written = [{name: bounds.model_dump(mode="json") for name, bounds in each.items()} for each in profiles]
    fixed: dict[str, dict[str, Sequence[int]]] = {name: {} for name in workload.shapes}
    for point in POINTS:
        shapes = {name: bounds.at(point) for name, bounds in profiles[workload.profile].items()}
        for name, shape in with_batch_size(shapes, axes, workload.batch).items():
            fixed[name][point] = list(shape)
    if fixed not in written:
        yield Change(f"batch-{workload.batch}", "profiles", {"profiles": [*written, fixed]})


def _optimize_rules(recipe: Recipe, base: Bundle) -> Iterator[Change]:
    """Each rule is kept for its counts, and only a GPU can say whether it saves time."""
    steps = [step for step in recipe.surgery if step.name == "optimize"]
    if not steps:
        yield Change("optimize", "optimize", passes=[{"optimize": {}}])
    elif len(steps) == 1:
        used = [rule for record in base.manifest.passes if record.name == "optimize" for rule in record.details]
        choices = {f"skip-{rule}": [rule] for rule in used} | ({"skip-optimize": used} if len(used) > 1 else {})
        for name, rules in choices.items():
            yield Change(name, "optimize", {"surgery.optimize.skip": [*dict(steps[0].options)["skip"], *rules]})


def _fusions(recipe: Recipe, base: Bundle) -> Iterator[Change]:
    ops = {node.op for node in load_model(base.file(FINAL_GRAPH)).graph.nodes}
    if base.manifest.engine and not base.manifest.engine.fused_attentions and "MatMul" not in ops:
        ops.discard("Softmax")  # a classifier's, or a detector's
    for name, signs in _FUSIONS.items():
        targets = [dict(step.options)["target"] for step in recipe.surgery if step.name == name]
        for target in (target for target in ("native", "plugin") if target not in targets):
            label = f"{name.removeprefix('fuse_')}-{target}"
            if len(targets) == 1:
                yield Change(label, name, {f"surgery.{name}.target": target})
            elif not targets and ops & signs:
                yield Change(label, name, passes=[{name: {"target": target}}])
