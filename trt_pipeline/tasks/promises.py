"""What the passes declared about a graph's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from trt_pipeline.errors import InputError
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.surgery import Outcome, PixelInput


@dataclass
class Promises:
    """What the passes said about the graph's inputs and outputs, under their final names."""

    detections: DetectionOutputs | None = None
    exact_outputs: list[str] = field(default_factory=list)
    pixel_inputs: dict[str, PixelInput] = field(default_factory=dict)

    @property
    def grouped_outputs(self) -> tuple[str, ...]:
        """The outputs that are compared together, in any order of their rows."""
        return (*self.detections.names, *self.detections.extras.values()) if self.detections else ()

    def require_compatible(self, outcome: Outcome) -> None:
        """Raises if a later pass with this outcome would break a promise."""
        if outcome.detections and any(pixels.frames for pixels in self.pixel_inputs.values()):
            raise InputError(
                "it comes after resize_input, which could then not put its boxes into the frame's pixels. "
                "List resize_input last."
            )


def collect_promises(records: Sequence[Outcome], outputs: Sequence[str]) -> Promises:
    promises = Promises()
    for record in records:
        renamed = record.renamed
        if found := promises.detections:
            roles = zip(("counts", "boxes", "scores", "classes"), found.names, strict=True)
            extras = {kind: renamed.get(name, name) for kind, name in found.extras.items()}
            found = found.model_copy(
                update={role: renamed.get(name, name) for role, name in roles} | {"extras": extras}
            )
        promises = Promises(
            record.detections or found,
            [renamed.get(name, name) for name in promises.exact_outputs] + record.exact_outputs,
            {renamed.get(name, name): pixels for name, pixels in promises.pixel_inputs.items()} | record.pixel_inputs,
        )
    if promises.detections and not set(promises.detections.names) <= set(outputs):
        promises.detections = None
    if found := promises.detections:
        extras = {kind: name for kind, name in found.extras.items() if name in outputs}
        promises.detections = found.model_copy(update={"extras": extras})
    promises.exact_outputs = [name for name in outputs if name in promises.exact_outputs]
    return promises
