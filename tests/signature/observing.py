"""Signatures and criteria for arrays, as if a model had given them for a batch of images."""

from trt_pipeline.inputs.image.settings import ImageSettings
from trt_pipeline.records.comparison import Criteria
from trt_pipeline.records.signature import InputMeaning, OutputMeaning, Signature
from trt_pipeline.signature.outputs.evidence import Observed
from trt_pipeline.signature.outputs.reading import read_outputs
from trt_pipeline.tasks.context import is_context


def signature_of(outputs, stated=None, batch_axis=0, classes=0, **known):
    known.setdefault("class_names", [f"class {index}" for index in range(classes)])
    meanings = {
        name: OutputMeaning(dtype=values.dtype.name, shape=(-1, *values.shape[1:]), batch_axis=batch_axis)
        for name, values in outputs.items()
        if not is_context(name)
    }
    images = {"x": (len(next(iter(outputs.values()))), 3, 64, 64)}
    image = InputMeaning(dtype="float32", shape=(-1, 3, 64, 64), batch_axis=0)
    inputs = {"x": ImageSettings(layout="nchw", channels=3).meaning(image, "")}
    observed = Observed(Signature(inputs=inputs, outputs=meanings), examples=[outputs], input_shapes=[images], **known)
    return read_outputs(observed, stated or {})


def judged(outputs, tolerance, **known):
    ranked = list(outputs) if tolerance.top_class is not None or tolerance.each_class is not None else []
    return signature_of(outputs, ranked=ranked, **known).judged_by(Criteria(default=tolerance))
