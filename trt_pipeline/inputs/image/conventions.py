"""The usual ways in which models take pixels."""

from __future__ import annotations

from trt_pipeline.inputs.image.options import IMAGENET, ImageOptions

#: By what to call each. Those with one figure for all channels come first.
CONVENTIONS = {
    "0 to 1": ImageOptions(scale=1 / 255, mean=[0], std=[1]),
    "0 to 255": ImageOptions(scale=1, mean=[0], std=[1]),
    "-1 to 1": ImageOptions(scale=1 / 255, mean=[0.5], std=[0.5]),
    "ImageNet's figures": ImageOptions(scale=1 / 255, mean=IMAGENET["mean"], std=IMAGENET["std"]),
    "Caffe's figures": ImageOptions(scale=1, mean=[103.939, 116.779, 123.68], std=[1], channel_order="bgr"),
}
