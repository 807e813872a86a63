"""What names suggest for a first recipe: the state, the inputs that only pick a branch, and a stream's frames.

A name settles nothing. These become keys of the recipe, where the user sees them, and only the keys take effect.
"""

from __future__ import annotations

import re

import numpy as np

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.walk import descendants
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.oracle.files import npz_names, read_npz
from trt_pipeline.shapes import TensorSpec

#: The words by which a state's two sides differ.
_SIDES = re.compile(r"past_key_values|present|past|prev(ious)?|next|new|updated|initial|final|(in|out)(put)?(?![a-z])")
#: What is left of `input.1` and `output.1`, or of `input_image` and `output_image`, which are no state.
_NO_STATE = re.compile(r"(x|images?|img|masks?|audio|ids|data|tensor)?\d*")
#: What may lie between an input and the If that it steers.
_STEERING = (
    "And",
    "Cast",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Identity",
    "Less",
    "LessOrEqual",
    "Not",
    "Or",
    "Squeeze",
)


def propose_state(model: Model, samples: SampleOptions) -> dict[str, str]:
    """Inputs and outputs that could be one tensor, and whose names say that they are. The samples have neither."""
    inputs, outputs, pairs = specs(model.graph.inputs), specs(model.graph.outputs), {}
    for taken in inputs:
        fitting = [given.name for given in outputs if _could_feed(given, taken) and _are_sides(taken.name, given.name)]
        if len(fitting) == 1:
            pairs[taken.name] = fitting[0]
    has_own = samples.npz and pairs.keys() & set(npz_names(samples.npz))
    return {} if has_own or len(pairs) == len(inputs) or len(set(pairs.values())) < len(pairs) else pairs


def _could_feed(given: TensorSpec, taken: TensorSpec) -> bool:
    sizes = zip(given.shape, taken.shape, strict=False)
    return (
        given.dtype == taken.dtype
        and len(given.shape) == len(taken.shape)
        and all(-1 in two or two[0] == two[1] for two in sizes)
    )


def _are_sides(taken: str, given: str) -> bool:
    """Such as `h` and `h_next`, `h0` and `hn`, or `state` and `stateN`."""
    first, second = (re.sub(r"[\W_]", "", _SIDES.sub("", name.lower())) for name in (taken, given))
    stem = first.removesuffix("0").removesuffix("i")
    return not _NO_STATE.fullmatch(first) and second in (first, f"{first}n", f"{stem}n", f"{stem}o")


def propose_frames(model: Model) -> dict[str, object]:
    """The keys of a well-known model that its file does not state.

    silero-vad runs on frames of many lengths, and hears speech only in 512 steps that follow the 64 before them.
    """
    inputs = {spec.name: spec.shape for spec in specs(model.graph.inputs)}
    is_silero = inputs.keys() - {"sr"} == {"input", "state"} and inputs["state"] == (2, -1, 128)
    return {"sample_rate": 16000, "frame": 512, "context": 64} if is_silero else {}


def propose_branches(model: Model, samples: SampleOptions, *, has_state: bool) -> dict[str, object]:
    """The value of each input that only picks a branch, where the samples decide it."""
    values: dict[str, object] = {}
    scalars = [tensor for tensor in model.graph.inputs if set(tensor.shape) <= {1}]
    steering = [tensor for tensor in scalars if _only_steers(model, tensor.name)]
    arrays = read_npz(samples.npz) if samples.npz and steering else {}
    for tensor in steering:
        if tensor.name in arrays:
            if (seen := np.unique(arrays[tensor.name])).size == 1:
                values[tensor.name] = seen.item()
        elif samples.sample_rate and tensor.name.lower() in ("sr", "sample_rate", "sampling_rate"):
            values[tensor.name] = samples.sample_rate
        elif tensor.name == "use_cache_branch" and has_state:  # that branch takes an empty cache too
            values[tensor.name] = True
    return values if len(values) < len(model.graph.inputs) else {}  # an engine needs an input


def _only_steers(model: Model, name: str) -> bool:
    readers = list(descendants([model.tensor(name)], lambda node: node.op in _STEERING))
    is_read_inside = sum(any(t.name == name for t in node.inputs) for node in all_nodes(model.graph)) > len(
        model.tensor(name).outputs
    )
    return (
        any(node.op == "If" for node in readers)
        and all(node.op in (*_STEERING, "If") for node in readers)
        and not is_read_inside
    )
