"""The one-euro filter (Casiez, Roussel and Vogel, 2012), for the points of one person."""

import math

import numpy as np

from featherpose.geometry import Array

MIN_CUTOFF = 1.0
"""Hertz, at rest. Lower removes more jitter."""

BETA = 12.0
"""Hertz added for each body length a second of speed. Higher lags less."""

_SPEED_CUTOFF = 2.0


def _blend(cutoff: Array | float, seconds: float) -> Array | float:
    return 1 / (1 + 1 / (2 * math.pi * cutoff * seconds))


class OneEuro:
    """A low-pass filter that opens up with speed.

    It runs on real time and in body lengths, so neither frame rate nor resolution changes it.
    """

    def __init__(self, points: Array) -> None:
        self.points = points.astype(float)
        self._raw = self.points
        self._velocity = np.zeros_like(self.points)

    def update(self, points: Array, seconds: float, length: float, fresh: Array) -> Array:
        """Take (K, 2) points, `seconds` after the last. Those marked `fresh` start anew."""
        measured = np.where(fresh[:, None], 0, (points - self._raw) / seconds / length)
        self._velocity += _blend(_SPEED_CUTOFF, seconds) * (measured - self._velocity)
        cutoff = MIN_CUTOFF + BETA * np.linalg.norm(self._velocity, axis=1, keepdims=True)
        blend = np.where(fresh[:, None], 1, _blend(cutoff, seconds))
        self._raw, self.points = points, self.points + blend * (points - self.points)
        return self.points
