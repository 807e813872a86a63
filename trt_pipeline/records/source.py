"""Where the model and the samples came from."""

from __future__ import annotations

from typing import Literal

from trt_pipeline.records.comparison import Comparison
from trt_pipeline.schema import Record
from trt_pipeline.shapes import TensorSpec

#: An attention mask is 1 at real tokens, and a padding mask at the others.
TokenRole = Literal["ids", "attention_mask", "padding_mask", "type_ids", "positions"]


class ExportRecord(Record):
    source: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    opset: int
    class_names: list[str] | None = None
    command: str | None = None
    """Reproduces the export, if a framework made it."""
    versions: dict[str, str] = {}
    """The exporter's packages."""
    comparisons: list[Comparison] = []
    """The ONNX graph against the framework's own outputs."""


class Tokenization(Record):
    """How a sentence becomes the inputs."""

    tokenizer: str = "tokenizer.json"
    """The file in the bundle, for Hugging Face's tokenizers library."""
    inputs: dict[str, TokenRole]
    """What each input takes."""
    max_length: int | None = None
    """Longer text is truncated to this many tokens."""
    pad_id: int = 0
    end_id: int | None = None
    """The token with which a language model ends its text."""
    padding_side: Literal["left", "right"] = "right"
    lowercase: bool = False
    """Text is lowercased before the tokenizer sees it."""
