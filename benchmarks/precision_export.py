"""Fetch the text models of the precision benchmark, each as `<name>.onnx` with samples in `<name>.npz`.

    python -m benchmarks.precision_export FOLDER

Needs torch and transformers.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer, T5EncoderModel

#: Converters calibrate on the first three. Errors are measured on the others, which are longer.
TEXTS = [
    "The quick brown fox jumps over the lazy dog, and then it runs far away into the forest.",
    "Translate to German: how old are you?",
    "Engines are built from graphs.",
    "In 1905 a clerk in Bern published four papers, one of which said that light comes in small packets, "
    "and it took the rest of physics some twenty years to agree with him.",
    "def mean(values): return sum(values) / len(values)  # fails on an empty list",
    "Why?",
]


class HiddenStates(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def save_samples(repository: str, stem: Path, token_types: bool) -> dict[str, np.ndarray]:
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    seen, unseen = (
        dict(tokenizer(texts, padding=True, return_tensors="np", return_token_type_ids=token_types))
        for texts in (TEXTS[:3], TEXTS[3:])
    )
    np.savez(f"{stem}.npz", **seen)
    np.savez(f"{stem}.unseen.npz", **unseen)
    return seen


def export(kind: type, repository: str, stem: Path) -> None:
    samples = save_samples(repository, stem, token_types=False)
    model = kind.from_pretrained(repository)
    model.config.use_cache = False
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        HiddenStates(model).eval(),
        tuple(torch.from_numpy(samples[name]) for name in names),
        f"{stem}.onnx",
        dynamo=False,
        opset_version=17,
        input_names=names,
        output_names=["hidden"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in (*names, "hidden")},
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    save_samples("sentence-transformers/all-MiniLM-L6-v2", folder / "minilm", token_types=True)
    export(AutoModel, "distilbert/distilgpt2", folder / "distilgpt2")
    export(T5EncoderModel, "google/flan-t5-small", folder / "flan-t5-small")
