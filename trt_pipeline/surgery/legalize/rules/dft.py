"""A DFT is a product with a matrix, whose rows are the transforms of the unit signals."""

from __future__ import annotations

import numpy as np

from trt_pipeline.shapes import Array
from trt_pipeline.surgery.legalize.axes import cut, move_axis
from trt_pipeline.surgery.legalize.rule import Rule, Site, require_small


def rewrite(site: Site) -> None:
    g, x = site.g, site.input(0)
    rank = site.rank(x)
    axis = int(site.constant(2).item()) if site.optional(2) else site.attr("axis", 1 if g.model.opset < 20 else -2)
    size, parts = site.size(x, axis), site.size(x, -1)
    length = int(site.constant(1).item()) if site.optional(1) else None
    if length and length < size:  # a weight of zero would not hide an infinity
        x, size = cut(x, axis, 0, length), length
    require_small(size * parts * (length or size) * 8, "its matrix, with the memory to compute it,")
    matrix = _matrix(size, parts, length, bool(site.attr("inverse", 0)), bool(site.attr("onesided", 0)))
    signals = g.reshape(move_axis(x, rank, axis, -2), [0] * (rank - 2) + [size * parts])
    spectra = g.reshape(signals @ matrix.reshape(size * parts, -1), [0] * (rank - 2) + list(matrix.shape[1:]))
    site.replace(move_axis(spectra, rank, -2, axis))


def _matrix(size: int, parts: int, length: int | None, inverse: bool, onesided: bool) -> Array:
    """`[size * parts, results, their parts]`, where the parts are real and imaginary."""
    units = np.kron(np.eye(size), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        return np.fft.irfft(units, length)[..., None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)
    spectra = spectra[:, : spectra.shape[1] // 2 + 1] if onesided else spectra
    return np.stack([spectra.real, spectra.imag], axis=-1)


RULE = Rule(("DFT",), rewrite, "became a matrix product", "a DFT of length n takes n^2 work and weights, not n log n")
