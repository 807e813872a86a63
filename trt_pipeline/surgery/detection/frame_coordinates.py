"""Moving detections from the model's input into the frame, for `resize_input`: as nodes, and in numpy."""

from __future__ import annotations

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.placement import Placement
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.objections import cannot_be_pixels
from trt_pipeline.tasks.detection.candidates import Candidates

#: In the model's pixels. Clipping leaves boxes so thin that their IoU says nothing, so they are compared at this size.
_SLIVER = 16


class FrameCoordinates(Record):
    layout: DetectionOutputs
    placement: Placement
    normalised: bool
    """The model's coordinates run from 0 to 1 across its input."""

    @property
    def outputs(self) -> list[str]:
        return [self.layout.boxes, *filter(None, [self.layout.extras.get("keypoints")])]

    @property
    def clips(self) -> bool:
        """Clipping the corners of a box that is then turned would move it."""
        return "angles" not in self.layout.extras

    @property
    def moved_layout(self) -> DetectionOutputs:
        region = self.placement.to_original(np.array([0, 0, *self.placement.canvas]))
        changes = {
            "mask_region": tuple(region.tolist()) if "masks" in self.layout.extras else None,
            "min_side": _SLIVER / float(self.placement.zoom.min()) if self.clips else 0.0,
        }
        return self.layout.model_copy(update=changes)

    def add_nodes(self, g: Builder) -> None:
        graph, step = g.model.graph, -1 if self.layout.y_first else 1
        gain = (np.array(self.placement.canvas) if self.normalised else 1) / self.placement.zoom
        shift = -np.array(self.placement.offset) / self.placement.zoom
        for name in self.outputs:
            tensor = g.model.tensor(name)
            x = g.wrap(tensor).astype(np.float32)
            if name == self.layout.boxes:
                x = x * np.tile(gain[::step], 2) + np.tile(shift[::step], 2)
                x = g.minimum(g.maximum(x, 0), np.tile(self.placement.original[::step], 2)) if self.clips else x
            else:
                width = tensor.shape[-1]
                x = x * np.append(gain, 1)[:width] + np.append(shift, 0)[:width]
            if self.layout.layout == "padded":
                x = g.where(self._used(g, tensor.shape), x, 0)
            moved = g.output(x.astype(tensor.dtype), name, tensor.shape)
            graph.outputs = [moved if output is tensor else output for output in graph.outputs]

    def _used(self, g: Builder, shape: list[int]) -> Value:
        """Which rows hold a detection. The others stay zero."""
        trailing = [1] * (len(shape) - 2)
        counts = g.reshape(g.wrap(g.model.tensor(self.layout.counts)), [-1, 1, *trailing])
        return counts > np.arange(self.layout.max_detections).reshape(-1, *trailing)

    def move(self, values: Tensors) -> dict[str, Array]:
        """`values`, with whichever of them are coordinates in the frame's pixels."""
        layout, moved = self.layout, dict(values)
        for name in set(self.outputs) & set(values):
            if name == layout.boxes:
                self._require_pixels(values[name])
                moved[name] = self._boxes(values[name])
            else:
                moved[name] = values[name].copy()
                moved[name][..., :2] = self._points(values[name][..., :2], clip=False)
            if layout.layout == "padded":
                moved[name][np.arange(values[name].shape[1]) >= values[layout.counts].reshape(-1, 1)] = 0
        candidates = Candidates.among(values)
        return candidates.moved(self._boxes).beside(moved) if candidates else moved

    def _boxes(self, boxes: Array) -> Array:
        order = [1, 0, 3, 2] if self.layout.y_first else [0, 1, 2, 3]
        return self._points(boxes[..., order], clip=self.clips)[..., order].astype(boxes.dtype)

    def _points(self, points: Array, *, clip: bool) -> Array:
        unit = np.tile(self.placement.canvas, points.shape[-1] // 2) if self.normalised else 1
        return self.placement.to_original(points.astype(np.float64) * unit, clip=clip)

    def _require_pixels(self, boxes: Array) -> None:
        if not self.normalised and cannot_be_pixels(boxes):
            raise InputError(
                f'resize_input: every box in "{self.layout.boxes}" lies between 0 and {boxes.max():.2g}, '
                "so they are not in pixels. Give the pass boxes: normalised.",
                key=("surgery",),
            )
