"""What a model is to nvinfer: a detector, an instance segmenter, a classifier or a segmenter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.placement import Size
from trt_pipeline.records.signature import OutputMeaning, Signature
from trt_pipeline.tasks.outputs import tasks_of

Constant = str | bool | Sequence[float]


@dataclass(frozen=True)
class Role:
    name: str
    #: The outputs that are served.
    outputs: Sequence[str]
    classes: int
    #: Of the `[property]` group, and of `[class-attrs-all]`.
    keys: dict[str, object]
    class_keys: dict[str, object] = field(default_factory=dict)
    #: The parser's source file, and the constants that it needs. nvinfer's own reads a classifier.
    parser: str | None = None
    constants: dict[str, Constant] = field(default_factory=dict)
    #: The output that must become probabilities, and the operator that does that.
    logits: str | None = None
    activation: Literal["Softmax", "Sigmoid"] = "Softmax"
    warnings: Sequence[str] = ()


def frame_input(signature: Signature) -> tuple[str, Preprocessing]:
    """The one input, which nvinfer fills with frames."""
    images = image_settings(signature)
    if not images:
        raise InputError(f"nvinfer feeds video frames, and this model takes {quoted(signature.inputs)}, with no image.")
    name, settings = next(iter(images.items()))
    meaning = signature.inputs[name]
    if others := [other for other in signature.inputs if other != name]:
        raise InputError(
            f"nvinfer fills one input, and this model also takes {quoted(others)}. Give an input that holds one "
            "number a value with the constant_inputs pass, or export the model with the image as its only input."
        )
    if meaning.dtype == "uint8":
        raise InputError(
            f'nvinfer resizes and scales frames itself and writes float32, and "{name}" takes uint8. Remove '
            "resize_input and normalize_input from the recipe's surgery, or export the model with a float input."
        )
    if len(meaning.shape) != 4:
        raise InputError(f'nvinfer feeds a batch of single frames, and "{name}" has {len(meaning.shape)} axes, not 4.')
    if settings.preprocessing is None:
        raise InputError(
            f'it is not known how a frame becomes "{name}". Give photos as the recipe\'s samples.images, with the '
            "scale, mean and std that the model was trained with."
        )
    return name, settings.preprocessing


def choose_role(signature: Signature, canvas: Size, names: Sequence[str]) -> Role:
    if signature.detections:
        return _detector(signature.detections, canvas, names)
    served = [task for task in tasks_of(signature) if task.kind in ("classes", "label_map") and task.scorer([])]
    if not served:
        kinds = ", ".join(f'"{name}" is of kind {meaning.kind}' for name, meaning in signature.outputs.items())
        raise InputError(
            f"nvinfer serves detections, masks, classes and label maps, and {kinds}. Add the nms pass to a "
            "detector's recipe, or name an output's kind under check.kinds."
        )
    if len(served) > 1:
        raise InputError(
            f"only one output can be served, and {quoted(task.name for task in served)} each could be. "
            "Keep one with the prune pass."
        )
    name, classes = served[0].name, _class_count(served[0].class_count, names)
    return (_classifier if served[0].kind == "classes" else _segmenter)(name, signature.outputs[name], classes)


def _detector(layout: DetectionOutputs, canvas: Size, names: Sequence[str]) -> Role:
    if layout.layout == "flat":
        raise InputError(
            "nvinfer needs outputs of a fixed shape with a batch axis, and these detections are flat. "
            "Set outputs: padded in the nms pass, or add replace_nms if the model has an NMS of its own."
        )
    if "angles" in layout.extras:
        raise InputError("the parser gives upright boxes, and this model's are rotated. Serve it with the C++ loader.")
    masks, classes = layout.extras.get("masks"), _class_count(layout.class_count, names)
    keys: dict[str, object] = {
        "network-type": 3 if masks else 0,
        "num-detected-classes": classes,
        "cluster-mode": 4,  # none, since the graph has done the NMS
        "crop-objects-to-roi-boundary": 1,  # or a box that reaches into the padding is dropped
    }
    if masks:
        keys |= {
            "parse-bbox-instance-mask-func-name": "ParseInstanceMasks",
            "output-instance-mask": 1,
            "segmentation-threshold": 0.5,
        }
    else:
        keys |= {"parse-bbox-func-name": "ParseDetections"}
    constants: dict[str, Constant] = dict(zip(("kCounts", "kBoxes", "kScores", "kClasses"), layout.names, strict=True))
    constants |= {"kMasks": masks or "", "kMaskRegion": layout.mask_region or (0, 0, *canvas)}
    constants |= {"kNormalised": "boxes" in layout.normalised, "kYFirst": layout.y_first}
    keypoints = "nvinfer has no place for keypoints. Set output-tensor-meta=1, and read them from the raw outputs."
    return Role(
        "instance masks" if masks else "detections",
        [*layout.names, *layout.extras.values()],
        classes,
        keys,
        class_keys={"pre-cluster-threshold": layout.score_threshold or 0, "topk": layout.max_detections},
        parser="detections.cpp",
        constants=constants,
        warnings=[keypoints] if "keypoints" in layout.extras else [],
    )


def _classifier(name: str, meaning: OutputMeaning, classes: int) -> Role:
    keys: dict[str, object] = {"network-type": 1, "classifier-threshold": 0}
    logits = None if meaning.settings["probabilities"] else name
    activation: Literal["Softmax", "Sigmoid"] = "Sigmoid" if meaning.settings.get("multi_label") else "Softmax"
    return Role("classes", [name], classes, keys, logits=logits, activation=activation)


def _segmenter(name: str, meaning: OutputMeaning, classes: int) -> Role:
    axis = meaning.settings.get("class_axis")
    keys = {"network-type": 2, "num-detected-classes": classes, "parse-segmentation-func-name": "ParseLabelMap"}
    last = meaning.shape[-1] == 1 and len(meaning.shape) == 4 if axis is None else axis in (3, -1)
    constants: dict[str, Constant] = {"kMap": name, "kHasScores": axis is not None, "kClassesLast": last}
    return Role("a label map", [name], classes, keys, parser="label_map.cpp", constants=constants)


def _class_count(known: int | None, names: Sequence[str]) -> int:
    if count := max(known or 0, len(names)):
        return count
    raise InputError("nvinfer must know how many classes there are. List them under the recipe's class_names.")
