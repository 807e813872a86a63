"""An STFT is a strided convolution, whose filters are the windowed waves of a DFT."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site, require_small


def rewrite(site: Site) -> None:
    g, signal, step = site.g, site.input(0), int(site.constant(1).item())
    if not (site.optional(2) or site.optional(3)):
        raise Declined("it has neither a window nor a frame length")
    window = site.constant(2) if site.optional(2) else np.ones(int(site.constant(3).item()))
    length = len(window)
    parts = site.size(signal, 2) if site.rank(signal) == 3 else 1
    bins = length // 2 + 1 if site.attr("onesided", 1) else length
    require_small(8 * parts * bins * length, "its filters, with the memory to compute them,")
    # [bins, real and imaginary results, the signal's parts, length]
    waves = np.fft.fft(np.diag(window.astype(np.float64)), axis=0)[:bins, None] * np.array([[1], [1j]])[:parts]
    filters = np.stack([waves.real, waves.imag], axis=1).reshape(2 * bins, parts, length)
    channels = g.transpose(g.reshape(signal.astype(np.float32), [0, -1, parts]), [0, 2, 1])
    spectra = g.op("Conv", channels, g.constant(filters, np.float32), strides=[step])
    site.replace(g.reshape(g.transpose(spectra, [0, 2, 1]), [0, 0, bins, 2]).astype(signal.dtype))


RULE = Rule(("STFT",), rewrite, "became a convolution in FP32")
