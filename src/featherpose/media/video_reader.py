"""Decoding a video file, or a part of it, and accounting for every frame that is lost."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

# isort: split  (after video_file, which says how to install PyAV)
import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.video.frame import PictureType

from featherpose.errors import FeatherposeError, counted
from featherpose.geometry import Array
from featherpose.media import video_file
from featherpose.media.timeline import REORDER, Gaps, Slot, Timeline
from featherpose.media.timing import Clock, Span
from featherpose.media.video_pixels import Screen
from featherpose.progress import say

_AHEAD = 2 * REORDER  # packets that are read before they are decoded
_MOST_HELD = 1000  # packets that are kept while looking for a later key frame to start from
_MOST_OVERHEAD = 64  # bytes between two packets of an unharmed Matroska or FLV file
_TS_PACKETS = 188, 192, 204  # bytes; a transport stream has no header to say how long it is
_SILENT_FORMATS = ("mpegts", "mpeg", "asf")  # which may lose whole packets and leave no sign


def read_video(path: Path, span: Span, clock: Clock) -> Iterator[tuple[int, float, Array]]:
    """Give every frame of `span` that can be decoded, then raise if any were lost or damaged."""
    container, stream = video_file.open_video(path)
    with container:
        packets, screen = _Packets(container, stream), Screen(path)
        index, time = -1, None
        given = lost = unseen = missing = damaged = errors = 0
        # A frame's index may exceed its packet's number by as much as frames are reordered.
        slots = _decode(packets, lambda s: span.is_early(clock.time(s.number + REORDER, s.time)))
        for slot in slots:
            stamp = clock.time(slot.index, slot.time)
            time = stamp if time is None or stamp > time else time + 1 / clock.rate
            frame, slot.frame = slot.frame, None
            skipped, index = slot.index - index - 1, slot.index
            if span.is_late(time):
                break
            if span.is_early(time):
                if frame:
                    screen.note(frame, slot.pixel_aspect)
                continue
            errors += slot.failed or slot.broken
            missing += skipped * (not slot.suspect)
            unseen += skipped * slot.suspect + (frame is None)
            if frame:
                try:
                    image = screen.show(frame, slot.pixel_aspect)
                except av.FFmpegError as error:
                    raise FeatherposeError(
                        f"{path}: its {frame.format.name} pixels cannot be turned into RGB"
                    ) from error
                yield index, time, image
                given, lost, unseen = given + 1, lost + unseen, 0
                damaged += frame.is_corrupt
        whole = time is None or not span.is_late(time)
        lost += unseen if errors or not whole else 0  # a codec may end on a packet with no frame
        problems = [f"{counted(lost, 'damaged frame')} could not be decoded"] * bool(lost)
        problems += [f"{counted(damaged, 'frame')} may mislead, being damaged"] * bool(damaged)
        if whole:
            errors += packets.unreadable
            problems += packets.cut_off(bool(errors))
    if missing:
        say(f"{path}: its timestamps skip {counted(missing, 'frame')}, and so do the indices.")
    if errors and not problems:
        problems = ["part of it is damaged"]
    if problems and packets.bare:
        problems.append("frames may be missing uncounted, since a bare stream has no timestamps")
    if time is not None and not (given or unseen or problems):
        raise span.missed(path, time)
    if problems or not given:
        raise FeatherposeError(
            f"{path}: {'; '.join(problems) or 'it holds no frames'}. "
            f"Read {counted(given, 'frame')}, up to {max(time or 0, 0):.2f} s."
        )


class _Read(NamedTuple):
    packet: av.Packet
    broken: bool  # bytes are missing in it, or just before it


class _Packets:
    """The video's packets in decoding order, each with its slot on `timeline`."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream, self.unreadable = container, stream, False
        self._count, self._end, self._video_end = 0, 0.0, 0.0
        self._format, codec = container.format.name, stream.codec_context
        self.bare, self._interlaced = video_file.is_bare(container), codec.field_order > 1
        reads = self._demux()
        first = list(islice(reads, _AHEAD))
        self._reads = chain(first, reads)
        # AVI has no timestamps but its packets' order. Others may stamp only some packets.
        sparse = self._format != "avi" and (
            sum(read.packet.pts is None for read in first) > len(first) / 16
            or (self._format == "mpeg" and codec.name in ("h264", "hevc"))
        )
        self._by_pts = self._format != "avi" and not sparse
        self._origin = video_file.start_time(stream)
        if sparse and first:
            self._origin = (first[0].packet.dts or 0) * first[0].packet.time_base
        rate = (self._interlaced and codec.framerate) or video_file.frame_rate(stream)
        period = float(1 / rate)
        stamps = sorted(s for read in first if (s := self._stamp(read.packet)) is not None)
        steps = [period] if sparse or len(stamps) < 2 else np.diff(stamps)
        usual = float(np.median(steps))
        steady = np.mean(np.isclose(steps, usual, rtol=0.1)) >= 0.8
        if usual > 1.1 * period:  # the header's rate may be that of a finer clock
            period = usual
        gaps: Gaps = "never" if "mp4" in self._format else "near damage"
        if steady and self._format in _SILENT_FORMATS and usual > 0.45 * period:
            gaps = "always"
        # Fields, and the frames that VP8 hides, may have packets of their own.
        shortest = 0.75 if self._interlaced else 0.1 if codec.name == "vp8" else 0
        self.timeline = Timeline(
            period,
            shortest=shortest * float(1 / rate),
            by_decoder=(self.bare or not self._by_pts) and codec.has_b_frames,
            joinable=video_file.has_flag(container, Flags.ts_discont),
            gaps=gaps,
            jitter=1.5 * period if sparse else 0,
        )

    def __iter__(self) -> Iterator[tuple[av.Packet, Slot | None]]:
        """A trimmed clip has packets that it needs but does not show, and they get no slot."""
        ahead = deque[tuple[av.Packet, Slot | None]]()
        for packet, broken in self._reads:
            slot = None
            if not packet.is_discard:
                own = self._interlaced and (packet.duration or 0) * packet.time_base
                duration = float(own or self.timeline.period)
                slot = self.timeline.add(self._stamp(packet), packet.is_keyframe, duration, broken)
            ahead.append((packet, slot))
            if len(ahead) > _AHEAD:
                yield ahead.popleft()
        yield from ahead

    def _stamp(self, packet: av.Packet) -> float | None:
        ticks = packet.pts if self._by_pts else packet.dts
        if ticks is None or self.bare:
            return None
        return float(ticks * packet.time_base - self._origin)

    def _demux(self) -> Iterator[_Read]:
        """Containers pass over what they cannot read in silence, so look for the signs."""
        is_avi, packed = self._format == "avi", self._format in ("matroska,webm", "flv")
        listed = {e.pos + 8: e.timestamp for e in self.stream.index_entries} if is_avi else {}
        reached, shift, broken = None, 0, False
        try:
            for packet in self.container.demux():
                ours = packet.stream_index == self.stream.index
                if packed and packet.pos is not None:
                    broken |= reached is not None and packet.pos - reached > _MOST_OVERHEAD
                    reached = max(reached or 0, packet.pos) + packet.size
                if ours and is_avi and packet.dts is not None:
                    # It counts only the packets that it finds, but its index knows them all.
                    true = listed.get(packet.pos or 0, packet.dts + shift)
                    broken |= true - packet.dts != shift
                    shift, packet.dts = true - packet.dts, true
                ticks = packet.dts if packet.pts is None or is_avi else packet.pts
                if ticks is not None and packet.time_base:
                    end = float((ticks + (packet.duration or 0)) * packet.time_base)
                    self._end = max(self._end, end)
                    self._video_end = max(self._video_end, end) if ours else self._video_end
                if ours and packet.size:
                    self._count += 1
                    yield _Read(packet, broken or packet.is_corrupt)
                    broken = False
        except (av.FFmpegError, IndexError):  # the latter, where damage seems to add a stream
            self.unreadable = True

    def cut_off(self, errors: bool) -> list[str]:
        """What the header promises beyond the packets, once all have been read."""
        stream, period = self.stream, self.timeline.period
        size = os.path.getsize(self.container.name)
        if stream.frames > self._count and stream.time_base:
            # Trimmed clips hide frames on purpose, so the count alone proves nothing.
            ticks = stream.frames if self._format == "avi" else stream.duration or 0
            end = float(video_file.start_time(stream) + ticks * stream.time_base)
            if end - self._video_end > 1.5 * period or (errors and self._format != "avi"):
                return [f"it is cut off, and lacks {counted(stream.frames - self._count, 'frame')}"]
        elif self._format == "mpegts" and all(size % n for n in _TS_PACKETS):
            return ["it is cut off, in the middle of a packet"]
        elif not stream.frames and not self.bare:
            missing = (self.container.duration or 0) / av.time_base - self._end
            if missing > max(0.1, 2.5 * period):
                return [f"it is cut off, and its last {missing:.1f} s are lost"]
        return []


class _Decoder:
    """Puts the frames of each packet on the timeline."""

    def __init__(self, stream: av.VideoStream, timeline: Timeline) -> None:
        self.codec, self._timeline = stream.codec_context, timeline
        self.codec.thread_count = video_file.codec_threads()
        self._first_aspect = self.codec.sample_aspect_ratio
        self._stated_aspect = stream.sample_aspect_ratio  # the container's overrules the codec's
        self._sent = deque[Slot](maxlen=4 * REORDER)

    def send(self, packet: av.Packet | None, slot: Slot | None) -> None:
        codec, timeline = self.codec, self._timeline
        if packet is not None:
            packet.pts = slot.number if slot else -1  # by which its frame is known again
        try:
            frames, failed = codec.decode(packet), False
        except av.FFmpegError:
            frames, failed = [], True
        if slot:
            aspect = codec.sample_aspect_ratio
            aspect = self._stated_aspect if aspect == self._first_aspect else aspect
            slot.failed, slot.pixel_aspect = failed, float(aspect or 1)
            self._sent.appendleft(slot)
            if failed or slot.broken:
                timeline.damaged(slot, frames_lost=True)
        for frame in frames:
            if frame.pict_type == PictureType.B and codec.has_b_frames and not timeline.reordered:
                timeline.by_decoder = True  # as when a bare stream was copied into a container
            if own := next((s for s in self._sent if frame.pts in (s.number, None)), None):
                if frame.is_corrupt:
                    timeline.damaged(own, frames_lost=False)
                timeline.place(frame, own, frame.key_frame)


def _decode(packets: _Packets, is_early: Callable[[Slot], bool]) -> Iterator[Slot]:
    """Every slot in showing order. Early packets are counted, and most are never decoded."""
    timeline, decoder = packets.timeline, _Decoder(packets.stream, packets.timeline)
    held, seeking, begun = deque[tuple[av.Packet, Slot | None]](), True, False
    for packet, slot in packets:
        held.append((packet, slot))
        seeking &= slot is None or is_early(slot)
        # The first frame is always decoded, since it sets the size of all.
        holding = seeking and begun and not timeline.by_decoder
        # Start one key frame back, as some take until the next to give a whole picture.
        keys = [s for p, s in held if s and p.is_keyframe] if holding and packet.is_keyframe else []
        if len(keys) > 1:
            while (passed := held[0][1]) is not keys[-2]:
                if passed and passed.broken:
                    timeline.damaged(passed, frames_lost=False)
                held.popleft()
            timeline.skip_to(keys[-2])
            decoder.codec.flush_buffers()
            yield from timeline.released()
        while len(held) > (_MOST_HELD if holding else 0):
            decoder.send(*held.popleft())
            for shown in timeline.released():
                begun |= shown.frame is not None
                yield shown
    for packet_and_slot in (*held, (None, None)):
        decoder.send(*packet_and_slot)
        yield from timeline.released()
    yield from timeline.released(final=True)
