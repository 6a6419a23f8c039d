"""Every kind of clip, as one stream of (index, seconds, RGB picture)."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from featherpose.errors import FeatherposeError, check_number
from featherpose.files import PathLike, check_path
from featherpose.geometry import Array
from featherpose.media import images, picture_clips
from featherpose.media.camera import camera_number, read_camera
from featherpose.media.images import ImageLike
from featherpose.media.picture_clips import frame_files as frame_files
from featherpose.media.timing import DEFAULT_FPS, Clock, Span, Timed, check_fps
from featherpose.progress import say

Source = PathLike | Iterable[ImageLike | tuple[ImageLike, float]]
Frames = Timed[Array]

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".lrv", ".lrf", ".insv", ".mj2"}
    | {".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf", ".wtv", ".flv", ".ogv", ".ogm", ".mxf"}
    | {".mpg", ".mpeg", ".mpe", ".vob", ".vro", ".ts", ".mts", ".m2ts", ".m2t", ".tod", ".dav"}
    | {".dv", ".dif", ".rm", ".rmvb", ".nut", ".y4m", ".ivf", ".amv", ".cine", ".ser"}
    | {".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"}
)


def is_video(path: Path) -> bool:
    """Whether a file that lies in a folder is a clip: a video, an animation or a TIFF stack."""
    return path.suffix.lower() in VIDEO_SUFFIXES or picture_clips.is_animated(path)


def is_clip(path: Path) -> bool:
    """The same for a file that the user named, which is a clip if FFmpeg plays it."""
    if images.is_picture(path) or path.suffix.lower() in VIDEO_SUFFIXES:
        return is_video(path)
    with suppress(FeatherposeError), images.opened(path):
        return False
    with suppress(FeatherposeError):
        from featherpose.media.video_file import open_video

        container, stream = open_video(path)
        with container:
            return stream.codec_context.width > 0
    return False


def is_live(source: Source) -> bool:
    """Whether frames may come as they are taken, so that none may be read ahead."""
    return not isinstance(source, str | os.PathLike) or camera_number(source) is not None


def describe_clip(source: PathLike, fps: float | None, retime: bool) -> tuple[Clock, int | None]:
    """The clock of `read_frames`, and the number of frames if a header gives it."""
    path, count = Path(source), None
    if camera_number(source) is not None:
        return Clock("arrival", DEFAULT_FPS), None
    if path.is_dir():
        clock = Clock("guessed", DEFAULT_FPS)
    elif picture_clips.is_animated(path):
        clock = picture_clips.animation_clock(path)
    else:
        from featherpose.media.video_file import clock_of, open_video

        container, stream = open_video(path)
        with container:
            clock, count = clock_of(container, stream), stream.frames or None
    if fps is not None and (retime or clock.kind == "guessed"):
        return Clock("fps", fps), count
    return clock, count


def read_frames(
    source: Source,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    *,
    retime: bool = False,
) -> Frames:
    """The frames from `start` up to `end` seconds, with the whole clip's indices and times.

    `fps` times frames that have no time of their own, and with `retime` those of any file.
    """
    span, fps = Span.checked(start, end), check_fps(fps)
    if not isinstance(source, str | os.PathLike):
        _check_frames(source)
        return span.of(_read_iterable(source, fps or DEFAULT_FPS), "The clip")
    if (number := camera_number(source)) is not None:
        return span.of(read_camera(number), source)
    return _read_path(check_path("source", source), span, fps, retime)


def _read_path(path: Path, span: Span, fps: float | None, retime: bool) -> Frames:
    clock = describe_clip(path, fps, retime)[0]
    if clock.note:
        say(f"{path}: {clock.note}")
    if path.is_dir():
        yield from picture_clips.read_folder(path, span, clock)
    elif picture_clips.is_animated(path):
        yield from picture_clips.read_animation(path, span, clock)
    else:
        from featherpose.media.video_reader import read_video

        yield from read_video(path, span, clock)


def _check_frames(frames: object) -> None:
    # Three axes are a stack of grey frames, unless the last is as short as a pixel's channels.
    if isinstance(frames, Image.Image) or (
        isinstance(frames, np.ndarray)
        and frames.dtype.kind in "uif"
        and (frames.ndim == 2 or (frames.ndim == 3 and frames.shape[2] <= 4))
    ):
        raise FeatherposeError(
            "track takes a clip, but got one picture. Call model(picture), or give frames one at a "
            "time to model.tracker().update."
        )
    scalar = isinstance(frames, np.ndarray) and not frames.ndim
    if scalar or not isinstance(frames, Iterable) or isinstance(frames, bytes | Mapping):
        raise FeatherposeError(
            f'Cannot track a {type(frames).__name__}. Give a path, "camera:0" or frames.'
        )


def _read_iterable(frames: Iterable[ImageLike | tuple[ImageLike, float]], fps: float) -> Frames:
    levels = None
    if isinstance(frames, Sequence):
        pictures = (frame[0] if isinstance(frame, tuple) and frame else frame for frame in frames)
        paths = [picture for picture in pictures if isinstance(picture, str | os.PathLike)]
        levels = picture_clips.shared_levels([partial(images.opened, path) for path in paths])
    for index, frame in enumerate(frames):
        pair = frame if isinstance(frame, tuple) else (frame, index / fps)
        if len(pair) != 2:
            raise FeatherposeError(f"Frame {index} must be a picture, or (picture, seconds).")
        time = check_number(f"The time of frame {index}, in seconds,", pair[1])
        yield index, time, images.read_image(pair[0], levels)
