"""Which clock times a clip's frames, and which part of the clip is wanted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from featherpose.errors import FeatherposeError, check_number

type Timed[Picture] = Iterator[tuple[int, float, Picture]]
"""Each frame's index, seconds and picture."""

DEFAULT_FPS = 30.0
_ROUNDING = 1e-6  # seconds: stored times have six decimals


def check_fps(fps: float | None) -> float | None:
    return None if fps is None else check_number("fps", fps, least=1e-6, most=1e6)


@dataclass(frozen=True)
class Clock:
    kind: Literal["file", "capture", "fps", "guessed", "arrival"]
    rate: float  # frames in a real second
    slowed: float = 1.0  # seconds of the file for each real one

    def time(self, index: int, stamp: float) -> float:
        """The real seconds of a frame that a player would show at `stamp`."""
        return index / self.rate if self.kind in ("fps", "guessed") else stamp / self.slowed

    @property
    def note(self) -> str | None:
        """What a user would not expect of it."""
        if self.kind == "guessed":
            return f"states no frame rate, so times assume {self.rate:g} fps. --fps sets another."
        if self.kind == "capture":
            return (
                f"was filmed at {self.rate:g} fps, and plays at {self.rate / self.slowed:g}. "
                "Times are real seconds, not a player's."
            )
        return None


@dataclass(frozen=True)
class Span:
    """The seconds from `start` up to, and not including, `end`."""

    start: float = 0.0
    end: float = math.inf

    @classmethod
    def checked(cls, start: float | None, end: float | None) -> "Span":
        unbounded = end is None or (isinstance(end, float) and end == math.inf)
        span = cls(
            0.0 if start is None else check_number("start", start, least=0),
            math.inf if unbounded else check_number("end", end, least=0),
        )
        if span.end <= span.start:
            raise FeatherposeError(f"end must come after start, but they are {end} and {start}.")
        return span

    def is_early(self, time: float) -> bool:
        return self.start > 0 and time < self.start - _ROUNDING

    def is_late(self, time: float) -> bool:
        return time >= self.end - _ROUNDING

    def of[Picture](self, frames: Timed[Picture], name: object) -> Timed[Picture]:
        time, given = None, False
        for index, time, picture in frames:
            if self.is_late(time):
                break
            if not self.is_early(time):
                given = True
                yield index, time, picture
        if time is not None and not given:
            raise self.missed(name, time)

    def missed(self, name: object, last: float) -> FeatherposeError:
        """The error for a clip that has no frame in the span. `last` is the latest time seen."""
        if self.is_late(last):
            return FeatherposeError(f"{name}: has no frame from {self.start:g} to {self.end:g} s")
        return FeatherposeError(f"{name}: ends at {last:.2f} s, before the start, {self.start:g} s")
