"""Opening a video file, and what its header says."""

from fractions import Fraction
from pathlib import Path

import cv2

from featherpose.errors import FeatherposeError, require_extra
from featherpose.files import naming
from featherpose.media.timing import Clock

require_extra("video", "av")

import av  # noqa: E402
from av.container import InputContainer  # noqa: E402
from av.format import Flags  # noqa: E402
from av.stream import Disposition  # noqa: E402

_OPTIONS = {
    "protocol_whitelist": "file",  # a playlist in disguise must not reach the network
    "fflags": "+genpts",  # DVDs stamp only some of their frames
}
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would scroll through them
_MOST_THREADS = 8
_CAPTURE_RATE = "com.android.capture.fps"
_LEAST_RETIMING = 1.9  # ordinary clips carry that tag too, near their own rate


def codec_threads() -> int:
    """A codec's threads cost time to keep in step, and the networks need the other cores."""
    return min(max(1, cv2.getNumberOfCPUs() // 2), _MOST_THREADS)


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    """The file, and the video stream that FFmpeg would show: the default, or else the largest."""
    with naming(path):
        if path.stat().st_size == 0:
            raise FeatherposeError(f"{path}: the file is empty")
    try:
        container = av.open(str(path.resolve()), options=_OPTIONS)
    except av.FFmpegError as error:
        raise FeatherposeError(
            f"{path}: not a video, or too damaged to open ({error.strerror}). If it was cut off, "
            "copy it again."
        ) from error
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context and not stream.disposition & Disposition.attached_pic
    ]
    if not streams or container.format.name in _TEXT_FORMATS:
        container.close()
        raise FeatherposeError(f"{path}: has no video stream. Give a video file, or a picture.")
    return container, max(streams, key=_rank)


def _rank(stream: av.VideoStream) -> tuple[bool, int]:
    codec = stream.codec_context
    return bool(stream.disposition & Disposition.default), codec.width * codec.height


def start_time(stream: av.VideoStream) -> Fraction:
    """The timestamp that counts as 0 seconds."""
    return (stream.start_time or 0) * stream.time_base if stream.time_base else Fraction(0)


def has_flag(container: InputContainer, flag: Flags) -> bool:
    return bool(Flags(container.format.flags) & flag)


def is_bare(container: InputContainer) -> bool:
    """Whether the file is a codec's stream with no container, and so with no timestamps."""
    return has_flag(container, Flags.no_timestamps) or container.format.name.endswith("_pipe")


def frame_rate(stream: av.VideoStream, otherwise: Fraction = Fraction(30)) -> Fraction:
    rate = stream.guessed_rate or otherwise
    return Fraction(rate.numerator, rate.denominator)


def clock_of(container: InputContainer, stream: av.VideoStream) -> Clock:
    rate = float(frame_rate(stream))
    if is_bare(container) and not stream.codec_context.framerate:
        return Clock("guessed", rate)
    try:
        captured = float(container.metadata.get(_CAPTURE_RATE, rate))
    except ValueError:
        captured = rate
    if 0 < captured < 1e6 and max(captured / rate, rate / captured) >= _LEAST_RETIMING:
        return Clock("capture", captured, slowed=captured / rate)
    return Clock("file", rate)
