"""Finding repetitions without being told the exercise.

Many signals are tried, such as the height of the hips over the ankles. The one whose swings are
widest and fill the most time is counted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import signal

from featherpose.analysis.body import SIDES, Body
from featherpose.analysis.filtering import bridged, mean_of_known
from featherpose.analysis.gait import MOST_BOUNCE
from featherpose.geometry import Array

LEAST_DEPTH = 0.05
"""In standing heights. A smaller swing is sway or noise."""

_LEAST_SHARE, _MOST_SHARE = 0.4, 3.0  # of the usual swing, for one to count
_AT_REST = 0.05  # of a swing: this near to its resting level, a repetition is nearly over
_LEAST_SECONDS, _LONGEST_SECONDS = 0.25, 60.0
_MOST_DRIFT = 0.45  # of their depth, by which two repetitions' turns and rests differ in all
_MOST_TRAVEL = 0.25  # standing heights, in one swing of a limb or a slight one of the trunk
_ALIKE = 0.85  # the cosine between two repetitions' changes of pose


class Repetition(NamedTuple):
    start: float  # seconds
    turn: float
    end: float
    depth: float  # standing heights
    row: int  # of the turn


class Exercise(NamedTuple):
    signal: str
    values: Array  # (T,) standing heights
    repetitions: list[Repetition]


def find_repetitions(body: Body, excluded: Array) -> Exercise | None:
    """None unless one movement is made at least twice, outside the (T,) `excluded` frames."""
    best, most = None, 0.0
    for name, pixels, weight in _signals(body):
        values = np.where(excluded, np.nan, pixels / body.size)
        if np.isfinite(values).sum() < 5:
            continue
        # A movement away from rest and back is whole once more often than its reverse is.
        # Failing that, rest is where the clip begins, ends and mostly stays, by two votes of three.
        known = values[np.isfinite(values)]
        rest = np.median([known[0], known[-1], np.median(known)])
        sign = 1 if rest < np.percentile(known, [2, 98]).mean() else -1
        ways = {way: _swings(body.times, way * values) for way in (sign, -sign)}
        way, found = max(ways.items(), key=lambda item: len(item[1]))
        found = _repeated(body, way * bridged(body.times, values), found)
        slight = np.median([each.depth for each in found] or 0) < MOST_BOUNCE
        if (slight or name.startswith(SIDES)) and _travel(body, found) > _MOST_TRAVEL:
            continue  # somebody who walks, seen from where steps are not found
        score = weight * sum(each.depth * (each.end - each.start) for each in found)
        if score > most:
            best, most = Exercise(name, values, found), score
    return best


def _signals(body: Body) -> Iterator[tuple[str, Array, float]]:
    """Names, pixels and weights. The trunk is placed most surely, and the camera may move."""
    for part, base in (("hip", "ankle"), ("shoulder", "ankle"), ("shoulder", "hip")):
        height = (body.centre(part) - body.centre(base)).imag
        yield f"{part}s above {base}s", height, 1.3 if part == "hip" else 1.0
    for part in ("hip", "shoulder"):
        height = body.centre(part).imag
        if np.isfinite(height).any():
            yield f"{part}s in the picture", height - np.nanmin(height), 0.7
    for side in SIDES:
        for part, base in (("wrist", "shoulder"), ("ankle", "hip"), ("knee", "hip")):
            reach = body.point(side, part) - body.point(side, base)
            yield f"{side} {part} above {base}", reach.imag, 0.6
            yield f"{side} {part} beside {base}", reach.real, 0.5


def _travel(body: Body, swings: list[Repetition]) -> float:
    """Standing heights that the hips usually move by, from a swing's start to its end."""
    if not swings:
        return 0.0
    hips = bridged(body.times, body.centre("hip"))
    start, end = np.interp([(s.start, s.end) for s in swings], body.times, hips).T
    return float(np.median(np.abs(end - start) / body.size[[s.row for s in swings]]))


def _swings(times: Array, values: Array) -> list[Repetition]:
    """Each rise and return."""
    whole = bridged(times, values)
    peaks, about = signal.find_peaks(whole, prominence=LEAST_DEPTH, wlen=_reach(times))
    if len(peaks) < 2:
        return []
    # Weighted by size, so that many small sways do not set the standard, nor one great lurch.
    sizes = np.sort(about["prominences"])
    usual = min(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)], sizes[-2])
    peaks = peaks[about["prominences"] >= _LEAST_SHARE * usual]
    # Two equal peaks both have the full prominence, however slight the dip between them.
    dips = np.minimum.reduceat(whole, peaks)[:-1]
    apart = np.minimum(whole[peaks[:-1]], whole[peaks[1:]]) - dips >= _LEAST_SHARE * usual
    peaks = peaks[np.append(True, apart)]
    bounds = [0, *peaks, len(whole) - 1]
    found = []
    for before, peak, after in zip(bounds, bounds[1:], bounds[2:], strict=False):
        (start, rise), (end, fall) = (
            _rest(times[rows], whole[rows])
            for rows in (np.arange(peak, before - 1, -1), np.arange(peak, after + 1))
        )
        during = values[np.searchsorted(times, start) : np.searchsorted(times, end) + 1]
        if _LEAST_SECONDS <= end - start <= _LONGEST_SECONDS and np.isfinite(during).mean() > 0.5:
            found.append(Repetition(start, float(times[peak]), end, max(rise, fall), int(peak)))
    deepest = _MOST_SHARE * np.median([each.depth for each in found] or 0)
    return [each for each in found if each.depth <= deepest]


def _reach(times: Array) -> int:
    """How many frames a peak's bases are sought in, which keeps the search linear."""
    return max(3, 2 * int(np.searchsorted(times, times[0] + _LONGEST_SECONDS)) + 1)


def _rest(times: Array, values: Array) -> tuple[float, float]:
    """When values that lead away from a peak come to rest, and how far they have fallen."""
    fallen = values[0] - values
    lowest = np.maximum.accumulate(fallen)
    # The first valley is the rest, though the person may later go lower for another reason.
    mostly = int(np.argmax(lowest >= 0.7 * lowest[-1]))
    depth = float(lowest[min(len(lowest) - 1, 2 * mostly + 1)])
    row = int(np.argmax(lowest >= (1 - _AT_REST) * depth))
    # The rest of the way is slow. It ends where the fall does, or else is a drift.
    falling = np.diff(fallen[row : round(1.5 * row) + 1]) > 1e-4 * depth
    return float(times[row + int(np.argmin(np.append(falling, False)))]), depth


def _repeated(body: Body, values: Array, swings: list[Repetition]) -> list[Repetition]:
    """All the swings, if most of them move the whole body as a neighbouring one does."""
    if len(swings) < 2:
        return []
    moves = np.array([_change_of_pose(body, swing) for swing in swings])
    seconds = np.array([s.end - s.start for s in swings])
    depths = np.array([s.depth for s in swings])
    levels = np.array([(values[s.row], values[s.row] - s.depth) for s in swings])
    alike = np.zeros(len(swings), bool)
    for lag in (1, 2):  # left and right may take turns
        pair = np.array([moves[lag:], moves[:-lag]])
        pair = np.where(np.isfinite(pair).all(0), pair, 0)
        same = (pair[0] * pair[1].conj()).sum(1).real > _ALIKE * np.linalg.norm(pair, axis=2).prod(
            0
        )
        same &= np.abs(np.log(seconds[lag:] / seconds[:-lag])) < np.log(2.5)
        drift = np.abs(levels[lag:] - levels[:-lag]).sum(1)
        same &= drift < _MOST_DRIFT * (depths[lag:] + depths[:-lag]) / 2
        alike[lag:] |= same
        alike[:-lag] |= same
    return swings if alike.mean() > 0.7 else []


def _change_of_pose(body: Body, swing: Repetition) -> Array:
    """(K,) moves from the swing's ends to around its turn, or NaN for a point that is missing."""
    anchors = swing.start, swing.turn, swing.end
    rows = np.searchsorted(body.times, np.interp([0, 0.15, 0.75, 1.25, 1.85, 2], range(3), anchors))
    start, turn, end = (mean_of_known(body.points[a : b + 1]) for a, b in rows.reshape(3, 2))
    return turn - mean_of_known(np.array([start, end]))
