"""Where a tensor of pictures has its channels."""

from __future__ import annotations

import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs, static_size
from trt_pipeline.inputs.image.settings import Layout

_KEEP_AXES = {"Add", "BatchNormalization", "Cast", "Clip", "Div", "Identity", "Mul", "Pad", "Resize", "Sub"}


def image_layout(tensor: gs.Tensor) -> tuple[Layout, int] | None:
    """The layout and the number of channels, if the input could hold grey or colour images."""
    spec = specs([tensor])[0]
    if len(spec.shape) < 3 or not (spec.dtype == "uint8" or "float" in spec.dtype):
        return None
    first, _, last = spec.shape[-3:]
    if len(spec.shape) == 4 and (convolved := _convolved(tensor, [0, 1, 2, 3])):
        axis, channels = convolved
        if axis in (1, 3) and channels in (1, 3) and spec.shape[axis] in (channels, -1):
            return "nchw" if axis == 1 else "nhwc", channels
    if first in (1, 3) and (len(spec.shape) > 3 or last not in (1, 3)):
        return "nchw", first
    return ("nhwc", last) if last in (1, 3) else None


def _convolved(tensor: gs.Tensor, axes: list[int]) -> tuple[int, int] | None:
    """The input's axis that the first convolution takes for channels, and how many it takes."""
    for node in tensor.outputs:
        found = None
        if node.op == "Conv" and node.inputs[0] is tensor and (per_group := static_size(node.inputs[1], 1)):
            found = axes[1], per_group * node.attrs.get("group", 1)
        elif node.op == "Transpose" and len(order := node.attrs.get("perm", [3, 2, 1, 0])) == len(axes):
            found = _convolved(node.outputs[0], [axes[source] for source in order])
        elif node.op in _KEEP_AXES:
            found = _convolved(node.outputs[0], axes)
        if found:
            return found
    return None


def channel_axis(tensor: gs.Tensor, stated: int | None, channels: int | None, *, must_be_sure: bool) -> int:
    """For any tensor that the recipe says is pictures or clips, with this many `channels` if it says."""
    rank, described = len(tensor.shape), specs([tensor])[0]
    if stated is None:
        # Video is [B,C,T,H,W], [B,T,C,H,W] or [B,T,H,W,C].
        places = list(dict.fromkeys([1, rank - 3, rank - 1] if rank > 3 else range(rank)))
    elif -rank <= stated < rank:
        places = [stated % rank]
    else:
        raise InputError(f"{described} has no axis {stated}.", key=("channel_axis",))
    for sizes in [(channels,)] if channels else [(3,), (1, 2, 4)]:
        fitting = [axis for axis in places if static_size(tensor, axis) in sizes]
        if len(fitting) > 1 and rank == 5 and must_be_sure:
            raise InputError(
                f"the channels of {described} could be on axis {fitting[0]} or {fitting[1]}. Set channel_axis."
            )
        if fitting:
            return fitting[0]
    if not channels or static_size(tensor, places[0]) is None:
        return places[0]
    raise InputError(
        f"the options are for {channels} channels, which {described} does not have. "
        "Correct mean, std or channel_order, or set channel_axis."
    )
