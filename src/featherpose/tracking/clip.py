"""Following people through a whole clip."""

from collections.abc import Iterator

from featherpose.media.sources import Frames
from featherpose.poses import Frame
from featherpose.tracking.tracker import Tracker


def track_clip(tracker: Tracker, frames: Frames, live: bool) -> Iterator[Frame]:
    """`live` frames come as they are taken, so none may be held back."""
    for index, time, image in frames:
        poses = tracker.update(image, time)
        yield Frame(index, time, image, poses, tracker.raw)
