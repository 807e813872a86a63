"""What each of transformers' image processors assumes where its `preprocessor_config.json` is silent."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_BICUBIC = {"resample": 3}
#: A `size` that is one number means the shorter side, and not a square.
_SHORTER = {"default_to_square": False}
_CROP_224 = {"do_center_crop": True, "crop_size": 224}
_LIKE_CLIP = {"size": 224, **_SHORTER, **_CROP_224, **_BICUBIC, **_CLIP}
_LIKE_DETR = {"size": 800, "do_pad": True, **_SHORTER, **_IMAGENET}
_LIKE_MOBILENET = {"size": 256, **_SHORTER, **_CROP_224, **_HALVES}

DEFAULTS: dict[str, dict[str, Any]] = {
    "beit": {"size": 224, "crop_size": 224, **_BICUBIC, **_HALVES},
    "bit": _LIKE_CLIP,
    "blip": {"size": 384, **_BICUBIC, **_CLIP},
    "chineseclip": _LIKE_CLIP,
    "clip": _LIKE_CLIP,
    "conditionaldetr": _LIKE_DETR,
    "convnext": {"size": 384, "crop_pct": 0.875, **_SHORTER, **_BICUBIC, **_HALVES},
    "deformabledetr": _LIKE_DETR,
    "deit": {"size": 256, **_CROP_224, **_BICUBIC, **_HALVES},
    "depthpro": {"size": 1536, "antialias": False, **_HALVES},
    "detr": _LIKE_DETR,
    "dinov3vit": {"size": 224, **_IMAGENET},
    "donut": {"size": {"height": 2560, "width": 1920}, "do_thumbnail": True, "do_pad": True, **_HALVES},
    "dpt": {"size": 384, **_BICUBIC, **_HALVES},
    "efficientnet": {"size": 346, "crop_size": 289, "include_top": True, **_BICUBIC, **_HALVES},
    "flava": {"size": 224, **_CROP_224, **_BICUBIC, **_CLIP},
    "glpn": {},
    "groundingdino": _LIKE_DETR,
    "layoutlmv3": {"size": 224, **_HALVES},
    "levit": {**_LIKE_CLIP, **_IMAGENET},
    "mask2former": _LIKE_DETR,
    "maskformer": _LIKE_DETR,
    "mobilenetv1": _LIKE_MOBILENET,
    "mobilenetv2": _LIKE_MOBILENET,
    "mobilevit": {"size": 224, "do_flip_channel_order": True, **_SHORTER, **_CROP_224, "crop_size": 256, **_BICUBIC},
    "owlv2": {"size": 960, "do_pad": True, **_CLIP},
    "owlvit": {"size": 768, "crop_size": 768, **_BICUBIC, **_CLIP},
    "poolformer": {**_LIKE_CLIP, "crop_pct": 0.9, **_IMAGENET},
    "pvt": {"size": 224, **_BICUBIC, **_IMAGENET},
    "rtdetr": {"size": {"height": 640, "width": 640}, "do_normalize": False, **_SHORTER, **_IMAGENET},
    "sam": {"size": {"longest_edge": 1024}, "do_pad": True, "pad_size": 1024, **_IMAGENET},
    "sam2": {"size": 1024, **_IMAGENET},
    "sam3": {"size": 1008, **_HALVES},
    "segformer": {"size": 512, **_IMAGENET},
    "siglip": {"size": {"height": 224, "width": 224}, **_SHORTER, **_BICUBIC, **_HALVES},
    "swin2sr": {},
    "textnet": {"size": 640, "crop_size": 224, **_SHORTER, **_IMAGENET},
    "videomae": {"size": 224, **_SHORTER, **_CROP_224, **_HALVES},
    "vilt": {"size": 384, **_SHORTER, **_BICUBIC, **_HALVES},
    "vit": {"size": 224, **_HALVES},
    "yolos": _LIKE_DETR,
    "zoedepth": {"size": {"height": 384, "width": 512}, "do_pad": True, "keep_aspect_ratio": True, **_HALVES},
}


def class_name(config: Mapping[str, Any]) -> str:
    return str(config.get("image_processor_type") or config.get("feature_extractor_type") or "")


def family(name: str) -> str:
    """`ViTImageProcessorFast`, the older `ViTFeatureExtractor` and the model type `vit` are all `vit`."""
    return re.sub(r"(imageprocessor|featureextractor)(fast|pil)?$|[-_]", "", name.lower())
