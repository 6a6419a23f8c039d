"""Drawing poses on their picture."""

import colorsys
from collections.abc import Iterable

import cv2
import numpy as np

from featherpose.errors import FeatherposeError, check_number
from featherpose.geometry import Array
from featherpose.media.images import ImageLike, read_image
from featherpose.poses import KEYPOINT_THRESHOLD, Poses
from featherpose.skeleton import Skeleton

Colour = tuple[int, ...]

# Orange and blue stay apart under every common kind of colour blindness.
COLOURS: dict[str | None, Colour] = {
    "left": (255, 150, 20),
    "right": (30, 175, 255),
    None: (240, 240, 240),
}
_OUTLINE = (25, 25, 30)
_FRACTION_BITS = 4


def draw(image: ImageLike, poses: Poses, *, min_score: float = KEYPOINT_THRESHOLD) -> Array:
    """A copy of the picture, as an RGB array, with each skeleton and track id on it.

    A person's left is orange and their right is blue. Points below `min_score` are left out.
    """
    if not isinstance(poses, Poses):
        raise FeatherposeError(
            f"draw takes a picture and Poses, such as frame.poses, not a {type(poses).__name__}."
        )
    check_number("min_score", min_score)
    canvas = read_image(image).copy()
    if not len(poses):
        return canvas
    sides, colours = poses.skeleton.sides, point_colours(poses.skeleton)
    sigmas = np.array(poses.skeleton.sigmas)
    fineness = np.where(sigmas < 0.6 * np.median(sigmas), 0.55, 1.0)  # a face's points lie close
    for i in reversed(range(len(poses))):
        points = poses.keypoints[i]
        shown = (poses.keypoint_scores[i] >= min_score) & (np.abs(points) < 1e6).all(1)
        length = float(np.hypot(*(poses.boxes[i, 2:] - poses.boxes[i, :2])))
        widths = np.clip(length / 100, 1, max(2, max(canvas.shape) / 160)) * fineness
        limbs = [(a, b) for a, b in poses.skeleton.limbs if shown[a] and shown[b]]
        for a, b in limbs:
            _line(canvas, points[a], points[b], _OUTLINE, 1.3 * min(widths[a], widths[b]) + 1)
        for a, b in limbs:
            both = {sides[a], sides[b]} - {None}
            colour = COLOURS[both.pop() if len(both) == 1 else None]
            _line(canvas, points[a], points[b], colour, min(widths[a], widths[b]))
        for k in np.flatnonzero(shown):
            radius = widths[k] * (1 if poses.skeleton.limbs else 1.8) + 0.3
            _disc(canvas, points[k], _OUTLINE, 1.15 * radius + 0.5)
            _disc(canvas, points[k], colours[k], radius)
        if not poses.skeleton.limbs:  # nothing else shows whose points these are
            draw_box(canvas, poses.boxes[i], COLOURS[None], widths.max() / 3)
        if poses.ids is not None:
            above = ((poses.boxes[i, 0] + poses.boxes[i, 2]) / 2, poses.boxes[i, 1])
            draw_text(canvas, str(poses.ids[i]), above, max(11, length / 22))
    return canvas


def point_colours(skeleton: Skeleton) -> list[Colour]:
    """By side, or else a hue for each point."""
    if any(skeleton.sides):
        return [COLOURS[side] for side in skeleton.sides]
    hues = (colorsys.hsv_to_rgb(k * 0.381966 % 1, 0.85, 1) for k in range(len(skeleton)))
    return [tuple(round(255 * part) for part in hue) for hue in hues]


def draw_box(canvas: Array, box: Array, colour: Colour, width: float = 1) -> None:
    corners = _fixed(box[:2]), _fixed(box[2:])
    cv2.rectangle(canvas, *corners, colour, max(1, round(width)), cv2.LINE_AA, _FRACTION_BITS)


def draw_text(canvas: Array, text: str, above: Iterable[float], height: float) -> None:
    """A small label that rests on the point `above`, moved as needed to stay on the canvas."""
    font, weight = cv2.FONT_HERSHEY_SIMPLEX, max(1, round(height / 12))
    scale = cv2.getFontScaleFromHeight(font, round(height), weight)
    (width, _), _ = cv2.getTextSize(text, font, scale, weight)
    margin, (x, y) = round(height / 4), above
    left = int(max(margin, min(x - width / 2, canvas.shape[1] - width - margin)))
    base = int(max(height + margin, min(y, canvas.shape[0]) - 2 * margin))
    top = base - round(height) - margin
    cv2.rectangle(
        canvas, (left - margin, top), (left + width + margin, base + margin), _OUTLINE, -1
    )
    cv2.putText(canvas, text, (left, base), font, scale, COLOURS[None], weight, cv2.LINE_AA)


def _fixed(point: Array) -> list[int]:
    return [round(value * (1 << _FRACTION_BITS)) for value in point.tolist()]


def _line(canvas: Array, a: Array, b: Array, colour: Colour, width: float) -> None:
    cv2.line(
        canvas, _fixed(a), _fixed(b), colour, max(1, round(width)), cv2.LINE_AA, _FRACTION_BITS
    )


def _disc(canvas: Array, centre: Array, colour: Colour, radius: float) -> None:
    size = round(radius * (1 << _FRACTION_BITS))
    cv2.circle(canvas, _fixed(centre), size, colour, -1, cv2.LINE_AA, _FRACTION_BITS)
