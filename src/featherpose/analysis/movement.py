"""All that is measured of one person, and its summary as plain data."""

from typing import Any

import numpy as np

from featherpose.analysis.angles import Angle, signed_angles
from featherpose.analysis.body import SIDES, Body
from featherpose.analysis.filtering import period
from featherpose.analysis.gait import Gait, cycles, find_gait
from featherpose.analysis.renaming import leads_twice, with_steady_sides
from featherpose.analysis.repetitions import Repetition, find_repetitions
from featherpose.analysis.tracks import Series
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD

Data = dict[str, Any]

_AT_TURN = 0.1  # of its depth: an angle that is missing at a turn is taken from this near to it
_LEAST_FRAMES = 3  # for a range of motion


def plain(values: Array | float, decimals: int = 2) -> Any:
    """Rounded numbers or lists of them, with None for NaN."""
    array = np.round(np.asarray(values, float), decimals) + 0.0
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


class Movement:
    """`height` is the person's in metres, if known."""

    def __init__(self, series: Series, height: float | None) -> None:
        self.series, self.body = series, Body(series)
        if leads_twice(self.body):
            self.series = series = with_steady_sides(series)
            self.body = Body(series)
        self.height = np.nan if height is None else height
        self.unit = "px" if height is None else "m"
        self.scale = 1.0 if height is None else height / float(np.median(self.body.size))
        """Units to a pixel."""
        self.angles = signed_angles(self.body)
        self.gait = self.exercise = None
        if self.body.human:
            self.gait = find_gait(self.body)
            times = series.times
            stepping = self.gait.frames(times) if self.gait else np.zeros(len(times), bool)
            # A count needs no exact places, and points are least sure at the bottom of a movement.
            self.exercise = find_repetitions(Body(series, KEYPOINT_THRESHOLD), stepping)

    def summary(self) -> Data:
        series, found = self.series, self.exercise.repetitions if self.exercise else []
        side_on = self.body.side_on[series.seen].mean() if self.body.human else np.nan
        return {
            "id": series.id,
            "start": plain(series.times[0], 3),
            "end": plain(series.times[-1], 3),
            "frames": len(series.times),
            "missing": plain(1 - series.seen.mean(), 3),
            "side_view": plain(side_on, 3),
            "height_m": plain(self.height, 3),
            "repetitions": len(found),
            "repetition_signal": self.exercise.signal if self.exercise else None,
            "repetition_list": [self._repetition(each) for each in found],
            "angles": {name: _range(angle) for name, angle in self.angles.items()},
            "left_minus_right": self._differences(),
            "gait": self._gait(self.gait) if self.gait else None,
            "unit": self.unit,
            "points": self._points(),
            "notes": self._notes(),
        }

    def _repetition(self, found: Repetition) -> Data:
        assert self.exercise is not None
        rows = np.arange(*np.searchsorted(self.series.times, [found.start, found.end]))
        values = self.exercise.values
        rows = rows[np.abs(values[rows] - values[found.row]) < _AT_TURN * found.depth]
        rows = rows[np.argsort(np.abs(rows - found.row))]
        return {
            "start": plain(found.start, 3),
            "time": plain(found.turn, 3),
            "end": plain(found.end, 3),
            "out_seconds": plain(found.turn - found.start, 3),
            "back_seconds": plain(found.end - found.turn, 3),
            "depth": plain(found.depth, 3),
            "depth_m": plain(found.depth * self.height, 3),
            "angles": {name: _first_known(x.degrees[rows]) for name, x in self.angles.items()},
        }

    def _differences(self) -> Data:
        """Of the ranges of motion, over the frames that show both sides."""
        differences = {}
        for name in dict.fromkeys(name.partition("_")[2] for name in self.angles):
            if all(f"{side}_{name}" in self.angles for side in SIDES):
                pair = np.array([self.angles[f"{side}_{name}"].degrees for side in SIDES])
                both = pair[:, np.isfinite(pair).all(0)]
                # A side that shows in only part of the movement has only part of its range.
                enough = both.shape[1] >= max(_LEAST_FRAMES, 0.7 * np.isfinite(pair).any(0).sum())
                differences[name] = plain(np.subtract(*np.ptp(both, 1)), 1) if enough else None
        return differences

    def _gait(self, gait: Gait) -> Data:
        sides = np.array([step.side for step in gait.steps])
        seconds = np.array([step.end - step.start for step in gait.steps])
        metres = np.array([step.length for step in gait.steps]) * self.height
        known = np.isfinite(metres)
        speed = metres[known].sum() / seconds[known].sum() if known.any() else np.nan
        mean_cycles = {}
        for name, angle in self.angles.items():
            strides = gait.strides("left" if name.startswith("left") else "right")
            if len(found := cycles(self.series.times, angle.degrees, strides)):
                mean, spread = plain(found.mean(0), 1), plain(found.std(0), 1)
                mean_cycles[name] = {"strides": len(found), "mean": mean, "sd": spread}
        return {
            "steps": len(gait.strikes),
            "cadence": plain(60 / seconds.mean(), 1),
            "step_seconds": _by_side(seconds, sides),
            "step_length_m": _by_side(metres[known], sides[known]),
            "speed_m_s": plain(speed),
            "step_list": [
                {"side": side, "start": plain(start, 3), "time": plain(end, 3)}
                | {"seconds": plain(end - start, 3), "length_m": plain(length * self.height, 3)}
                for side, start, end, length in gait.steps
            ],
            "cycles": mean_cycles,
        }

    def _points(self) -> Data:
        points = {}
        for k, name in enumerate(self.series.skeleton.names):
            speeds = self.body.speeds[:, k] * self.scale
            speeds = speeds[np.isfinite(speeds)]
            points[name] = {
                "missing": plain(np.isnan(self.body.points[:, k]).mean(), 3),
                "filled": plain(self.body.filled[:, k].mean(), 3),
                "mean_speed": plain(speeds.mean()) if len(speeds) else None,
                "top_speed": plain(speeds.max()) if len(speeds) else None,
            }
        return points

    def _notes(self) -> list[str]:
        body, seen = self.body, self.series.seen
        if not body.human:
            return ["The skeleton has no human arm or leg, so it gets only positions and speeds."]
        side_on, notes = body.side_on[seen].mean(), []
        if not side_on or (side_on < 0.5 and np.isnan(body.facing).all()):
            notes.append(
                "The view is not from the side, so flexion, trunk lean and steps would mean "
                "nothing, and are left out."
            )
        elif np.isnan(body.facing).all():
            notes.append("Nothing shows which way the person faces, so no angle has a sign.")
        else:
            if side_on < 0.98:
                notes.append(
                    f"The view is not from the side in {1 - side_on:.0%} of the frames. Angles and "
                    "steps are left out there."
                )
            notes.append(
                "From the side, the clip cannot tell for sure which limb is the left one. Each "
                "keeps its name, but the two names may be exchanged: orange should be the "
                "person's left."
            )
            if not self.gait:
                notes.append("No walking or running was found.")
        if self.gait and self.gait.treadmill:
            notes.append(
                "The ground moves in the picture, as on a treadmill, so lengths and speed are "
                "taken against the foot that stands on it."
            )
        if not self.exercise:
            notes.append(f"No repeated movement was found{', besides steps' * bool(self.gait)}.")
        if (rate := 1 / period(self.series.times)) < 9.5:
            notes.append(f"At {rate:.2g} frames a second, fast movement falls between frames.")
        return notes


def _first_known(degrees: Array) -> float | None:
    return next(iter(plain(degrees[np.isfinite(degrees)], 1)), None)


def _range(angle: Angle) -> Data:
    """A straight line across a gap may cut a corner, so only measured frames give extremes."""
    known = angle.degrees[np.isfinite(angle.degrees) & ~angle.filled]
    low, high = (known.min(), known.max()) if len(known) >= _LEAST_FRAMES else (np.nan, np.nan)
    return {
        "min": plain(low, 1),
        "max": plain(high, 1),
        "range": plain(high - low, 1),
        "missing": plain(np.isnan(angle.degrees).mean(), 3),
    }


def _by_side(values: Array, sides: Array) -> Data:
    """`asymmetry` is Robinson's symmetry index: left less right, in percent of their mean."""
    left, right = (values[sides == side].mean() if side in sides else np.nan for side in SIDES)
    asymmetry = 200 * (left - right) / (left + right) if left + right > 0 else np.nan
    return {"left": plain(left, 3), "right": plain(right, 3), "asymmetry": plain(asymmetry, 1)}
