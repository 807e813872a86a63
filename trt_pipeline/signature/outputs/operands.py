"""The output that `argmax` or `pool` works on, where the recipe does not say which, or how it is laid out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import Shape
from trt_pipeline.signature.probe import Probe

_USUAL_TENSORS = ("last_hidden_state", "token_embeddings")


@dataclass(frozen=True)
class PixelScores:
    tensor: str
    class_axis: int
    classes: int
    #: The input that they cover, and whether they have fewer cells than it has pixels.
    image: str
    is_coarse: bool


def pixel_scores(model: Model, signature: Signature, named: str | None, class_axis: int | None) -> PixelScores:
    """Exporters seldom declare the shape after a Resize, so the model is run."""
    declared = specs(model.graph.outputs)
    maps = [spec.name for spec in declared if len(spec.shape) == 4 and "float" in spec.dtype]
    if len(names := [name for name in maps if named in (None, name)]) != 1:
        raise InputError(
            f"needs one output with scores for each pixel, and the graph has {', '.join(map(str, declared))}. "
            "Name it with tensor."
        )
    images, probe = image_settings(signature), Probe(model, signature)
    sizes = probe.find_sizes()
    if not images or sizes is None or (outputs := probe.run(feeds := probe.feeds(sizes))) is None:
        raise InputError(f"needs a model that takes an image and runs. {probe.problem}".rstrip())
    image, shape = next(iter(images)), outputs[names[0]].shape
    sides = images[image].size(feeds[image].shape)
    axis = class_axis % 4 if class_axis else _class_axis(names[0], shape, sides)
    return PixelScores(names[0], axis, shape[axis], image, bool(np.delete(shape, [0, axis]).prod() < np.prod(sides)))


def _class_axis(name: str, shape: Shape, sides: tuple[int, int]) -> int:
    """The other two have the image's aspect, as nearly as whole cells allow."""
    grids = {1: shape[2:], 3: shape[1:3]}
    axes = [axis for axis, (rows, columns) in grids.items() if abs(rows * sides[1] / sides[0] - columns) <= 1]
    if len(axes) != 1:
        raise InputError(f'cannot tell which axis of "{name}" {list(shape)} has the classes. Set class_axis to 1 or 3.')
    return axes[0]


def token_vectors(model: Model, named: str | None) -> gs.Tensor:
    names = [named] if named else [t.name for t in model.graph.outputs if len(t.shape or ()) == 3]
    names = [name for name in names if name in _USUAL_TENSORS][:1] or names
    if len(names) != 1:
        outputs = ", ".join(map(str, specs(model.graph.outputs)))
        raise InputError(f"cannot tell which of {outputs} has a vector for each token. Name one with tensor.")
    tensor = model.tensor(names[0])
    if len(tensor.shape or ()) != 3 or "float" not in specs([tensor])[0].dtype:
        raise InputError(f"needs floats of shape [B,L,D], but got {specs([tensor])[0]}.", key=("tensor",))
    return tensor
