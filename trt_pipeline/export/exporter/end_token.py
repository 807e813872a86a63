"""A classifier that reads its answer at the last end-of-text token, as BART's and T5's do."""

from __future__ import annotations

from typing import Any

import torch

from .job import ExportError


def reads_at_end_token(model: Any) -> bool:
    return hasattr(model, "classification_head") and bool(model.config.is_encoder_decoder)


class AtEndToken(torch.nn.Module):  # type: ignore[misc]
    """transformers picks that token with a mask, whose result has no fixed size. This picks it by its position."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.config = model.eval(), model.config
        self._require_same_logits()

    def forward(self, input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        # BART's encoder and decoder shift the tokens themselves, and T5's leave it to the classifier.
        shift = getattr(self.model, "_shift_right", None)
        shifted = {"decoder_input_ids": shift(input_ids)} if shift else {}
        states = self.model.base_model(input_ids=input_ids, attention_mask=attention_mask, **shifted)[0]
        positions = torch.arange(input_ids.shape[1])
        last = torch.where(input_ids == self.config.eos_token_id, positions, 0).amax(dim=1)
        picked = states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))
        return {"logits": self.model.classification_head(picked[:, 0])}

    def _require_same_logits(self) -> None:
        """On two pairs of texts, of which one is padded."""
        end, pad = self.config.eos_token_id, self.config.pad_token_id
        a, b, c = [token for token in range(5, 10) if token not in (end, pad)][:3]
        ids = torch.tensor([[a, b, end, c, a, end], [c, end, b, end, pad, pad]])
        mask = torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
        with torch.no_grad():
            ours, theirs = self(ids, mask)["logits"], self.model(input_ids=ids, attention_mask=mask).logits
        if not torch.allclose(ours, theirs, atol=1e-5):
            problem = f"{type(self.model).__name__} does not classify by its last end-of-text token alone."
            raise ExportError(f"{problem} Wrap it in a source.torch factory.", "architecture")
