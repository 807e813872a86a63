"""Whisper's log-mel spectrogram."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array

#: Slaney's mel scale is linear up to this frequency, which is so many mels, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS = 1000, 15
_LOG_STEP = math.log(6.4) / 27
#: Whisper keeps this many decades of power below a clip's loudest, and its filters end at this frequency.
_DECADES, _HIGHEST_HERTZ = 8, 8000


class LogMel(Record):
    bins: int
    window: int
    """The length of each Fourier transform, in steps of the waveform."""
    hop: int

    def of(self, clip: Array, rate: int) -> Array:
        """`[bins, len(clip) // hop]`."""
        frames = sliding_window_view(np.pad(clip, self.window // 2, "reflect"), self.window)[:: self.hop]
        hann = np.hanning(self.window + 1)[:-1]
        power = np.abs(np.fft.rfft(frames[: len(clip) // self.hop] * hann)) ** 2
        decades = np.log10(np.maximum(self._filters(rate) @ power.T, 1e-10))
        return np.asarray((np.maximum(decades, decades.max() - _DECADES) + 4) / 4, np.float32)

    def _filters(self, rate: int) -> Array:
        """Triangles of equal area, evenly spaced in mels."""
        mels = np.linspace(0, _KNEE_MELS + math.log(_HIGHEST_HERTZ / _KNEE_HERTZ) / _LOG_STEP, self.bins + 2)
        edges = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))
        hertz = np.fft.rfftfreq(self.window, 1 / rate)
        triangles = [np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(self.bins)]
        return np.asarray(np.array(triangles) * 2 / (edges[2:] - edges[:-2])[:, None])
