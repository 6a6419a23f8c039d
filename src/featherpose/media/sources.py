"""Every kind of clip, as one stream of (index, seconds, RGB picture)."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, visible_files
from featherpose.geometry import Array
from featherpose.media.camera import camera_number, read_camera
from featherpose.media.images import ImageLike, is_picture, read_image
from featherpose.media.timing import Span

Source = PathLike | Iterable[ImageLike | tuple[ImageLike, float]]
Picture = TypeVar("Picture")
Timed = Iterator[tuple[int, float, Picture]]
Frames = Timed[Array]

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".ts"}
    | {".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".h264"}
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_live(source: Source) -> bool:
    """Whether frames may come as they are taken, so that none may be read ahead."""
    return not isinstance(source, str | os.PathLike) or camera_number(source) is not None


def read_frames(
    source: Source, fps: float | None = None, start: float | None = None, end: float | None = None
) -> Frames:
    """The frames from `start` up to `end` seconds, with the whole clip's indices and times."""
    span, fps = Span.checked(start, end), 30.0 if fps is None else fps
    if not 0 < fps < math.inf:
        raise FeatherposeError(f"fps must be above 0, but is {fps}.")
    if not isinstance(source, str | os.PathLike):
        return _within(_read_iterable(source, fps), span, "The clip")
    if (number := camera_number(source)) is not None:
        return _within(read_camera(number), span, source)
    if Path(source).is_dir():
        return _read_folder(Path(source), fps, span)
    from featherpose.media.video_reader import read_video

    return read_video(Path(source), span)


def frame_files(folder: Path) -> list[Path]:
    """The pictures of a folder of frames, in natural order."""
    paths = [path for path in visible_files(folder) if is_picture(path)]
    paths = [path for path in paths if path.parent == folder] or paths
    if not paths:
        raise FeatherposeError(f"{folder}: holds no pictures")
    if len({path.parent for path in paths}) > 1:
        raise FeatherposeError(
            f"{folder}: has pictures in several folders. Give one clip's folder."
        )
    return paths


def _within(frames: Timed[Picture], span: Span, name: object) -> Timed[Picture]:
    time, given = None, False
    for index, time, image in frames:
        if span.is_late(time):
            break
        if not span.is_early(time):
            given = True
            yield index, time, image
    if time is not None and not given:
        raise span.missed(name, time)


def _read_iterable(frames: Iterable[ImageLike | tuple[ImageLike, float]], fps: float) -> Frames:
    if not isinstance(frames, Iterable):
        raise FeatherposeError(f'Cannot track {frames!r}. Give a path, "camera:0" or frames.')
    for index, frame in enumerate(frames):
        image, time = frame if isinstance(frame, tuple) else (frame, index / fps)
        yield index, time, read_image(image)


def _read_folder(folder: Path, fps: float, span: Span) -> Frames:
    lost, shape = [], None
    files = ((index, index / fps, path) for index, path in enumerate(frame_files(folder)))
    for index, time, path in _within(files, span, folder):
        try:
            image = read_image(path)
            shape = shape or image.shape
            if image.shape != shape:
                raise FeatherposeError(
                    f"{path}: is not {shape[1]}x{shape[0]}, as the first frame is"
                )
        except FeatherposeError as error:
            lost.append(str(error))
        else:
            yield index, time, image
    if lost:
        raise FeatherposeError("\n".join(lost))
