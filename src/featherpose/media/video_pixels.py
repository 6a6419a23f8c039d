"""A decoded frame as a player shows it: upright, with square pixels, in ordinary RGB."""

from functools import cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from featherpose.geometry import Array, Size
from featherpose.media.images import check_size

# Code points of ITU-T H.273.
_PQ, _HLG = 16, 18
_BT2020_PRIMARIES = 9
_YCGCO = 8
_PLAIN_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)  # those that FFmpeg's scaler takes

_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_WHITE_NITS = 203  # of a white card in HDR, by ITU-R BT.2408
_KNEE = 0.6  # the share of that white above which light is compressed


class Screen:
    """Shows a clip's frames, all at the size of the first. Another shape gets black bars."""

    def __init__(self, path: Path) -> None:
        self._path, self._converter = path, VideoReformatter()
        self._size: Size | None = None
        self._turn = 1, 0, 0, 1

    def note(self, frame: av.VideoFrame, pixel_aspect: float) -> Size:
        """Call for every frame, shown or not. Gives its upright size."""
        # An orientation message in H.264 comes with one frame, and holds for those after it.
        if (tag := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(tag), np.int32)[:5].tolist()
            self._turn = a, b, c, d
        size = round(frame.width * pixel_aspect), frame.height
        check_size(self._path, size)
        size = size[::-1] if self._sideways else size
        self._size = self._size or size
        return size

    @property
    def _sideways(self) -> bool:
        return abs(self._turn[1]) > abs(self._turn[0])

    def show(self, frame: av.VideoFrame, pixel_aspect: float) -> Array:
        own = self.note(frame, pixel_aspect)
        full = self._size or own
        scale = min(full[0] / own[0], full[1] / own[1])
        width, height = (max(1, round(side * scale)) for side in own)
        # The tag moves (x, y) to (a x + c y, b x + d y), which covers mirrored clips too.
        a, b, c, d = self._turn
        if self._sideways:
            image, a, d = cv2.transpose(self._rgb(frame, height, width)), c, b
        else:
            image = self._rgb(frame, width, height)
        if a < 0 or d < 0:  # NumPy would move the pixels byte by byte, several times as slowly
            image = cv2.flip(image, -1 if a < 0 and d < 0 else int(a < 0))
        if (width, height) != full:
            spare = full[1] - height, full[0] - width, 0
            image = np.pad(image, [(room // 2, room - room // 2) for room in spare])
        return np.ascontiguousarray(image)

    def _rgb(self, frame: av.VideoFrame, width: int, height: int) -> Array:
        stand_in = None if frame.colorspace in _PLAIN_MATRICES else Colorspace.ITU709
        # One thread converts a frame far faster than it is decoded, and more cost time to start.
        how: dict[str, Any] = {"src_colorspace": stand_in, "dst_colorspace": stand_in, "threads": 1}
        if frame.colorspace == _YCGCO:
            planes = self._converter.reformat(
                frame, width, height, "yuv444p", dst_color_range=ColorRange.JPEG, **how
            )
            centred = np.column_stack([_YCGCO_TO_RGB, _YCGCO_TO_RGB @ (0, -128, -128)])
            return cv2.transform(cv2.merge(list(planes.to_ndarray())), centred.astype(float))
        image = self._converter.reformat(frame, width, height, "rgb24", **how).to_ndarray()
        if frame.color_trc in (_PQ, _HLG):
            light = cv2.LUT(image, _tone_curve(frame.color_trc))
            if frame.color_primaries == _BT2020_PRIMARIES:
                light = cv2.transform(light, _BT2020_TO_BT709)
            return cv2.LUT(light, _gamma())
        return image


@cache
def _tone_curve(transfer: int) -> Array:
    """From an HDR signal, by ITU-R BT.2100, to 16 bits of light that an ordinary screen shows."""
    signal = np.linspace(0, 1, 256)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    light = nits / _WHITE_NITS
    over = np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    shown = np.minimum(light, _KNEE) + (1 - _KNEE) * over / (1 + over)
    return np.round(65535 * shown).astype(np.uint16)


@cache
def _gamma() -> Array:
    return np.round(255 * np.linspace(0, 1, 65536) ** (1 / 2.4)).astype(np.uint8)
