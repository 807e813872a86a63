"""Samples from sentences, through the model's own tokenizer."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.metadata import TOKENIZER_KEY, TextConfig, text_config
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.records.source import Tokenization
from trt_pipeline.shapes import Array, Profile, Shape, TensorSpec

_KEY = ("samples", "tokenizer")
#: What an input takes, by a part of its name. The input that has none of these takes the ids.
_ROLES = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
#: Inputs of the same shape that no tokenizer fills.
_OTHERS = ("decoder", "global", "head", "label")
_CHUNK, _ANY_LENGTH = 1024, 1 << 30


@dataclass(frozen=True)
class Tokenizer:
    #: The text of a `tokenizer.json`.
    definition: str
    settings: Tokenization

    @classmethod
    def load(cls, folder: Path, settings: Tokenization) -> Tokenizer:
        """The one in a bundle."""
        return cls(_read(folder / settings.tokenizer), settings)

    def encode(self, samples: Sequence[Sample], longest: int) -> list[dict[str, list[int]]]:
        """The `ids` and `type_ids` of each sample, with its special tokens and without padding."""
        limit = min(longest, self.settings.max_length or longest)
        # The library may refuse a limit that leaves no room beside the special tokens, so those are cut here.
        encoder, case = _encoder(self.definition, limit if limit > 4 else None), self._case
        texts = [case(s.text) if s.pair is None else (case(s.text), case(s.pair)) for s in samples]
        return [{"ids": row.ids[:limit], "type_ids": row.type_ids[:limit]} for row in encoder.encode_batch(texts)]

    def feed(self, rows: Sequence[Mapping[str, list[int]]], role: str, length: int) -> Array:
        """`[rows, length]` values for an input of this role."""
        values = np.full((len(rows), length), self.settings.pad_id if role == "ids" else 0)
        for padded, row in zip(values, rows, strict=True):
            count = len(row["ids"])
            start = length - count if self.settings.padding_side == "left" else 0
            padded[start : start + count] = {**row, "attention_mask": 1, "positions": range(count)}[role]
        return values

    def _case(self, text: str | None) -> str:
        return (text or "").lower() if self.settings.lowercase else text or ""


@dataclass(frozen=True)
class TextSource(Source):
    sentences: Sequence[Sample]
    tokenizer: Tokenizer
    specs: Sequence[TensorSpec]

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def inputs(self) -> list[str]:
        return list(self.tokenizer.settings.inputs)

    def sample(self, index: int) -> Sample:
        return self.sentences[index]

    def shapes_for(self, indices: Sequence[int], profile: Profile) -> dict[str, Shape]:
        """As long as the batch's longest sentence, as far as the profile allows."""
        bounds = profile[self.inputs[0]]
        rows = self.tokenizer.encode([self.sentences[index] for index in indices], bounds.max[1])
        length = max(bounds.min[1], *(len(row["ids"]) for row in rows))
        return {name: (shape[0], length) for name, shape in super().shapes_for(indices, profile).items()}

    def token_counts(self) -> list[int]:
        """Each sentence's length, as far as the model takes it."""
        chunks = (self.sentences[start : start + _CHUNK] for start in range(0, len(self), _CHUNK))
        return [len(row["ids"]) for chunk in chunks for row in self.tokenizer.encode(chunk, _ANY_LENGTH)]

    def read(self, indices: Sequence[int], shapes: Mapping[str, Shape]) -> Batch:
        roles = self.tokenizer.settings.inputs
        samples = [self.sentences[indices[row % len(indices)]] for row in range(self.rows(shapes))]
        encoded = {length: self.tokenizer.encode(samples, length) for length in {shapes[name][1] for name in roles}}
        feeds = {}
        for spec in (spec for spec in self.specs if spec.name in roles):
            rows, length = shapes[spec.name]
            feeds[spec.name] = self.tokenizer.feed(encoded[length][:rows], roles[spec.name], length).astype(spec.dtype)
        return Batch(samples, feeds)


def token_inputs(specs: Sequence[TensorSpec]) -> dict[str, str]:
    """What each input takes of a tokenizer's result. Empty unless it is clear which takes the ids."""
    rows = [spec for spec in specs if len(spec.shape) == 2 and not any(word in spec.name.lower() for word in _OTHERS)]
    roles = {spec.name: role for spec in rows for word, role in _ROLES.items() if word in spec.name.lower()}
    ids = [spec.name for spec in rows if spec.name not in roles and "int" in spec.dtype]
    ids = ["input_ids"] if "input_ids" in ids else ids
    return {ids[0]: "ids", **roles} if len(ids) == 1 else {}


def tokenizer_file(path: Path) -> Path:
    return path / "tokenizer.json" if path.is_dir() else path


def find_tokenizer(path: Path | None, metadata: Mapping[str, str], specs: Sequence[TensorSpec]) -> Tokenizer | None:
    """The recipe's at `path`, or else the model's own. `None` if there is neither, or no input takes tokens."""
    roles = token_inputs(specs)
    definition = _read(tokenizer_file(path)) if path else metadata.get(TOKENIZER_KEY)
    if not (roles and definition):
        return None
    config = text_config(metadata)
    try:
        pad_id = _pad_id(json.loads(definition), config)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path or 'the tokenizer'} is not a tokenizer.json. Name one.", key=_KEY) from error
    settings = config.model_dump(include={"max_length", "padding_side", "lowercase"})
    return Tokenizer(definition, Tokenization.model_validate({"inputs": roles, "pad_id": pad_id, **settings}))


def require_tokenizer(path: Path | None, metadata: Mapping[str, str], specs: Sequence[TensorSpec]) -> Tokenizer:
    if not token_inputs(specs):
        raise InputError(
            f"cannot tell which input takes tokens: the model has {', '.join(map(str, specs))}. "
            'Call it "input_ids" with the rename pass, or give the samples as npz.'
        )
    if tokenizer := find_tokenizer(path, metadata, specs):
        return tokenizer
    raise InputError(
        "the model came without a tokenizer.json. Name one with samples.tokenizer. "
        "transformers writes it with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
    )


def _pad_id(definition: Mapping[str, Any], config: TextConfig) -> int:
    special = {token["content"]: int(token["id"]) for token in definition["added_tokens"]}
    if config.pad_token in special:
        return special[config.pad_token]
    usual = (special[token] for token in ("[PAD]", "<pad>") if token in special)
    return int((definition.get("padding") or {}).get("pad_id", next(usual, 0)))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the tokenizer {path} ({error}). Name a tokenizer.json.", key=_KEY) from error


@functools.lru_cache(maxsize=4)
def _encoder(definition: str, limit: int | None) -> Any:
    """Set up through its JSON, which versions 0 and 1 of the library share. transformers still needs version 0."""
    import tokenizers

    truncation = limit and {"max_length": limit, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    try:
        text = json.dumps({**json.loads(definition), "truncation": truncation, "padding": None})
        tokenizer = tokenizers.Tokenizer.from_str(text)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # version 0 raises nothing narrower
        raise InputError(f"the tokenizer cannot be loaded ({error}). Name another tokenizer.json.", key=_KEY) from error
