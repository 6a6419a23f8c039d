"""Tracks from a clip, or from the results that `predict` stored."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, naming
from featherpose.formats.results import Results, read_results
from featherpose.geometry import Size
from featherpose.media.timing import Span
from featherpose.model import Model, load
from featherpose.poses import Frame
from featherpose.skeleton import Skeleton


@dataclass
class Recording:
    skeleton: Skeleton
    frames: Iterator[Frame]
    clip: Path | None  # where the pictures are, if they can be found
    size: Size | None = None  # a clip's is known with its first frame


def open_recording(path: Path, span: Span, model: PathLike | Model, fps: float | None) -> Recording:
    with naming(path):
        path.stat()
    if path.suffix.lower() in (".json", ".jsonl"):
        results = read_results(path)
        if not results.is_clip:
            raise FeatherposeError(
                f"{path}: holds the results of one picture. Give a clip, or its .jsonl file."
            )
        return Recording(results.skeleton, _within(results, span), _clip_of(results), results.size)
    if path.suffix.lower() == ".csv":
        raise FeatherposeError(f"{path}: give the clip, or the .jsonl file that predict wrote")
    model = model if isinstance(model, Model) else load(model)
    frames = model.track(path, fps=fps, start=span.start, end=span.end, smooth=False)
    return Recording(model.skeleton, frames, path)


def _within(results: Results, span: Span) -> Iterator[Frame]:
    time, given = None, False
    for frame in results:
        if not isinstance(frame.index, int) or not isinstance(frame.time, int | float):
            raise FeatherposeError(f"{results.path}: frame {frame.index} has no index or no time")
        if span.is_late(time := frame.time):
            break
        if not span.is_early(time):
            given = True
            yield frame
    if time is not None and not given:
        raise span.missed(results.path, time)


def _clip_of(results: Results) -> Path | None:
    """The source's path is as the user gave it: most often from above the results' folder."""
    source = Path(str(results.source))
    places = results.path.absolute().parent.parent / source, source
    return next((place for place in places if os.path.exists(place)), None)
