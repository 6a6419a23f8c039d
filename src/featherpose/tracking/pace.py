"""Whether limbs move so slowly that some frames of a file need not be observed."""

import math

import numpy as np

from featherpose.inference.orientation import Orientation
from featherpose.poses import Poses
from featherpose.tracking.between import limb_moves

CROWD = 4
"""People from whom a scene is a crowd."""

_CALM_SPEEDS = 0.6, 1.3  # body lengths a second: up to a slow walk, and in a crowd up to a run
_CALM_SECONDS = 0.2

Move = tuple[Poses, Poses]
"""One person in the last observed frame, and in this one."""


class Pace:
    def __init__(self) -> None:
        self._time = self._hurried = -math.inf

    @property
    def calm(self) -> bool:
        return self._time - self._hurried > _CALM_SECONDS

    def note(self, moves: list[Move], time: float) -> None:
        period, self._time = time - self._time, time
        if math.isinf(period) or (moves and _hurried(moves, period)):
            self._hurried = time


def _hurried(moves: list[Move], period: float) -> bool:
    """By each person's second fastest point, since one may leap by mistake."""
    before, after = map(Poses.join, zip(*moves, strict=True))
    lengths = np.sort(limb_moves(before, after), 1)[:, -2:].min(1)
    # Over a short period, the network's own jitter would look fast.
    speeds = lengths / max(period, 0.05)
    if len(moves) >= CROWD:
        return bool(np.median(speeds) > _CALM_SPEEDS[1])
    # The network reads lying people worst, and their joints are held from frame to frame.
    turns = Orientation(after.skeleton).quarter_turns(after.keypoints, after.keypoint_scores)
    return bool(speeds.max() > _CALM_SPEEDS[0] or turns.any())
