"""What a library does to a model's inputs, left beside the export for the parent process to read."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


@contextmanager
def optional(what: str) -> Iterator[None]:
    """A model is of use without its processor, so a failure goes only into the log."""
    try:
        yield
    except Exception:  # noqa: BLE001
        print(f"could not load {what}:")
        traceback.print_exc()


def save_probe(transform: Callable[[Any], Any], folder: Path) -> None:
    """Two pictures that show a shift, another filter or other figures, and what `transform` makes of each."""
    from PIL import Image

    for number, shape in enumerate([(331, 470), (1210, 790)]):
        y, x = np.indices(shape) * 470 / max(shape)
        waves = np.stack([np.sin(x / 5), np.sin(y / 7), np.sin((x + y) / 11)], axis=-1)
        pixels = (128 + 100 * waves).astype(np.uint8)
        expected = np.asarray(transform(Image.fromarray(pixels)), np.float32)
        if expected.ndim == 3:
            np.savez(folder / f"preprocessed{number}.npz", pixels=pixels, expected=expected)
