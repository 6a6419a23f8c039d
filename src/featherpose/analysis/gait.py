"""Steps in walking and running, seen from the side.

A foot strikes when it is farthest ahead of the hips (Zeni, Richards and Higginson, 2008).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import signal

from featherpose.analysis.body import SIDES, Body
from featherpose.analysis.filtering import bridged, period, window
from featherpose.geometry import Array
from featherpose.tracking.sides import LONGEST_PERIOD

_LEAST_SWING = 0.08  # standing heights that a foot travels against the hips
MOST_BOUNCE = 0.13  # standing heights that the hips sink by; a lunge goes deeper
_MOST_LEAN = 45  # degrees
_UNEVEN = 1.8  # times the shortest step
_PAUSE = 2.0  # times the usual step


class Strike(NamedTuple):
    time: float
    side: str
    row: int


class Step(NamedTuple):
    """From one foot's strike to that of the other, whose `side` it has."""

    side: str
    start: float
    end: float
    length: float  # standing heights


class Gait(NamedTuple):
    strikes: list[Strike]
    steps: list[Step]
    treadmill: bool  # or a camera that follows: the ground moves in the picture

    def strides(self, side: str) -> list[tuple[float, float]]:
        """The start and end of each whole cycle of one leg."""
        pairs = pairwise(self.steps)
        return [(a.start, b.end) for a, b in pairs if a.end == b.start and b.side == side]

    def frames(self, times: Array) -> Array:
        """Which of `times` lie in a step, or within a step of one."""
        during = np.zeros(len(times), bool)
        for _, start, end, _ in self.steps:
            during[slice(*np.searchsorted(times, [2 * start - end, 2 * end - start]))] = True
        return during


def find_gait(body: Body) -> Gait | None:
    """None unless the feet strike in turn at least three times running."""
    if period(body.times) > LONGEST_PERIOD:
        return None
    hips, ankles = body.centre("hip"), {side: body.point(side, "ankle") for side in SIDES}
    ahead = {side: body.facing * (x - hips).real / body.size for side, x in ankles.items()}
    lean = np.abs(np.angle((body.centre("shoulder") - hips) / 1j, deg=True))
    strikes = sorted(
        strike
        for side, other in (SIDES, SIDES[::-1])
        for strike in _strikes(body.times, ahead[side], side)
        if not ahead[side][strike.row] - ahead[other][strike.row] < _LEAST_SWING / 2
        and not lean[strike.row] > _MOST_LEAN
    )
    standing = np.fmax(*((hips - x).imag / body.size for x in ankles.values()))

    def is_step(a: Strike, b: Strike) -> bool:
        heights, facing = standing[a.row : b.row + 1], body.facing[a.row : b.row + 1]
        whole = np.isfinite(heights).mean() > 0.7 and (facing == facing[0]).all()
        return a.side != b.side and whole and np.nanmax(heights) - np.nanmin(heights) < MOST_BOUNCE

    pairs = [(a, b) for a, b in pairwise(strikes) if a.row < b.row and is_step(a, b)]
    if pairs:
        longest = _PAUSE * np.median([b.time - a.time for a, b in pairs])
        pairs = [(a, b) for a, b in pairs if b.time - a.time <= longest]
    firsts, seconds = {a for a, _ in pairs}, {b for _, b in pairs}
    pairs = [(a, b) for a, b in pairs if a in seconds or b in firsts]
    seconds_each = [b.time - a.time for a, b in pairs]
    # Among so few, one strike that is misplaced behind a passer-by would set every figure.
    if not pairs or (len(pairs) < 4 and max(seconds_each) > _UNEVEN * min(seconds_each)):
        return None

    belt = _ground_speed(body, ahead, hips, pairs)
    places = {side: bridged(body.times, path.real.copy()) for side, path in ankles.items()}
    steps = []
    for a, b in pairs:
        first, second = (np.interp(x.time, body.times, places[x.side]) for x in (a, b))
        length = body.facing[b.row] * (second - first) / body.size[b.row] + belt * (b.time - a.time)
        steps.append(Step(b.side, a.time, b.time, float(length)))
    return Gait(sorted({strike for pair in pairs for strike in pair}), steps, belt > 0)


def cycles(times: Array, values: Array, strides: list[tuple[float, float]]) -> Array:
    """(N, 101) values from 0% to 100% of each stride in which nearly all of them are known."""
    if not strides:
        return np.empty((0, 101))
    starts, ends = np.array(strides).T
    at = np.linspace(starts, ends, 101, axis=1)
    whole = np.isfinite(np.interp(at, times, values)).mean(1) >= 0.85
    return np.interp(at[whole], times, bridged(times, values))


def _strikes(times: Array, ahead: Array, side: str) -> list[Strike]:
    whole = bridged(times, ahead)
    if np.isnan(whole).any():
        return []
    reach = window(times, 30, least=3)
    rows, _ = signal.find_peaks(whole, prominence=_LEAST_SWING, wlen=reach)
    rows = rows[np.isfinite(ahead[rows])]
    # The top of a peak is flat and noisy. Its middle, a little lower, also lies between frames.
    *_, before, after = signal.peak_widths(whole, rows, rel_height=0.1, wlen=reach)
    at = np.interp((before + after) / 2, np.arange(len(times)), times)
    return [Strike(time, side, row) for time, row in zip(at.tolist(), rows.tolist(), strict=True)]


def _ground_speed(
    body: Body, ahead: dict[str, Array], hips: Array, pairs: list[tuple[Strike, Strike]]
) -> float:
    """How fast the ground runs backwards in the picture, in heights a second. Mostly it is 0."""
    travel, stance = [], []
    for a, b in pairs:
        moved = body.facing[a.row] * (hips[b.row] - hips[a.row]).real / body.size[a.row]
        travel.append(moved / (body.times[b.row] - body.times[a.row]))
        # The foot that has struck is on the ground as it passes under the hips.
        rows = slice(a.row, b.row + 1)
        under = np.nanargmin(np.abs(ahead[a.side][rows]))
        stance.append(-np.gradient(ahead[a.side][rows], body.times[rows])[under])
    over_ground = np.median(np.nan_to_num(stance))
    in_picture = np.median(travel)
    return float(over_ground - in_picture) if in_picture < 0.3 * over_ground else 0.0
