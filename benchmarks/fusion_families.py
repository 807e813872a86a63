"""Small configurations of the model families in the fusion survey. Needs timm and transformers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import transformers

BATCH = 3


@dataclass(frozen=True)
class Family:
    #: Takes "eager" or "sdpa".
    build: Callable[[str], torch.nn.Module]
    inputs: Callable[[], dict[str, torch.Tensor]]
    #: Whether axis 1 of the inputs is a dynamic length. The batch is always dynamic.
    any_length: bool = False


class ByName(torch.nn.Module):
    """Feeds positional inputs to a transformers model by name, and keeps its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class TorchTransformer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torch.nn.Transformer(32, 2, 1, 1, 64, batch_first=True)
        torch.backends.mha.set_fastpath_enabled(False)  # no exporter knows its fused operators

    def forward(self, source: torch.Tensor, target: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        future = torch.ones(7, 7, dtype=torch.bool).triu(1)
        return self.model(source, target, tgt_mask=future, src_key_padding_mask=padding)


def tokens() -> dict[str, torch.Tensor]:
    mask = torch.arange(11) < torch.tensor([[11], [8], [5]])
    return {"input_ids": torch.randint(3, 99, (BATCH, 11)), "attention_mask": mask.long()}


def prompt() -> dict[str, torch.Tensor]:
    return {"decoder_input_ids": torch.randint(3, 99, (BATCH, 7))}


def pixels(size: int = 32) -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(BATCH, 3, size, size)}


def waveform() -> dict[str, torch.Tensor]:
    return {"input_values": torch.randn(BATCH, 400)}


def from_timm(name: str, size: int, **options: Any) -> Family:
    def build(attention: str) -> torch.nn.Module:
        timm.layers.set_fused_attn(attention == "sdpa", experimental=True)
        return timm.create_model(name, num_classes=10, **options)

    return Family(build, lambda: pixels(size))


def from_transformers(kind: str, inputs: Callable[[], dict[str, torch.Tensor]], **options: Any) -> Family:
    def build(attention: str) -> torch.nn.Module:
        config = transformers.AutoConfig.for_model(kind, **options)
        config.use_cache = False
        model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        return ByName(model, list(inputs()))

    return Family(build, inputs, any_length=inputs in (tokens, translation, waveform))


def translation() -> dict[str, torch.Tensor]:
    return tokens() | prompt()


LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
VOCABULARY = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SEQ2SEQ = {"d_model": 32, "decoder_start_token_id": 1, **VOCABULARY} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
}
CONVOLUTIONS = {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 4)}
VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
SWIN = {"img_size": 64, "window_size": 4, "embed_dim": 16, "depths": (2, 2), "num_heads": (2, 4)}


def text(kind: str, **options: Any) -> Family:
    return from_transformers(kind, tokens, **LAYERS | VOCABULARY | options)


def vision(kind: str, **options: Any) -> Family:
    return from_transformers(kind, pixels, **LAYERS | {"image_size": 32, "patch_size": 8} | options)


def speech(kind: str, **options: Any) -> Family:
    return from_transformers(kind, waveform, **LAYERS | CONVOLUTIONS | options)


def stages(*values: Any) -> dict[str, Any]:
    return dict(zip(("embed_dims", "depths", "num_heads"), values, strict=True))


#: The families that the rules were written from.
STUDIED = {
    "vit": from_timm("vit_tiny_patch16_224", 32, **VIT, qk_norm=True),
    "beit": from_timm("beit_base_patch16_224", 32, **VIT),
    "eva02": from_timm("eva02_tiny_patch14_224", 32, **VIT),
    "swin": from_timm("swin_tiny_patch4_window7_224", 64, **SWIN),
    "pvt_v2": from_timm("pvt_v2_b0", 64, **stages((16, 16, 32, 32), (1, 1, 1, 1), (1, 2, 2, 4))),
    "levit": from_timm("levit_128s", 64, img_size=64, embed_dim=(32, 48), num_heads=(2, 3), depth=(1, 1)),
    "xcit": from_timm("xcit_nano_12_p8_224", 32, **VIT),
    "cait": from_timm("cait_xxs24_224", 32, **VIT),
    "convnext": from_timm("convnext_atto", 32, depths=(1, 1, 1, 1), dims=(8, 16, 24, 32)),
    "clip": vision("clip_vision_model"),
    "bert": text("bert", num_hidden_layers=2),
    "distilbert": text("distilbert", hidden_dim=64),
    "deberta_v2": text("deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8),
    "gpt2": text("gpt2"),
    "llama": text("llama", **GROUPED),
    "gemma2": text("gemma2", **GROUPED, sliding_window=4, num_hidden_layers=2),
    "bloom": text("bloom"),
    "t5": from_transformers("t5", translation, d_model=32, d_kv=16, d_ff=64, num_layers=1, **VOCABULARY),
    "whisper": from_transformers(
        "whisper",
        lambda: {"input_features": torch.randn(BATCH, 8, 40)} | prompt(),
        **SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 20},
    ),
    "wav2vec2": speech("wav2vec2"),
    "torch_transformer": Family(
        lambda attention: TorchTransformer(),
        lambda: {
            "source": torch.randn(BATCH, 11, 32),
            "target": torch.randn(BATCH, 7, 32),
            "padding": tokens()["attention_mask"] == 0,
        },
    ),
}

#: Not looked at until the rules were written.
HELD_OUT = {
    "swin_v2": from_timm("swinv2_tiny_window8_256", 64, **SWIN | {"embed_dim": 32}),
    "twins": from_timm("twins_svt_small", 64, **stages((16, 32), (2, 2), (2, 4)), wss=(4, 4), sr_ratios=(4, 2)),
    "davit": from_timm("davit_tiny", 56, **stages((16, 32), (1, 1), (2, 4))),
    "tiny_vit": from_timm("tiny_vit_5m_224", 64, **stages((16, 16, 32, 32), (1, 1, 1, 1), (1, 2, 2, 4))),
    "edgenext": from_timm("edgenext_xx_small", 64, depths=(1, 2, 1, 1), global_block_counts=(0, 1, 1, 0)),
    "hiera": from_timm("hiera_tiny_224", 64, img_size=(64, 64), embed_dim=16, stages=(1, 1, 2, 1)),
    "vit_relpos": from_timm("vit_relpos_small_patch16_224", 32, **VIT),
    "dinov2": vision("dinov2"),
    "siglip": vision("siglip_vision_model"),
    "segformer": from_transformers(
        "segformer", lambda: pixels(64), num_encoder_blocks=2, depths=[1, 1], hidden_sizes=[16, 32]
    ),
    "albert": text("albert", embedding_size=16),
    "mpnet": text("mpnet"),
    "modernbert": text("modernbert", num_hidden_layers=2, local_attention=4, cls_token_id=1, sep_token_id=2),
    "squeezebert": text("squeezebert", embedding_size=32),
    "xlnet": from_transformers("xlnet", tokens, d_model=32, n_layer=1, n_head=2, d_inner=64, **VOCABULARY),
    "bart": from_transformers("bart", translation, **SEQ2SEQ),
    "opt": text("opt", ffn_dim=64, word_embed_proj_dim=32),
    "gpt_neo": text("gpt_neo", num_hidden_layers=2, attention_types=[[["global", "local"], 1]], window_size=4),
    "gptj": text("gptj", rotary_dim=4),
    "falcon": text("falcon"),
    "mpt": text("mpt"),
    "qwen3": text("qwen3", **GROUPED),
    "cohere": text("cohere", num_key_value_heads=1),
    "wavlm": speech("wavlm"),
    "conformer": speech("wav2vec2-conformer"),
}
