"""Running a model once for each batch, however many stages ask."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

from trt_pipeline.shapes import BatchAxes, Tensors, sample_count, take_samples
from trt_pipeline.tasks.rows import Row, rows_of

#: Outputs are kept up to this size, and computed again beyond it.
_MOST_BYTES = 128 << 20


class Memo:
    """A model that remembers its outputs by the contents of its inputs."""

    def __init__(self, run: Callable[[Tensors], Tensors], batch_axes: BatchAxes) -> None:
        self._run, self._batch_axes, self._room = run, batch_axes, _MOST_BYTES
        self._batches: dict[tuple[bytes, ...], Tensors] = {}
        self._rows: dict[bytes, Row] = {}
        self._latest: tuple[Tensors, Tensors] | None = None

    def __call__(self, feeds: Tensors) -> Tensors:
        if self._latest and self._latest[0] is feeds:
            return self._latest[1]
        digests = _digests(feeds, self._batch_axes)
        if digests in self._batches:
            return self._batches[digests]
        outputs = self._run(feeds)
        self._latest = feeds, outputs
        if (size := sum(values.nbytes for values in outputs.values())) <= self._room:
            self._batches[digests], self._room = outputs, self._room - size
            self._rows |= dict(zip(digests, rows_of(feeds, outputs, self._batch_axes), strict=True))
        return outputs

    def afresh(self, feeds: Tensors) -> Tensors:
        """For inputs that will not come again, such as a state."""
        return self._run(feeds)

    def rows(self, feeds: Tensors) -> list[Row]:
        """Each sample's outputs, from whichever batch has held it. What is computed here is not kept."""
        digests = _digests(feeds, self._batch_axes)
        if all(digest in self._rows for digest in digests):
            return [self._rows[digest] for digest in digests]
        return rows_of(feeds, self._run(feeds), self._batch_axes)


def _digests(feeds: Tensors, batch_axes: BatchAxes) -> tuple[bytes, ...]:
    """One for each sample. An input that has no batch axis belongs to all of them."""
    count = sample_count(feeds, batch_axes)
    if count == 1:
        return (feeds_digest(feeds),)
    return tuple(feeds_digest(take_samples(feeds, batch_axes, [slot])) for slot in range(count))


def feeds_digest(feeds: Tensors) -> bytes:
    digest = hashlib.sha256()
    for name, values in sorted(feeds.items()):
        digest.update(repr((name, values.shape, values.dtype)).encode())
        digest.update((values.astype(str) if values.dtype == object else values).tobytes())
    return digest.digest()
