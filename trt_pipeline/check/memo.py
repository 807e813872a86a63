"""Running a model once for each batch, however many stages ask."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np

from trt_pipeline.inputs.cases import sample_count
from trt_pipeline.shapes import Tensors
from trt_pipeline.tasks.answers import Row, rows_of

#: Outputs are kept up to this size, and computed again beyond it.
_MOST_BYTES = 128 << 20


class Memo:
    """A model that remembers its outputs by the contents of its inputs."""

    def __init__(self, run: Callable[[Tensors], Tensors]) -> None:
        self._run, self._room = run, _MOST_BYTES
        self._batches: dict[tuple[bytes, ...], Tensors] = {}
        self._rows: dict[bytes, Row] = {}
        self._latest: tuple[Tensors, Tensors] | None = None

    def __call__(self, feeds: Tensors) -> Tensors:
        if self._latest and self._latest[0] is feeds:
            return self._latest[1]
        digests = _digests(feeds)
        if digests in self._batches:
            return self._batches[digests]
        outputs = self._run(feeds)
        self._latest = feeds, outputs
        if (size := sum(values.nbytes for values in outputs.values())) <= self._room:
            self._batches[digests], self._room = outputs, self._room - size
            self._rows |= dict(zip(digests, rows_of(feeds, outputs), strict=True))
        return outputs

    def rows(self, feeds: Tensors) -> list[Row]:
        """Each sample's outputs, from whichever batch has held it. What is computed here is not kept."""
        digests = _digests(feeds)
        if all(digest in self._rows for digest in digests):
            return [self._rows[digest] for digest in digests]
        return rows_of(feeds, self._run(feeds))


def _digests(feeds: Tensors) -> tuple[bytes, ...]:
    """One for each sample. An input that has no batch axis belongs to all of them."""
    slots = sample_count(feeds)
    hashes = [hashlib.sha256() for _ in range(slots)]
    for name, values in sorted(feeds.items()):
        for slot, digest in enumerate(hashes):
            row = values[slot : slot + 1] if values.shape[:1] == (slots,) else values
            digest.update(repr((name, row.shape, row.dtype)).encode())
            digest.update(np.ascontiguousarray(row.astype(str) if row.dtype == object else row).view(np.uint8).data)
    return tuple(digest.digest() for digest in hashes)
