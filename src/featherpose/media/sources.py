"""Every kind of clip, as one stream of (index, seconds, RGB picture)."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, visible_files
from featherpose.geometry import Array
from featherpose.media.camera import camera_number, read_camera
from featherpose.media.images import ImageLike, is_picture, read_image

Source = PathLike | Iterable[ImageLike | tuple[ImageLike, float]]
Frames = Iterator[tuple[int, float, Array]]

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".ts"}
    | {".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".h264"}
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(source: Source, fps: float) -> Frames:
    if not 0 < fps < math.inf:
        raise FeatherposeError(f"fps must be above 0, but is {fps}.")
    if not isinstance(source, str | os.PathLike):
        return _read_iterable(source, fps)
    if (number := camera_number(source)) is not None:
        return read_camera(number)
    if Path(source).is_dir():
        return _read_folder(Path(source), fps)
    from featherpose.media.video_reader import read_video

    return read_video(Path(source))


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


def _read_iterable(frames: Iterable[ImageLike | tuple[ImageLike, float]], fps: float) -> Frames:
    if not isinstance(frames, Iterable):
        raise FeatherposeError(f'Cannot track {frames!r}. Give a path, "camera:0" or frames.')
    for index, frame in enumerate(frames):
        image, time = frame if isinstance(frame, tuple) else (frame, index / fps)
        yield index, time, read_image(image)


def _read_folder(folder: Path, fps: float) -> Frames:
    lost, shape = [], None
    for index, path in enumerate(frame_files(folder)):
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
            yield index, index / fps, image
    if lost:
        raise FeatherposeError("\n".join(lost))
