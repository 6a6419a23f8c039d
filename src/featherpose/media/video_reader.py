"""Decoding a video file as a player shows it: upright, with square pixels, on its own clock."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from featherpose.errors import FeatherposeError, require_extra
from featherpose.files import naming
from featherpose.geometry import Array, Size
from featherpose.media.images import check_size
from featherpose.media.timing import Span

require_extra("video", "av")

import av  # noqa: E402
from av.container import InputContainer  # noqa: E402
from av.video.reformatter import VideoReformatter  # noqa: E402


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    with naming(path):
        if path.stat().st_size == 0:
            raise FeatherposeError(f"{path}: the file is empty")
    try:
        # A playlist in disguise must not reach the network.
        container = av.open(
            str(path.resolve()), options={"protocol_whitelist": "file"}, metadata_errors="ignore"
        )
    except av.FFmpegError as error:
        raise FeatherposeError(
            f"{path}: not a video, or too damaged to open ({error.strerror}). If it was cut off, "
            "copy it again."
        ) from error
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
            return container, stream
    container.close()
    raise FeatherposeError(f"{path}: has no video stream. Give a video file, or a picture.")


def start_time(stream: av.VideoStream) -> Fraction:
    """The timestamp that counts as 0 seconds."""
    return (stream.start_time or 0) * Fraction(stream.time_base or 0)


def count_frames(path: Path) -> int | None:
    """The number of frames, if the header gives it."""
    container, stream = open_video(path)
    with container:
        return stream.frames or None


class _Losses:
    """Accounts for every packet, so that frames keep their true index and none goes missing."""

    def __init__(self, in_decoding_order: bool) -> None:
        self.in_decoding_order = in_decoding_order  # AVI stamps packets so, and not as shown
        self.failed: set[int | None] = set()
        self.pending: list[int] = []  # timestamps that have gone into the decoder
        self.packets = self.lost = self.damaged = self.errors = self.passed = 0
        self.end = self.video_end = 0.0  # of what was read, in the file's seconds

    def saw(self, packet: av.Packet, is_video: bool) -> None:
        stamp = packet.dts if packet.pts is None or self.in_decoding_order else packet.pts
        if stamp is not None and packet.time_base:
            end = float((stamp + (packet.duration or 0)) * packet.time_base)
            self.end = max(self.end, end)
            self.video_end = max(self.video_end, end) if is_video else self.video_end
        if is_video and packet.size:
            self.packets += 1
            self.errors += packet.is_corrupt
            if stamp is not None and not packet.is_discard:
                heapq.heappush(self.pending, stamp)

    def skipped_before(self, frame: av.VideoFrame) -> int:
        """How many frames before this one never came out."""
        skipped = 0
        if self.in_decoding_order:
            frame.pts = min(set(self.pending) - self.failed, default=None)
        while self.pending and frame.pts is not None and self.pending[0] <= frame.pts:
            skipped += heapq.heappop(self.pending) < frame.pts
        self.damaged += frame.is_corrupt
        return skipped


def read_video(path: Path, span: Span) -> Iterator[tuple[int, float, Array]]:
    """Give every frame that can be decoded, and then raise if any were lost or damaged."""
    container, stream = open_video(path)
    with container:
        losses, converter = _Losses(container.format.name == "avi"), VideoReformatter()
        period, origin = float(1 / (stream.guessed_rate or 30)), start_time(stream)
        index, time, shown, size = -1, -period, 0, None
        given = False
        for frame in _decode(container, stream, losses, float(origin) + span.start):
            # A packet with no frame is normal between the two fields of interlaced video, and
            # before the first key frame of a recording.
            skipped = losses.skipped_before(frame)
            skipped *= bool(losses.errors or (shown and not frame.interlaced_frame))
            losses.lost += skipped
            index += 1 + skipped + losses.passed
            losses.passed = 0
            stamp = (
                None if frame.pts is None else float(frame.pts * (frame.time_base or 0) - origin)
            )
            time = stamp if stamp is not None and stamp > time else time + period
            # As in a player, a stream that changes its resolution keeps its first size.
            size = size or (round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height)
            check_size(path, size)
            if span.is_late(time):
                break
            shown += 1
            if not span.is_early(time):
                given = True
                yield index, time, _as_shown(frame, size, converter)
        whole = not span.is_late(time)
        losses.lost += len(losses.pending) if losses.errors and whole else 0
        problems = _problems(container, stream, losses, period) if whole or losses.errors else []
    if not problems and not given and index >= 0:
        raise span.missed(path, time)
    if problems or not shown:
        detail = "; ".join(problems) or "it holds no frames"
        raise FeatherposeError(
            f"{path}: {detail}. {shown} frames were read, up to {max(time, 0):.2f} s."
        )


def _decode(
    container: InputContainer, stream: av.VideoStream, losses: _Losses, start: float
) -> Iterator[av.VideoFrame]:
    """Packets before the last key frame that precedes `start` are counted, and not decoded."""
    held: list[av.Packet] = []
    seeking = not losses.in_decoding_order and stream.codec_context.field_order < 2
    try:
        for packet in container.demux():
            ours = packet.stream.index == stream.index
            losses.saw(packet, ours)
            if ours and packet.size:
                seeking &= packet.pts is not None and packet.pts * packet.time_base < start
                if seeking and packet.is_keyframe:
                    held.clear()
                    while losses.pending and losses.pending[0] < packet.pts:
                        losses.passed += 1
                        heapq.heappop(losses.pending)
                held.append(packet)
                while held and not seeking:
                    yield from _decode_packet(stream, held.pop(0), losses)
    except av.FFmpegError:
        losses.errors += 1
    for packet in held:
        yield from _decode_packet(stream, packet, losses)
    for frame in _decode_packet(stream, None, losses):
        frame.time_base = stream.time_base or Fraction(0)
        yield frame


def _decode_packet(
    stream: av.VideoStream, packet: av.Packet | None, losses: _Losses
) -> list[av.VideoFrame]:
    try:
        return stream.codec_context.decode(packet)
    except av.FFmpegError:
        losses.errors += 1
        losses.failed.add(packet.dts if packet else None)
        return []


def _problems(
    container: InputContainer, stream: av.VideoStream, losses: _Losses, period: float
) -> list[str]:
    problems = []
    if losses.lost:
        problems.append(f"{losses.lost} damaged frames were lost")
    if losses.damaged:
        problems.append(f"{losses.damaged} frames are damaged, and may mislead")
    if stream.frames > losses.packets and stream.time_base:
        # Trimmed clips hide frames on purpose, so the count alone proves nothing.
        ticks = stream.frames if container.format.name == "avi" else stream.duration or 0
        missing = float(start_time(stream) + ticks * stream.time_base) - losses.video_end
        if missing > 1.5 * period or losses.errors:
            problems.append(
                f"it is cut off, and its last {stream.frames - losses.packets} frames are lost"
            )
    elif not stream.frames:
        missing = (container.duration or 0) / av.time_base - losses.end
        if missing > max(0.1, 2.5 * period):
            problems.append(f"it is cut off, and its last {missing:.1f} s are lost")
    return problems or (["part of it is damaged"] if losses.errors else [])


def _as_shown(frame: av.VideoFrame, size: Size, converter: VideoReformatter) -> Array:
    image = converter.reformat(frame, *size, "rgb24").to_ndarray()
    tag = frame.side_data.get("DISPLAYMATRIX")
    if tag is not None:
        # The tag moves (x, y) to (a x + c y, b x + d y), which covers mirrored clips too.
        a, b, _, c, d = np.frombuffer(bytes(tag), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            image, a, d = image.transpose(1, 0, 2), c, b
        image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(image)
