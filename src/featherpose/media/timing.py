"""Which part of a clip is wanted."""

import math
from dataclasses import dataclass

from featherpose.errors import FeatherposeError, check_number

_ROUNDING = 1e-6  # seconds: stored times have six decimals


@dataclass(frozen=True)
class Span:
    """The seconds from `start` up to, and not including, `end`."""

    start: float = 0.0
    end: float = math.inf

    @classmethod
    def checked(cls, start: float | None, end: float | None) -> "Span":
        span = cls(
            0.0 if start is None else check_number("start", start, least=0),
            math.inf if end in (None, math.inf) else check_number("end", end, least=0),
        )
        if span.end <= span.start:
            raise FeatherposeError(f"end must come after start, but they are {end} and {start}.")
        return span

    def is_early(self, time: float) -> bool:
        return self.start > 0 and time < self.start - _ROUNDING

    def is_late(self, time: float) -> bool:
        return time >= self.end - _ROUNDING

    def missed(self, name: object, last: float) -> FeatherposeError:
        """The error for a clip that has no frame in the span. `last` is the latest time seen."""
        if self.is_late(last):
            return FeatherposeError(f"{name}: has no frame from {self.start:g} to {self.end:g} s")
        return FeatherposeError(f"{name}: ends at {last:.2f} s, before the start, {self.start:g} s")
