"""Cleaning the paths of points: outliers, short gaps and noise."""

import numpy as np
from scipy import ndimage, signal

from featherpose.geometry import Array

CUTOFF = 6.0
"""Hertz. The usual limit for human movement (Winter, 2009)."""

LONGEST_GAP = 0.25
"""Seconds. A point that is missing for longer stays missing."""

MISSING = complex(np.nan, np.nan)

_LEAST_OUTLIER = 0.06  # body lengths


def period(times: Array) -> float:
    """The usual seconds between frames."""
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0


def window(times: Array, seconds: float, least: int = 1) -> int:
    """The odd number of frames that span about this long."""
    return max(least, min(int(seconds / period(times)), len(times)) | 1)


def bridged(times: Array, values: Array) -> Array:
    """(T,) values with every gap crossed by a straight line. All NaN stays so."""
    known = np.isfinite(values)
    return np.interp(times, times[known], values[known]) if known.any() else values


def running_median(times: Array, values: Array, seconds: float) -> Array:
    return ndimage.median_filter(bridged(times, values), window(times, seconds), mode="mirror")


def mean_of_known(values: Array) -> Array:
    """The mean along the first axis of what is not NaN, or else NaN."""
    known = np.isfinite(values)
    return (
        np.where(known, values, 0).sum(0) * np.where(known.any(0), 1, np.nan) / known.sum(0).clip(1)
    )


def outliers(times: Array, path: Array, length: float) -> Array:
    """Where a (T,) complex path leaps away and back, by Hampel's test on 0.2 s around it."""
    size = window(times, 0.2, least=5)
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(bridged(times, path), size // 2, "reflect"), size
    )
    known = np.flatnonzero(np.isfinite(path))
    found = np.zeros(len(path), bool)
    for rows in np.array_split(known, 1 + len(known) * size // 1_000_000):
        near = around[rows]
        distances = np.abs(near - (np.median(near.real, 1) + 1j * np.median(near.imag, 1))[:, None])
        limit = np.maximum(_LEAST_OUTLIER * length, 4 * np.median(distances, 1))
        found[rows] = distances[:, size // 2] > limit
    return found


def short_gaps(times: Array, known: Array) -> Array:
    """The unknown frames that lie in a gap of at most `LONGEST_GAP`."""
    before = np.maximum.accumulate(np.where(known, times, -np.inf))
    after = np.minimum.accumulate(np.where(known, times, np.inf)[::-1])[::-1]
    return ~known & (after - before - period(times) <= LONGEST_GAP + 1e-6)


def low_pass(times: Array, values: Array) -> Array:
    """A Butterworth filter of order 2, run forwards and backwards so that it adds no lag.

    Frames may be unevenly spaced. Below about 13 frames a second there is nothing to remove.
    """
    step = period(times)
    cutoff = CUTOFF / 0.802  # two passes are then 3 dB down at CUTOFF
    if len(times) < 4 or CUTOFF * step > 0.45:
        return values
    # Twice the rate leaves room for the cutoff. A long pause in the clock needs no samples.
    clock = np.concatenate([[0], np.diff(times).clip(max=10 * step).cumsum()])
    even, spacing = np.linspace(0, clock[-1], 2 * round(clock[-1] / step) + 1, retstep=True)
    sections = signal.butter(2, cutoff, fs=1 / spacing, output="sos")
    padding = min(len(even) - 1, round(0.5 / spacing))
    smooth = signal.sosfiltfilt(sections, np.interp(even, clock, values), padlen=padding)
    return np.interp(clock, even, smooth)


def clean(times: Array, path: Array, length: float) -> tuple[Array, Array]:
    """A (T,) complex path without outliers, short gaps or noise, and which frames were filled.

    `length` is the body's, in the path's unit.
    """
    known = np.isfinite(path) & ~outliers(times, path, length)
    if not known.any():
        return np.full(len(path), MISSING), known
    filled = short_gaps(times, known)
    smooth = low_pass(times, bridged(times, np.where(known, path, MISSING)))
    return np.where(known | filled, smooth, MISSING), filled
