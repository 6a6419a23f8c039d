"""The one place that gives a video's frames their index and time.

Every packet gets a slot, and slots are numbered in the order of their timestamps, whether or not a
frame comes of them. So neither damage nor skipping ahead shifts the frames that follow.
"""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

REORDER = 16
"""The most frames that a decoder may hold back, in H.264 and HEVC."""

JUMP_SECONDS = 10
"""As in FFmpeg, a longer gap in a transport stream is where two were joined."""

Gaps = Literal["never", "near damage", "always"]
"""When a gap in time stands for frames that are gone, and not for a rate that varies."""


@dataclass(order=True, slots=True)
class Slot:
    time: float  # seconds on the file's clock, with joins closed
    number: int  # in decoding order
    index: int = field(default=-1, compare=False)  # in showing order, once it is released
    frame: Any = field(default=None, compare=False)
    coming: bool = field(default=True, compare=False)  # its frame may yet be decoded
    failed: bool = field(default=False, compare=False)  # the decoder refused its packet
    broken: bool = field(default=False, compare=False)  # the container lost bytes at its packet
    suspect: bool = field(default=False, compare=False)  # there is damage near it
    pixel_aspect: float = field(default=1.0, compare=False)


class Timeline:
    """`add` each packet well ahead of the decoder, `place` each frame, and take the `released`."""

    def __init__(
        self,
        period: float,
        *,
        shortest: float,
        by_decoder: bool,
        joinable: bool,
        gaps: Gaps,
        jitter: float,
    ) -> None:
        """A packet that gives no frame, within `shortest` seconds of one, is a part of that one.

        `by_decoder` says that the timestamps count packets, and only the decoder knows the order.
        `joinable` files may be several, end to end. A timestamp within `jitter` seconds of the
        expected one is taken to be that.
        """
        self.period, self.by_decoder = period, by_decoder
        self.reordered = False  # whether timestamps have come in another order than their packets
        self._shortest, self._joinable = shortest, joinable
        self._gaps, self._jitter = gaps, jitter
        self._slots: list[Slot] = []
        self._recent = deque[Slot](maxlen=REORDER + 1)
        self._placed = deque[int](maxlen=REORDER)
        self._damage: list[int] = []  # packet numbers near which whole packets may be missing
        self._last: Slot | None = None
        self._count = self._waiting = 0
        self._offset, self._first_key = 0.0, math.inf
        self._adrift = False

    def add(self, stamp: float | None, key: bool, duration: float, broken: bool) -> Slot:
        """A packet with no `stamp` follows the latest by its `duration`."""
        recent = [slot.time for slot in self._recent]
        following = max(recent) + duration if recent else 0.0
        time = following if stamp is None else stamp + self._offset
        if abs(time - following) < self._jitter:
            time = following
        elif recent and stamp is not None:
            leap = self._joinable and time - following > max(JUMP_SECONDS, 3 * self.period)
            if key and (leap or time < recent[-1] - self.period / 2):
                self._offset, time, broken = following - stamp, following, False
                self._gaps = "near damage" if self._gaps == "always" else self._gaps  # a new rate?
                for slot in self._recent:  # a join breaks a transport stream's counters too
                    slot.broken = False
            elif leap or (len(recent) > REORDER and time < min(recent)):
                time = following
            self.reordered |= time < recent[-1]
        if key:
            self._first_key = min(self._first_key, time)
        slot = Slot(time, self._count, broken=broken)
        self._count += 1
        self._recent.append(slot)
        insort(self._slots, slot)
        return slot

    def damaged(self, slot: Slot, frames_lost: bool) -> None:
        insort(self._damage, slot.number)
        self._adrift |= frames_lost

    def skip_to(self, key: Slot) -> None:
        """No frame will come of the packets before this one."""
        for slot in self._slots[: bisect_left(self._slots, key)]:
            slot.coming = False

    def place(self, frame: Any, own: Slot, key: bool) -> None:
        """Take a decoded frame, which came of the packet with the slot `own`."""
        slot = self._next_shown(own, key) if self.by_decoder else own
        if slot and slot.coming:  # or else it is too late, and has been counted as lost
            slot.frame, slot.coming, slot.pixel_aspect = frame, False, own.pixel_aspect
            self._waiting += 1

    def _next_shown(self, own: Slot, key: bool) -> Slot | None:
        """After a loss, no frame's place is known until the next key frame's."""
        number = own.number + sum(placed > own.number for placed in self._placed)
        self._placed.append(own.number)
        self._adrift &= not key
        if self._adrift:
            return None
        shown = self._last
        for slot in self._slots:
            if (key and slot.number < number) or self._is_part(slot, shown):
                slot.coming = False
            elif slot.coming:
                return slot
            else:
                shown = slot
        return None

    def released(self, final: bool = False) -> Iterator[Slot]:
        """Slots in showing order, with their index, and with their frame unless it was lost."""
        while self._slots:
            slot = self._slots[0]
            if slot.coming and self._waiting <= REORDER and not final:
                return
            del self._slots[0]
            slot.coming = False
            self._waiting -= slot.frame is not None
            if self._is_part(slot, self._last) or self._is_lead_in(slot):
                continue
            low, high = (bisect_left(self._damage, slot.number + by) for by in (-REORDER, REORDER))
            slot.suspect = low < high
            steps = 1
            if self._last and (self._gaps == "always" or (slot.suspect and self._gaps != "never")):
                steps = round((slot.time - self._last.time) / self.period)
                if not steps and slot.suspect:  # damage has split a packet in two
                    continue
            slot.index = self._last.index + max(1, steps) if self._last else 0
            self._last = slot
            yield slot

    def _is_part(self, slot: Slot, before: Slot | None) -> bool:
        """Such as the second field of an interlaced frame."""
        return bool(before and slot.frame is None and slot.time - before.time < self._shortest)

    def _is_lead_in(self, slot: Slot) -> bool:
        """What a recording holds from before its first key frame is no frame of the clip."""
        early = self._last is None and slot.time < self._first_key
        return early and slot.frame is None and not self._damage
