"""The recipe's `samples` section."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from trt_pipeline.preprocessing.options import ImageOptions
from trt_pipeline.schema import RecipePath

TextColumn = str | Annotated[list[str], Field(min_length=1, max_length=2)]


class SampleOptions(ImageOptions):
    images: RecipePath | None = None
    """A folder of images, for every input that has the shape of one."""
    npz: RecipePath | None = None
    """One array for each input, with samples along axis 0. Beside `images` or `text`, it feeds the other inputs."""
    text: RecipePath | None = None
    """Sentences for a text model: one to a line, or a `.csv`, `.tsv` or `.jsonl` file."""
    text_column: TextColumn | None = None
    """The column with the text, or two for pairs. By default `text`, `sentence` or another usual name."""
    tokenizer: RecipePath | None = None
    """A `tokenizer.json`, or its folder. By default the model's own."""
    limit: PositiveInt = 256
    """How many samples to use at most, spread evenly over those given."""
    seed: NonNegativeInt = 0
    """Seeds the inputs that have no samples."""

    @property
    def image_options(self) -> ImageOptions:
        """The keys about preprocessing, without those that say which samples to use."""
        return ImageOptions(**{name: getattr(self, name) for name in ImageOptions.model_fields})
