"""Following people through a whole clip."""

from collections import deque
from collections.abc import Iterator

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.media.sources import Frames
from featherpose.poses import Frame
from featherpose.tracking.tracker import Tracker

READ_AHEAD = 1.5
"""Seconds of a file that are seen before a frame's people are settled."""

_MOST_BYTES = 200_000_000  # of pictures held back


def track_clip(tracker: Tracker, frames: Frames, live: bool) -> Iterator[Frame]:
    """`live` frames come as they are taken, so none may be held back."""
    waiting: deque[tuple[int, float, Array]] = deque()

    def settle() -> Frame:
        index, time, image = waiting.popleft()
        return Frame(index, time, image, tracker.settle(), tracker.raw)

    while True:
        try:
            _, time, image = frame = next(frames)
            tracker.observe(image, time)
        except StopIteration:
            break
        except (FeatherposeError, KeyboardInterrupt):
            while waiting:  # what was done is kept
                yield settle()
            raise
        waiting.append(frame)
        while waiting and (
            live or time - waiting[0][1] >= READ_AHEAD or len(waiting) * image.nbytes > _MOST_BYTES
        ):
            yield settle()
    while waiting:
        yield settle()
