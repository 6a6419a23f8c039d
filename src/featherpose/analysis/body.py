"""One person's cleaned points, and what follows from them: size, view and facing.

Points are complex numbers, in pixels, with x to the right and y up.
"""

import re
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import ndimage

from featherpose.analysis import filtering
from featherpose.analysis.filtering import MISSING, bridged, mean_of_known, running_median
from featherpose.analysis.tracks import Series
from featherpose.geometry import Array
from featherpose.poses import ANGLE_THRESHOLD, KEYPOINT_THRESHOLD
from featherpose.skeleton import Skeleton

SIDES = ("left", "right")

# Lengths as shares of standing height (Drillis and Contini, 1966).
_UPRIGHT = {("shoulder", "hip"): 0.288, ("hip", "knee"): 0.245, ("knee", "ankle"): 0.246}
_ARM = {("shoulder", "elbow"): 0.186, ("elbow", "wrist"): 0.146}
_STRETCHED = 1.25
_ON_THE_SPOT = 0.07  # heights by which the feet may shift
_SPELLINGS = {"toe": ("big_toe", "toe", "foot_index", "toes")}
_SIDE_ON = 0.14  # the most that the shoulders lie apart, in heights; from the front it is 0.21


def is_human(skeleton: Skeleton) -> bool:
    """Whether it has a human arm or leg. A hind leg beside a tail or a paw is neither."""
    limbs = ("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist")
    beastly = any(
        re.search("tail(?!bone)|paw|hoof|wing|withers", name.lower()) for name in skeleton.names
    )
    return not beastly and any(
        None not in skeleton.find(f"{side}_{part}" for part in limb)
        for side in SIDES
        for limb in limbs
    )


class Body:
    def __init__(self, series: Series, min_score: float = ANGLE_THRESHOLD) -> None:
        self.series, self.times, self.skeleton = series, series.times, series.skeleton
        self.human = is_human(series.skeleton)
        self._raw = series.points[..., 0] - 1j * series.points[..., 1]
        self.points = np.empty(self._raw.shape, complex)
        """(T, K), NaN where a point is missing."""
        self.filled = np.empty(self._raw.shape, bool)
        length, sure = series.length, series.scores >= min_score

        def clean(k: int, kept: Array) -> None:
            path = np.where(kept, self._raw[:, k].astype(complex), MISSING)
            self.points[:, k], self.filled[:, k] = filtering.clean(self.times, path, length)

        for k in range(len(self.skeleton)):
            clean(k, sure[:, k])
        # A forearm can look short, but never long: then the wrist lies on something else.
        for elbow, wrist in zip(self.pair("elbow"), self.pair("wrist"), strict=False):
            forearm = np.abs(self._raw[:, wrist] - self._raw[:, elbow]) / self.size
            stretched = sure[:, elbow] & (forearm > _STRETCHED * _ARM["elbow", "wrist"])
            if self.human and stretched.any():
                clean(wrist, sure[:, wrist] & ~stretched)

    def index(self, side: str | None, part: str) -> int | None:
        names = (f"{side}_{name}" if side else name for name in _SPELLINGS.get(part, (part,)))
        return next((k for k in self.skeleton.find(names) if k is not None), None)

    def pair(self, part: str) -> list[int]:
        """The left and the right point, or nothing if the skeleton lacks either."""
        found = [k for side in SIDES if (k := self.index(side, part)) is not None]
        return found if len(found) == 2 else []

    def point(self, side: str | None, part: str) -> Array:
        """The named point's (T,) path: all NaN if the skeleton lacks it."""
        k = self.index(side, part)
        return np.full(len(self.times), MISSING) if k is None else self.points[:, k]

    def centre(self, part: str) -> Array:
        """Midway between a part's two sides, or where that would be while one is hidden."""
        left, right = (self.point(side, part) for side in SIDES)
        half = np.nan_to_num(bridged(self.times, (left - right) / 2))
        return mean_of_known(np.array([left - half, right + half]))

    @cached_property
    def size(self) -> Array:
        """The (T,) standing height in pixels, from the limbs' lengths, or else from the box."""
        for segments in (_UPRIGHT, _ARM) if self.human else ():
            lengths = {ends: self._length(*ends) for ends in segments}
            lengths = {ends: x for ends, x in lengths.items() if np.isfinite(x).any()}
            if lengths:
                # A limb that points at the camera looks short, so the longest shows the distance.
                ratios = [x / np.nanmedian(x) for x in lengths.values()]
                zoom = running_median(self.times, np.fmax.reduce(ratios), 2.0)
                share = sum(segments[ends] for ends in lengths)
                total = sum(np.nanpercentile(x / zoom, 60) for x in lengths.values())
                return self._held_on_the_spot(zoom * total / share)
        boxes = self.series.boxes
        return np.full(len(boxes), max(1.0, np.nanmedian(boxes[:, 3] - boxes[:, 1])))

    def _held_on_the_spot(self, size: Array) -> Array:
        """While the feet stay put, so does the distance, though every limb looks short in a squat.

        The size is then that of the frames in which the body is most stretched out.
        """
        feet = self.centre("ankle")
        reach = np.abs(self.centre("shoulder") - feet)
        if not np.isfinite(reach).any():
            return size
        x, y = (running_median(self.times, part, 1.0) for part in (feet.real, feet.imag))
        spots, starts, size = x + 1j * y, [0], size.copy()
        for row, spot in enumerate(spots):
            if abs(spot - spots[starts[-1]]) > _ON_THE_SPOT * size[row]:
                starts.append(row)
        for start, end in pairwise([*starts, len(size)]):
            own = reach[start:end]
            if self.times[end - 1] - self.times[start] > 1 and np.isfinite(own).any():
                stretched = own >= 0.95 * np.nanpercentile(own, 95)
                size[start:end] = np.median(size[start:end][stretched])
        return size

    @cached_property
    def side_on(self) -> Array:
        """Whether each frame shows the person within about 40 degrees of their side."""
        widths = []
        for part, share in (("shoulder", 1.0), ("hip", 0.76)):
            if pair := self.pair(part):
                # From the side the far joint is hidden, so one sure joint is enough.
                seen = self.series.scores[:, pair].max(1) >= KEYPOINT_THRESHOLD
                width = np.abs(np.diff(self._raw[:, pair])[:, 0]) / self.size / share
                widths.append(np.where(seen, width, np.nan))
        if not widths:  # a skeleton of one side is made for this view
            return np.full(len(self.times), self.human)
        width = running_median(self.times, mean_of_known(np.array(widths)), 1.0)
        # Next to a turn or a cut, the filter mixes the two views.
        return ndimage.minimum_filter1d(width < _SIDE_ON, filtering.window(self.times, 0.4))

    @cached_property
    def facing(self) -> Array:
        """(T,) 1 if the person, stood upright, would face right, and -1 if left.

        It is NaN unless they are seen from the side, and their face, knees or feet show it.
        """
        trunk = self.centre("shoulder") - self.centre("hip")
        forward = np.exp(1j * np.nan_to_num(np.angle(bridged(self.times, trunk) / 1j)))
        face = self._loose(None, "nose") - mean_of_known(
            np.array([self._loose(side, "ear") for side in SIDES])
        )
        votes = [2 * np.tanh((face * forward.conj()).real / self.size / 0.03)]
        for side in SIDES:
            hip, knee, ankle, heel, toe = (
                self.point(side, part) for part in ("hip", "knee", "ankle", "heel", "toe")
            )
            bend = np.angle((knee - hip) * (ankle - knee).conj(), deg=True)
            votes.append(np.sign(bend) * ((np.abs(bend) - 10) / 30).clip(0, 1))
            votes.append(np.sin(np.angle((toe - heel) * (ankle - knee).conj())))
        vote = ndimage.uniform_filter1d(np.nansum(votes, 0), filtering.window(self.times, 0.7))
        # Nobody turns round without showing their front or back, so a brief reversal is a mistake.
        lasting = np.zeros_like(vote)
        for rows in ndimage.find_objects(ndimage.label(self.side_on)[0]):
            lasting[rows] = ndimage.uniform_filter1d(vote[rows], filtering.window(self.times, 2.5))
        clear = np.where((vote * lasting > 0) & (np.abs(vote) > 0.4), np.sign(vote), np.nan)
        nearest = bridged(self.times, clear)
        return np.where(self.side_on & np.isfinite(nearest), np.copysign(1, nearest), np.nan)

    @cached_property
    def speeds(self) -> Array:
        """(T, K) pixels a second."""
        if len(self.times) < 2:
            return np.full(self.points.shape, np.nan)
        speeds = np.abs(np.gradient(self.points, self.times, axis=0))
        return np.where(np.isfinite(self.points), speeds, np.nan)

    def _length(self, start: str, end: str) -> Array:
        lengths = np.abs([self.point(side, start) - self.point(side, end) for side in SIDES])
        return mean_of_known(np.where(lengths > 0, lengths, np.nan))

    def _loose(self, side: str | None, part: str) -> Array:
        """A point as it was found, for votes that need no exact place."""
        if (k := self.index(side, part)) is None:
            return self.point(side, part)
        return np.where(self.series.scores[:, k] >= KEYPOINT_THRESHOLD, self._raw[:, k], MISSING)
