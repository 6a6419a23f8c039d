"""Whether anything has moved in a scene with nobody in it."""

import cv2
import numpy as np

from featherpose.geometry import Array

_CELLS = 64  # along a picture's long side
_SAMPLES = 4  # along a cell's side, whose mean evens out a sensor's noise
_NOISE = 10  # levels of a cell


class Motion:
    def __init__(self) -> None:
        self._cells: Array = np.empty(0, np.uint8)

    def seen_in(self, image: Array) -> bool:
        """Whether it differs from the last picture that did, so that a slow change adds up."""
        size = [max(1, _CELLS * side // max(image.shape[:2])) for side in image.shape[1::-1]]
        samples = cv2.resize(image, [_SAMPLES * side for side in size])
        cells = cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
        if cells.shape == self._cells.shape and cv2.absdiff(cells, self._cells).max() <= _NOISE:
            return False
        self._cells = cells
        return True
