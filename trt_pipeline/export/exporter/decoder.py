"""A causal language model with its cache as plain tensors, under the names that Optimum gives them."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from .job import ExportError, attempt
from .signature import BATCH, Input
from .torch_onnx import parameters

#: A mask covers the past and the new tokens.
SIZES = {"length": (4, 7), "past_length": (3, 5), "total_length": (7, 12)}
_PARTS = ("key", "value")


class WithCache(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, accepted = model.eval(), parameters(model)
        # Later releases of transformers call it `cache`.
        self.argument = next((name for name in ("past_key_values", "cache") if name in accepted), "")
        if not self.argument or model.config.is_encoder_decoder:
            raise ExportError(f'{type(model).__name__} is no decoder with a cache. Remove "cache".', "cache")
        with attempt("filling the model's cache", 'Remove "cache" to export it without one.', "cache"), torch.no_grad():
            cache = transformers.DynamicCache()
            model(input_ids=torch.zeros(1, 2, dtype=torch.int64), use_cache=True, **{self.argument: cache})
            shapes = [[getattr(layer, f"{part}s").shape for part in _PARTS] for layer in cache.layers]
        tokens = [
            Input("input_ids", (BATCH, "length"), "int64", (0, model.config.vocab_size - 1)),
            Input("attention_mask", (BATCH, "total_length"), "int64"),
            Input("position_ids", (BATCH, "length"), "int64", (0, 11)),
        ]
        self.names = [entry.name for entry in tokens if entry.name in accepted]
        self.inputs = [entry for entry in tokens if entry.name in accepted] + [
            Input(f"past_key_values.{index}.{part}", (BATCH, shape[1], "past_length", shape[3]), values=(-1, 1))
            for index, pair in enumerate(shapes)
            for part, shape in zip(_PARTS, pair, strict=True)
        ]
        # The head is the largest layer, and only the last position needs it.
        self.options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    def forward(self, *tensors: Any) -> dict[str, Any]:
        cache, past = transformers.DynamicCache(), tensors[len(self.names) :]
        for index in range(len(past) // 2):
            cache.update(past[2 * index], past[2 * index + 1], index)
        tokens = dict(zip(self.names, tensors, strict=False))
        result = self.model(**tokens, **self.options, **{self.argument: cache}, use_cache=True)
        present = {
            f"present.{index}.{part}": getattr(layer, f"{part}s")
            for index, layer in enumerate(cache.layers)
            for part in _PARTS
        }
        return {"logits": result.logits[:, -1:], **present}
