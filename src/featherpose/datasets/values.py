"""The values of label and results files, however they were saved, and their words in messages."""

import math
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np

from featherpose.geometry import Array

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
"""What reading a record of the wrong shape raises."""

_LARGEST = 1e10  # COCO's bound on an area


def identifier(value: Any) -> int | str:
    """One form for the ids `7`, `7.0` and `"007"`."""
    if type(value) is int:
        return value
    if isinstance(value, str | float):
        text = str(value).strip()
        whole = text.removesuffix(".0")
        return int(whole) if whole.isdecimal() and len(whole) < 100 else text
    raise ValueError(f"{reprlib.repr(value)} is not an id")


def number(value: Any, key: str) -> float:
    """A finite number, which may have been saved as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if abs(found := float(value)) <= _LARGEST:
            return found
    raise ValueError(f"its {key} is {reprlib.repr(value)}, not a finite number up to 1e10")


def numbers(value: Any, key: str) -> Array:
    """A flat or nested list of numbers, as a flat array. A null or a huge one becomes NaN."""
    try:
        found = np.array(value, float).ravel()
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"its {key} must be a list of numbers ({error})") from None
    return np.where(np.abs(found) <= _LARGEST, found, np.nan)


def corners(bbox: Any) -> Array:
    """COCO's x, y, width and height, as x1 y1 x2 y2."""
    box = numbers(bbox, "bbox").tolist()
    if len(box) != 4 or math.isnan(sum(box)) or min(box[2:]) < 0:
        raise ValueError(f"the bbox {reprlib.repr(bbox)} is not x, y, width and height")
    x, y, width, height = box
    return np.array([x, y, x + width, y + height])


def describe(error: Exception) -> str:
    """What is wrong with a record that raised `error`."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)
