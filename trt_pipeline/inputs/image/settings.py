"""What a signature holds about an input of the kind `image`."""

from __future__ import annotations

from typing import Literal

from pydantic import JsonValue

from trt_pipeline.inputs.image.choice import choose_preprocessing
from trt_pipeline.inputs.image.options import ImageOptions, ModelImageOptions, Order
from trt_pipeline.inputs.image.plan import Preprocessing
from trt_pipeline.records.signature import InputMeaning, Signature
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Shape, TensorSpec

IMAGE = "image"
Layout = Literal["nchw", "nhwc"]


class ImageSettings(Record):
    layout: Layout
    channels: int
    preprocessing: Preprocessing | None = None
    """Absent if nothing says how a photo becomes the input, which then takes only arrays."""
    expects: dict[str, JsonValue] = {}
    """What the metadata, the graph and the passes say of preprocessing. The recipe's keys go over it."""
    stride: int | None = None
    """A photo whose sides are multiples of this is not resized, if a profile admits its size."""

    frame_axis: int = 1
    """For several images to a sample: 1 in `[B,N,3,H,W]`, and 2 in `[B,3,T,H,W]`."""

    @classmethod
    def of(cls, meaning: InputMeaning) -> ImageSettings | None:
        return cls.model_validate(meaning.settings) if meaning.kind == IMAGE else None

    @property
    def config(self) -> ModelImageOptions:
        return ModelImageOptions.model_validate(self.expects)

    def shape(self, declared: Shape, size: tuple[int, int] | None = None) -> Shape:
        """`declared` with its channels filled in, and with this height and width if they are given."""
        height, width = size or self.size(declared)
        last = (self.channels, height, width) if self.layout == "nchw" else (height, width, self.channels)
        return self._swapped((*self._swapped(declared)[:-3], *last))

    def by_frame(self, values: Array) -> Array:
        """A view of a batch whose last three axes are one image."""
        return values.swapaxes(1, 2) if self.frame_axis == 2 else values

    def _swapped(self, shape: Shape) -> Shape:
        return (shape[0], shape[2], shape[1], *shape[3:]) if self.frame_axis == 2 else shape

    @property
    def side_axes(self) -> tuple[int, int]:
        """Those of the height and the width, from the end."""
        return (-2, -1) if self.layout == "nchw" else (-3, -2)

    def size(self, shape: Shape) -> tuple[int, int]:
        """The height and the width in a shape of this input."""
        return shape[self.side_axes[0]], shape[self.side_axes[1]]

    def prepared(self, spec: TensorSpec, recipe: ImageOptions, config: ModelImageOptions) -> ImageSettings:
        """With the preprocessing that the recipe's keys make of `config`."""
        known = spec.model_copy(update={"shape": self._swapped(self.shape(spec.shape))})
        plan = choose_preprocessing(known, recipe, config, self.layout) if config.is_settled(recipe) else None
        expects = config.model_dump(mode="json", exclude_defaults=True, exclude={"caveat"} if recipe.resize else None)
        return self.model_copy(update={"preprocessing": plan, "expects": expects})

    def rearranged(self, order: Order, stated: Order | None) -> ImageSettings:
        """The same values in this layout, and with the channels in this order unless the recipe has `stated` one."""
        config, plan = self.config, self.preprocessing
        config = config.model_copy(
            update={**(config.figures(order) if config.standardises else {}), "channel_order": order}
        )
        if plan and plan.channel_order not in ("grey", stated or order):
            plan = plan.model_copy(update={"channel_order": order, "mean": plan.mean[::-1], "std": plan.std[::-1]})
        plan = plan and plan.model_copy(update={"layout": self.layout})
        expects = config.model_dump(mode="json", exclude_defaults=True)
        return self.model_copy(update={"preprocessing": plan, "expects": expects})

    def meaning(self, before: InputMeaning, because: str) -> InputMeaning:
        stated = self.model_dump(mode="json", exclude={"frame_axis"} if len(before.shape) < 5 else None)
        settings = {name: value for name, value in stated.items() if value}
        return before.model_copy(update={"kind": IMAGE, "because": because, "settings": settings})


def image_settings(signature: Signature) -> dict[str, ImageSettings]:
    return {name: found for name, meaning in signature.inputs.items() if (found := ImageSettings.of(meaning))}


def image_plans(signature: Signature) -> dict[str, Preprocessing]:
    """How a photo becomes each input, where that is known. This is the manifest's `preprocessing`."""
    return {name: found.preprocessing for name, found in image_settings(signature).items() if found.preprocessing}
