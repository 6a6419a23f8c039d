"""Tracks from a clip, or from the results that `predict` stored."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from featherpose.errors import FeatherposeError, check_number
from featherpose.files import PathLike, naming
from featherpose.formats.results import Results, read_results
from featherpose.geometry import Size
from featherpose.media.images import is_picture
from featherpose.media.sources import Frames, describe_clip, read_frames
from featherpose.media.timing import Span
from featherpose.model import Model, load
from featherpose.poses import Frame
from featherpose.skeleton import Skeleton


@dataclass
class Recording:
    skeleton: Skeleton
    frames: Iterator[Frame]
    clock: str | None
    clip: Path | None  # where the pictures are, if they can be found
    size: Size | None = None  # a clip's is known with its first frame
    fps: float | None = None  # that the clip was timed at, in place of its own

    def pictures(self, start: float, end: float) -> Frames:
        """The clip's frames from one time to the other, both included."""
        assert self.clip is not None
        margin = 1e-4 + 1e-6 * abs(end)  # for a rate that was worked out from rounded times
        span = max(start - margin, 0), max(end, 0) + margin
        yield from read_frames(self.clip.absolute(), self.fps, *span, retime=True)


def open_recording(path: Path, span: Span, model: PathLike | Model, fps: float | None) -> Recording:
    with naming(path):
        path.stat()
    if path.suffix.lower() == ".csv":
        raise FeatherposeError(f"{path}: give the clip, or the .jsonl file that predict wrote")
    if path.is_dir() and not any(map(is_picture, path.rglob("*"))):
        raise FeatherposeError(f"{path}: holds no frames. Analyse one clip at a time.")
    if path.suffix.lower() not in (".json", ".jsonl"):
        model = model if isinstance(model, Model) else load(model)
        frames = model.track(
            path, fps=fps, start=span.start, end=span.end, smooth=False, every_frame=True
        )
        return Recording(
            model.skeleton, frames, describe_clip(path, fps, True)[0].kind, path, fps=fps
        )
    results = read_results(path)
    if not results.is_clip:
        raise FeatherposeError(
            f"{path}: holds the results of one picture. Give a clip, or its .jsonl file."
        )
    if fps is not None:
        raise FeatherposeError(f"{path}: its frames are already timed. Give --fps with the clip.")
    if model != "default":
        raise FeatherposeError(f"{path}: its points are already found. Give --model with the clip.")
    clip = _clip_of(results)
    recording = Recording(results.skeleton, iter(()), results.clock, clip, results.size)
    retimed = results.clock == "fps" or (clip is not None and clip.is_dir())

    def stored() -> Iterator[Frame]:
        for index, time, frame in span.of(map(partial(_timed, path), results), path):
            if retimed and time > 0:
                recording.fps = index / time
            yield frame

    recording.frames = stored()
    return recording


def _timed(path: Path, frame: Frame) -> tuple[int, float, Frame]:
    time = check_number(f"{path}: the time of frame {frame.index}", frame.time)
    if not isinstance(frame.index, int):
        raise FeatherposeError(f"{path}: the frame at {time} s has no whole number as its index")
    return frame.index, time, frame


def _clip_of(results: Results) -> Path | None:
    """The source's path is as the user gave it: most often from above the results' folder."""
    source = Path(str(results.source))
    places = results.path.absolute().parent.parent / source, source
    there = (x for x in places if os.path.isfile(x) or os.path.isdir(x))
    return next((x for x in there if results.source_bytes in (None, x.stat().st_size)), None)
