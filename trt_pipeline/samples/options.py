"""The recipe's `samples` section."""

from __future__ import annotations

from pydantic import NonNegativeInt, PositiveInt

from trt_pipeline.preprocessing.options import ImageOptions
from trt_pipeline.schema import RecipePath


class SampleOptions(ImageOptions):
    images: RecipePath | None = None
    """A folder of images, for every input that has the shape of one."""
    npz: RecipePath | None = None
    """One array for each input, with samples along axis 0. Beside `images`, it feeds the other inputs."""
    limit: PositiveInt = 256
    """How many samples to use at most, spread evenly over those given."""
    seed: NonNegativeInt = 0
    """Seeds the inputs that have no samples."""

    @property
    def image_options(self) -> ImageOptions:
        """The keys about preprocessing, without those that say which samples to use."""
        return ImageOptions(**{name: getattr(self, name) for name in ImageOptions.model_fields})
