"""Writing H.264 in fragmented MP4, which browsers play and which survives being cut off."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from featherpose.files import naming
from featherpose.geometry import Array, Size
from featherpose.media.timeline import JUMP_SECONDS
from featherpose.media.video_file import codec_threads, frame_rate, has_flag, open_video, start_time

import av  # isort: skip  (after video_file, which says how to install it)

_TICK = Fraction(1, 90_000)
_CONTAINER = {
    "movflags": "empty_moov+delay_moov+default_base_moof",
    "frag_duration": "1000000",  # microseconds: the most that a kill can lose
    "use_editlist": "1",  # hides the AAC encoder's lead-in, so the video still starts at 0
    "flush_packets": "1",
}
# A fixed quantiser spares the look at each frame that rate control needs, a third of the time.
_ENCODER = {"preset": "ultrafast", "qp": "26", "tune": "zerolatency"}
_BT709, _BT601, _LIMITED_RANGE = 1, 6, 1


class VideoWriter:
    """Frames keep the times that they are given. `source` is a video file to take sound from.

    For part of a clip, `start` is the time that the written file begins at.
    """

    def __init__(
        self, path: Path, size: Size, fps: float, source: Path | None = None, start: float = 0.0
    ) -> None:
        self.path, self.size, self._start = path, size, start
        self._tick = -1
        rate = Fraction(max(fps, 0.001)).limit_denominator(1001)
        self._source, self._origin, track = None, 0.0, None
        if source is not None:
            self._source, stream = open_video(source)
            rate, self._origin = frame_rate(stream, rate), start_time(stream) + start
            track = next((s for s in self._source.streams.audio if s.codec_context), None)
        self._period = float(1 / rate)
        with naming(path):
            self._output = av.open(str(path.resolve()), "w", "mp4", _CONTAINER)
        self._video = video = self._output.add_stream("libx264", rate, dict(_ENCODER))
        assert isinstance(video, av.VideoStream)
        codec = video.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)
        codec.pix_fmt = "yuv420p"
        video.time_base = codec.time_base = _TICK
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        codec.color_primaries = codec.color_trc = _BT709
        codec.thread_count = codec_threads()
        codec.gop_size = max(1, round(2 * rate))
        self._sound: Iterator[av.AudioFrame] = iter(())
        self._heard = 0.0
        if track is not None:
            layout = "mono" if track.codec_context.channels == 1 else "stereo"
            self._audio = self._output.add_stream("aac", 48_000, layout=layout)
            self._sound = self._read_sound(track)

    def write(self, image: Array, time: float) -> None:
        time -= self._start
        if self.size[0] % 2 or self.size[1] % 2:  # 4:2:0 needs even sides
            image = np.pad(image, ((0, self.size[1] % 2), (0, self.size[0] % 2), (0, 0)), "edge")
        # OpenCV converts ten times as fast as FFmpeg does, by the matrix of BT.601.
        planes: Array = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._tick = max(self._tick + 1, round(time / _TICK))
        frame.pts, frame.time_base = self._tick, _TICK
        with naming(self.path):
            self._write_sound(time)
            self._output.mux(self._video.encode(frame))

    def close(self) -> None:
        with naming(self.path), self._source or nullcontext(), self._output:
            self._write_sound(float(self._tick * _TICK) + self._period)
            for stream in self._output.streams:
                self._output.mux(stream.encode(None))  # type: ignore[attr-defined]

    def _write_sound(self, until: float) -> None:
        while self._heard < until and (frame := next(self._sound, None)) is not None:
            self._heard = (frame.time or 0) + frame.samples / frame.sample_rate
            self._output.mux(self._audio.encode(frame))

    def _read_sound(self, track: av.AudioStream) -> Iterator[av.AudioFrame]:
        """The source's sound on the video's clock. Damaged stretches are left silent."""
        assert self._source is not None
        resampler = av.AudioResampler("fltp", self._audio.codec_context.layout, 48_000)
        last, shift, expected = -1, 0.0, None
        joinable = has_flag(self._source, av.format.Flags.ts_discont)
        with suppress(av.FFmpegError):
            for packet in self._source.demux(track):
                with suppress(av.FFmpegError, ValueError):
                    for frame in (x for raw in packet.decode() for x in resampler.resample(raw)):
                        time = (frame.time or 0) + shift
                        if joinable and expected and not -0.1 < time - expected < JUMP_SECONDS:
                            shift, time = shift + expected - time, expected
                        expected = time + frame.samples / 48_000
                        start = round((time - self._origin) * 48_000)
                        if start > last:
                            frame.pts, frame.time_base, last = start, Fraction(1, 48_000), start
                            yield frame
