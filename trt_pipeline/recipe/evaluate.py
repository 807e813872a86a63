"""The recipe's `evaluate` section."""

from __future__ import annotations

from pydantic import model_validator

from trt_pipeline.records.comparison import Fraction
from trt_pipeline.samples.options import TextColumn
from trt_pipeline.schema import Options, RecipePath


class EvaluateOptions(Options):
    images: RecipePath | None = None
    """A folder of photos. A classifier's are in a folder for each class."""
    labels: RecipePath | None = None
    """A detector's labels: a COCO JSON file, or a folder of YOLO text files."""
    text: RecipePath | None = None
    """Sentences with their labels, as CSV, TSV or JSON Lines."""
    text_column: TextColumn | None = None
    """The column with the sentence, or the two with a pair. By default one with a usual name, such as `text`."""
    label_column: str | None = None
    """The column with the label. By default one with a usual name, such as `label`."""
    classes: RecipePath | None = None
    """The model's classes in order, one to a line. A label matches the whole line or its first word."""
    max_drop: Fraction | None = None
    """Fail if mAP or top-1 falls by more than this from the FP32 model's. 0.01 is one point."""

    @model_validator(mode="after")
    def _consistent(self) -> EvaluateOptions:
        if (self.images is None) == (self.text is None):
            raise ValueError("give either images or text")
        if self.text and self.labels:
            raise ValueError("the labels of text are a column of its file. Remove labels, and set label_column")
        return self
