"""Inputs that have no samples beside others that do, such as the size of a photo beside the photo."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.precision.structure import Pin, Roles


def unsampled_pins(roles: Roles, unsampled: Collection[str]) -> Iterator[Pin]:
    """Noise says nothing of their ranges, so what they reach stays FP32. If that is a layer, they need samples."""
    for name, node in _reached(roles, unsampled):
        if roles.is_learned(node):
            raise InputError(
                f'"{name}" has no samples, and noise says nothing of its range in the layer "{node.name}". '
                "Give it values under samples.npz, where one can go with all the other samples. "
                "Or set samples.noise to true, for a bundle that is fit only for timing.",
                key=("samples",),
            )
        yield node, f'it depends on "{name}", which has no samples'


def needing_samples(roles: Roles, unsampled: Collection[str]) -> list[str]:
    """The inputs for which `unsampled_pins` would stop."""
    return list(dict.fromkeys(name for name, node in _reached(roles, unsampled) if roles.is_learned(node)))


def _reached(roles: Roles, unsampled: Collection[str]) -> Iterator[tuple[str, gs.Node]]:
    flow = roles.flow
    for tensor in flow.model.graph.inputs:
        if tensor.name in unsampled and not _is_mask(tensor):
            names = flow.downstream([tensor])
            yield from ((tensor.name, node) for node in flow.nodes if any(t.name in names for t in node.outputs))


def _is_mask(tensor: gs.Variable) -> bool:
    """A seeded mask holds zeros and ones, as a real one does."""
    return bool(np.dtype(tensor.dtype) == np.bool_ or "mask" in tensor.name.lower())
