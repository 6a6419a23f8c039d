"""Signed angles in the sagittal plane, by the clinical convention: 0 when standing straight."""

from typing import NamedTuple

import numpy as np

from featherpose.analysis.body import SIDES, Body
from featherpose.geometry import Array

Segment = tuple[str, str]

_TRUNK = "shoulder", "hip"

# Each angle turns one segment into another, forwards (1) or backwards (-1), less its neutral value.
_ANGLES: dict[str, tuple[Segment, Segment, int, int]] = {
    "hip_flexion": (_TRUNK, ("hip", "knee"), 1, 0),
    "knee_flexion": (("hip", "knee"), ("knee", "ankle"), -1, 0),
    "ankle_dorsiflexion": (("knee", "ankle"), ("heel", "toe"), 1, 90),
    "shoulder_flexion": (_TRUNK, ("shoulder", "elbow"), 1, 0),
    "elbow_flexion": (("shoulder", "elbow"), ("elbow", "wrist"), 1, 0),
}
# Past what a hinge can do, the limb is turned out of the picture's plane or a point is misplaced.
_POSSIBLE = {"knee_flexion": (-25, 175), "elbow_flexion": (-25, 175)}
_FORESHORTENED = 0.4  # of its usual length, below which a segment has no direction to speak of


class Angle(NamedTuple):
    degrees: Array  # (T,), NaN where it is missing or the view is not from the side
    filled: Array  # (T,) whether it rests on a point that was filled in
    joint: int  # the point to show it at


def signed_angles(body: Body) -> dict[str, Angle]:
    """Flexion is positive and extension negative, whichever way the person faces."""
    angles = {}
    for name, (first, second, direction, neutral) in _ANGLES.items():
        for side in SIDES:
            points = [k for part in first + second if (k := body.index(side, part)) is not None]
            if len(points) == 4:
                turn = _segment(body, side, second) * _segment(body, side, first).conj()
                degrees = direction * body.facing * np.angle(turn, deg=True) - neutral
                joint = points[0 if first[0] == second[0] else 1]
                # An arm overhead passes 180 degrees, and no joint extends by 120.
                degrees = (degrees + 120) % 360 - 120
                low, high = _POSSIBLE.get(name, (-120, 240))
                degrees[(degrees < low) | (degrees > high)] = np.nan
                angles[f"{side}_{name}"] = _angle(body, degrees, points, joint)
    trunk = [body.index(side, part) for part in ("shoulder", "hip") for side in SIDES]
    if (
        body.human
        and any(k is not None for k in trunk[:2])
        and any(k is not None for k in trunk[2:])
    ):
        points = [k for k in trunk if k is not None]
        upright = (body.centre("shoulder") - body.centre("hip")) / 1j
        lean = -body.facing * np.angle(upright, deg=True)
        angles["trunk_lean"] = _angle(body, lean, points, points[0])
    return angles


def _angle(body: Body, degrees: Array, points: list[int], joint: int) -> Angle:
    return Angle(degrees, body.filled[:, points].any(1) & np.isfinite(degrees), joint)


def _segment(body: Body, side: str, ends: Segment) -> Array:
    if ends == _TRUNK:  # its middle line is steadier than either edge
        return body.centre("hip") - body.centre("shoulder")
    vector = body.point(side, ends[1]) - body.point(side, ends[0])
    lengths = np.abs(vector) / body.size
    if np.isnan(lengths).all():
        return vector
    return np.where(lengths > _FORESHORTENED * np.nanpercentile(lengths, 90), vector, np.nan)
