"""Following people through a whole clip."""

import math
from collections import deque
from collections.abc import Iterator

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.media.sources import Frames
from featherpose.poses import Frame
from featherpose.tracking import between
from featherpose.tracking.pace import Pace
from featherpose.tracking.tracker import Tracker

READ_AHEAD = 1.5
"""Seconds of a file that are seen before a frame's people are settled."""

LONGEST_STEP = 0.07
"""Seconds from one observed frame to the next, while nobody moves fast."""

_MOST_SKIPPED = 3  # frames in a row
_MOST_BYTES = 200_000_000  # of pictures held back

Picture = tuple[int, float, Array]


def track_clip(
    tracker: Tracker, frames: Frames, live: bool, every_frame: bool = False
) -> Iterator[Frame]:
    """`live` frames come as they are taken, so none may be held back or passed over."""
    if live:
        for index, time, image in frames:
            yield Frame(index, time, image, tracker.update(image, time), tracker.raw)
        return
    ahead = _ReadAhead(tracker, every_frame)
    try:
        for frame in frames:
            yield from ahead.add(frame)
    except (FeatherposeError, KeyboardInterrupt):
        yield from ahead.rest()  # what was done is kept
        raise
    yield from ahead.rest()


class _ReadAhead:
    def __init__(self, tracker: Tracker, every_frame: bool) -> None:
        self._tracker, self._every_frame = tracker, every_frame or not tracker.can_measure
        self._pace = Pace()
        self._unseen: list[Picture] = []
        # Each frame that is observed and not settled, after those passed over just before it.
        self._waiting: deque[list[Picture]] = deque()
        self._observed = -math.inf
        self._settled: Frame | None = None

    def add(self, frame: Picture) -> Iterator[Frame]:
        _, time, image = frame
        if time - self._observed > LONGEST_STEP or len(self._unseen) > _MOST_SKIPPED:
            self._observe()
        self._unseen.append(frame)
        if self._every_frame or not self._pace.calm:
            self._observe()
        while self._waiting and (
            time - self._waiting[0][-1][1] >= READ_AHEAD
            or sum(map(len, self._waiting)) * image.nbytes > _MOST_BYTES
        ):
            yield from self._settle()

    def rest(self) -> Iterator[Frame]:
        self._observe()
        while self._waiting:
            yield from self._settle(ended=True)
        if self._settled:
            yield self._settled

    def _observe(self) -> None:
        group, self._unseen = self._unseen, []
        if group:
            _, self._observed, image = group[-1]
            moves = self._tracker.observe(image, self._observed)
            if not self._every_frame:
                self._pace.note(moves, self._observed)
            self._waiting.append(group)

    def _settle(self, ended: bool = False) -> list[Frame]:
        """A frame is given only once those after it are filled in, as the caller may draw on it."""
        (*skipped, observed), before, tracker = (
            self._waiting.popleft(),
            self._settled,
            self._tracker,
        )
        self._settled = after = Frame(*observed, tracker.settle(ended), tracker.raw)
        if before is None:
            return []
        return [before, *(between.fill(each, before, after, tracker.measure) for each in skipped)]
