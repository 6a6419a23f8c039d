"""Taking off the veil that a light in front of the lens lays over a picture."""

import cv2
import numpy as np

from featherpose.geometry import Array

_VEILED = 50  # the level that nothing is darker than, under a veil
_SHRINK = 8


def without_glare(image: Array) -> Array:
    """A crop of about one person, with its shadows black again if they were not.

    Nearly every part of a clear picture has something dark (He, Sun and Tang, 2009), so the darkest
    level around each place is taken for the veil.
    """
    size = image.shape[1], image.shape[0]
    if np.partition(sample := image[::4, ::4, 1].ravel(), few := sample.size // 200)[few] < _VEILED:
        return image
    grey = cv2.erode(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.ones((31, 31), np.uint8))
    veil = cv2.resize(cv2.GaussianBlur(grey[::_SHRINK, ::_SHRINK], (0, 0), 2), size)
    clear = cv2.subtract(image, cv2.merge([veil] * 3))
    white = max(np.percentile(clear[::4, ::4], 95), 40)
    return cv2.LUT(clear, (255 * (np.arange(256) / white).clip(0, 1) ** 0.75).astype(np.uint8))
