"""Showing samples of more than 8 bits, whose files seldom say how much of their range is used."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from featherpose.geometry import Array

_MOST_SAMPLES = 250_000
_STRAY = 0.1  # the percentage at each end, such as hot pixels, that does not set the scale


class Levels(NamedTuple):
    """The values that are shown as black and as white."""

    black: float
    white: float

    @classmethod
    def of(cls, pictures: Iterable[Array]) -> "Levels":
        """The whole range of 8, 12 or any number of bits, or 0 to 1, if the values fill half of it.

        Otherwise, as in a lab's viewer, they are stretched from the darkest to the brightest.
        """
        ends, whole_numbers = [], True
        for values in pictures:
            step = math.ceil(math.sqrt(values.size / _MOST_SAMPLES))
            some = values[::step, ::step]
            some = some[np.isfinite(some)]
            whole_numbers &= values.dtype.kind != "f"
            if some.size:
                low, high = np.percentile(some, [_STRAY, 100 - _STRAY])
                ends += [low, high] if low < high else [some.min(), some.max()]
        low, high = float(min(ends, default=0)), float(max(ends, default=0))
        bits = 16 if low == high > 255 else 8
        bits = max(bits, math.ceil(math.log2(max(high, 0) + 1)))
        full = 1 if high <= 1 and not whole_numbers else 2**bits - 1
        if low == high or (low >= 0 and high - low >= full / 2):
            return cls(0, full)
        return cls(low, high)

    def apply(self, values: Array) -> Array:
        scaled = ((values - np.float32(self.black)) * (255 / (self.white - self.black))) + 0.5
        return np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
