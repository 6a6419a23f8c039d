"""Noticing that two limbs pass each other, without knowing which is which.

From the side, a network tends to give the leading leg the same name at every step. How far apart
the feet are needs no names, and falls to nothing and rises again briskly each time that they pass.
Every test here is a ratio of times, so it holds in slow motion too.
"""

_LEAST_STRIDE = 0.13  # body lengths between the two ends, at their widest
_LEAST_PASSING = 0.07  # body lengths within which they count as passing
_PARTING = 0.09  # body lengths by which they must part again, to be no noise
_WIDE = 0.8  # of the widest
_FASTEST = 7.0  # body lengths a second at which they close


class Stepping:
    """`lead` is the sign that left less right must now have across the picture, or 0 if unknown."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lead = 0
        self.wide = False
        """Whether the ends are about as far apart as they get."""
        self.astride = False
        """Whether they lay on either side of the body, as in a step, when last at their widest."""
        self._sign = 0
        self._widest = self._last_widest = self._narrowest = self._gap = 0.0
        self._widest_astride = 0.0
        self._opened: float | None = None  # when they last parted, if that was seen
        self._closed: float | None = None  # since when they are passing
        self._was_wide = 0.0
        self._unheeded = 0.0  # seconds of the frames since the last believable one

    @property
    def passing(self) -> bool:
        return self._closed is not None

    @property
    def closing(self) -> bool:
        return self._gap < _WIDE * self._widest

    def update(self, gap: float, astride: bool, time: float, period: float) -> None:
        """Take the distance across the picture, in a clip with `period` seconds between frames."""
        self._unheeded += period
        if not self.closing and self._gap - gap > max(_FASTEST * self._unheeded, 0.5 * self._gap):
            return  # for a moment, both ends were put on one limb
        self._unheeded = 0.0
        # With few frames, none may show the very moment of passing.
        near = max(_LEAST_PASSING, self._widest * min(max(0.2 + 2.8 * period, 0.3), 0.65))
        if self._closed is None:
            if gap < near and gap < self._widest:
                self._closed, self._narrowest, self.lead = time, gap, 0
            elif gap < near:
                self._opened = time
        elif gap > min(near + 0.01, max(self._narrowest + _PARTING, 0.3 * self._widest)):
            self.lead = -self._sign if self.astride else 0
            self._opened, self._closed = time, None
            self._last_widest, self._widest = self._widest, 0.0
            self._widest_astride = 0.0
        elif self._lingers(time, period):
            self.astride, self._widest = False, min(self._widest, _LEAST_STRIDE)
            self._widest_astride = 0.0
        self._gap, self._narrowest = gap, min(gap, self._narrowest)
        if self._closed is None and gap >= self._widest:
            if astride and gap >= _LEAST_STRIDE:
                self._widest_astride = gap
            # One misread frame at the very widest does not undo a step.
            self._widest, self.astride = gap, self._widest_astride > _WIDE * gap
        if not self.closing:
            self._was_wide = time
        self.wide = not self.passing and gap >= _WIDE * max(self._widest, self._last_widest)

    def named(self, sign: int) -> None:
        """Take the sign that this frame was given."""
        if not self.closing and not self.passing:
            self._sign = self.lead or sign

    def exchange(self) -> None:
        """The new names hold for the rest of this step."""
        self._sign = -self._sign
        self.lead = -self.lead or (0 if self.passing else self._sign)

    def _lingers(self, time: float, period: float) -> bool:
        """Somebody who stops with their feet together may go on with either."""
        assert self._closed is not None
        longest = 3.5 * (self._closed - self._was_wide) + 2 * period
        if self._opened is not None:
            longest = min(longest, 0.55 * (self._closed - self._opened + period))
        return time - self._closed > longest
