"""The recipe's `evaluate` section."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import model_validator

from trt_pipeline.inputs.image.data_yaml import is_data_yaml
from trt_pipeline.inputs.options import TextColumn
from trt_pipeline.inputs.registry import FILE_KINDS
from trt_pipeline.records.comparison import Fraction
from trt_pipeline.schema import AnyCase, Options, RecipePath


class EvaluateOptions(Options):
    images: RecipePath | None = None
    """A folder of photos, or Ultralytics' `data.yaml`. A classifier's are in a folder for each class."""
    audio: RecipePath | None = None
    """A folder of sound files. A classifier's are in a folder for each class."""
    labels: RecipePath | None = None
    """COCO JSON, a folder of YOLO text or Pascal VOC XML files, a folder of masks or targets, or a table of texts."""
    label_format: Annotated[Literal["keypoints", "polygons"], AnyCase] | None = None
    """What YOLO lines of more than six numbers hold, where they could be either."""
    text: RecipePath | None = None
    """Sentences with their labels, as CSV, TSV, JSON Lines or CoNLL."""
    text_column: TextColumn | None = None
    """The column with the sentence, or the two with a pair. By default one with a usual name, such as `text`."""
    label_column: str | None = None
    """The column with the label. By default one with a usual name, such as `label`."""
    classes: RecipePath | None = None
    """The model's classes in order, one to a line. A label matches the line, or the id or the name in it."""
    max_drop: Fraction | None = None
    """Fail if the main metric is worse than the FP32 model's by more than this. 0.01 is one point, or 0.1 dB of PSNR.
    By default a drop of more than 0.01 fails if its 95% interval is above 0."""

    @property
    def data(self) -> tuple[str, Path]:
        """The key that names the samples, and its value."""
        return next((key, path) for key in FILE_KINDS if (path := getattr(self, key)))

    @model_validator(mode="before")
    @classmethod
    def _with_data_yaml(cls, data: Any) -> Any:
        """That file names both the photos and their labels, under either key."""
        named = (data.get(key) for key in ("images", "labels")) if isinstance(data, dict) else ()
        file = next((one for one in named if isinstance(one, str | Path) and is_data_yaml(Path(one))), None)
        return data | {key: data.get(key) or file for key in ("images", "labels")} if file else data

    @model_validator(mode="after")
    def _consistent(self) -> EvaluateOptions:
        if sum(getattr(self, key) is not None for key in FILE_KINDS) != 1:
            raise ValueError("give either images or text or audio")
        if self.text and self.labels:
            raise ValueError("the labels of text are a column of its file. Remove labels, and set label_column")
        if self.label_format and not (self.labels and self.labels.suffix.lower() != ".json"):
            raise ValueError("label_format is for a folder of YOLO text files under labels. Remove it")
        return self
