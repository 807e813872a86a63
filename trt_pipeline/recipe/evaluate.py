"""The recipe's `evaluate` section."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import model_validator

from trt_pipeline.inputs.options import TextColumn
from trt_pipeline.records.comparison import Fraction
from trt_pipeline.schema import AnyCase, Options, RecipePath


class EvaluateOptions(Options):
    images: RecipePath | None = None
    """A folder of photos. A classifier's are in a folder for each class."""
    labels: RecipePath | None = None
    """A detector's labels: a COCO JSON file, or a folder of YOLO text files."""
    label_format: Annotated[Literal["keypoints", "polygons"], AnyCase] | None = None
    """What YOLO lines of more than six numbers hold, where they could be either."""
    text: RecipePath | None = None
    """Sentences with their labels, as CSV, TSV or JSON Lines."""
    text_column: TextColumn | None = None
    """The column with the sentence, or the two with a pair. By default one with a usual name, such as `text`."""
    label_column: str | None = None
    """The column with the label. By default one with a usual name, such as `label`."""
    classes: RecipePath | None = None
    """The model's classes in order, one to a line. A label matches the line, or the id or the name in it."""
    max_drop: Fraction | None = None
    """Fail if mAP or top-1 falls by more than this from the FP32 model's. 0.01 is one point.
    By default a drop of more than 0.01 fails if its 95% interval is above 0."""

    @model_validator(mode="after")
    def _consistent(self) -> EvaluateOptions:
        if (self.images is None) == (self.text is None):
            raise ValueError("give either images or text")
        if self.text and self.labels:
            raise ValueError("the labels of text are a column of its file. Remove labels, and set label_column")
        if self.label_format and not (self.labels and self.labels.suffix.lower() != ".json"):
            raise ValueError("label_format is for a folder of YOLO text files under labels. Remove it")
        return self
