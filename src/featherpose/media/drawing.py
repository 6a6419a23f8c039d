"""Drawing poses on their picture."""

import colorsys
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageColor

from featherpose.errors import FeatherposeError, check_flag, check_number, unknown
from featherpose.geometry import Array
from featherpose.media.images import ImageLike, detached, read_image
from featherpose.poses import KEYPOINT_THRESHOLD, Poses
from featherpose.skeleton import Skeleton

Colour = tuple[int, ...]
ColourLike = str | Sequence[float]

# Orange and blue stay apart under every common kind of colour blindness.
COLOURS: dict[str | None, Colour] = {
    "left": (255, 150, 20),
    "right": (30, 175, 255),
    None: (240, 240, 240),
}
_OUTLINE = (25, 25, 30)
_FRACTION_BITS = 4
_SIDES = {"left": "left", "right": "right", "middle": None}
_SHOWN_SIZE = 1280, 1280


class Drawing(np.ndarray):
    """An array that a notebook shows as a picture."""

    bgr = False

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def _repr_png_(self) -> bytes | None:
        if self.dtype != np.uint8 or self.ndim != 3 or self.shape[2] != 3 or not self.size:
            return None
        picture, content = Image.fromarray(self[..., :: -1 if self.bgr else 1]), io.BytesIO()
        picture.thumbnail(_SHOWN_SIZE)
        picture.save(content, "png", compress_level=1)
        return content.getvalue()


@dataclass(frozen=True)
class Style:
    min_score: float = KEYPOINT_THRESHOLD
    colours: Mapping[str | None, Colour] | None = None  # by side
    thickness: float | None = None
    boxes: bool | None = None
    ids: bool = True
    angles: bool = False


_PLAIN = Style()


def draw(
    image: ImageLike,
    poses: Poses,
    *,
    min_score: float = KEYPOINT_THRESHOLD,
    colours: ColourLike | Mapping[str, ColourLike] | None = None,
    thickness: float | None = None,
    boxes: bool | None = None,
    ids: bool = True,
    angles: bool = False,
    bgr: bool = False,
) -> Array:
    """A copy of the picture, as an RGB array, with each skeleton and track id on it.

    A person's left is orange and their right is blue. `colours` is one colour for all, or a dict
    with any of "left", "right" and "middle"; a colour is a name, "#rrggbb" or (r, g, b).
    `thickness` is in pixels, and by default suits each person. Points below `min_score` are left
    out. Boxes are drawn by default only for a skeleton with no limbs. With `bgr`, a given array
    and the result are in OpenCV's order.
    """
    if not isinstance(poses, Poses):
        raise FeatherposeError(
            f"draw takes a picture and Poses, such as frame.poses, not a {type(poses).__name__}."
        )
    style = Style(
        check_number("min_score", min_score),
        None if colours is None else _palette(colours),
        None if thickness is None else check_number("thickness", thickness, 1, 200),
        None if boxes is None else check_flag("boxes", boxes),
        check_flag("ids", ids),
        check_flag("angles", angles),
    )
    canvas = read_image(detached(image, check_flag("bgr", bgr), copy=False)).copy()
    draw_on(canvas, poses, style)
    drawing = (cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR) if bgr else canvas).view(Drawing)
    drawing.bgr = bgr
    return drawing


def _palette(colours: Any) -> dict[str | None, Colour]:
    given = colours if isinstance(colours, Mapping) else dict.fromkeys(_SIDES, colours)
    palette = dict(COLOURS)
    for side, colour in given.items():
        if side not in _SIDES:
            raise unknown("side", side, _SIDES)
        try:
            values = ImageColor.getcolor(colour, "RGB") if isinstance(colour, str) else colour
            red, green, blue = (round(check_number("A colour", x, 0, 255)) for x in values)  # type: ignore[union-attr]
        except (TypeError, ValueError) as error:
            raise FeatherposeError(
                f'A colour is a name, "#rrggbb" or (r, g, b), but got {colour!r:.60}.'
            ) from error
        palette[_SIDES[side]] = red, green, blue
    return palette


def draw_on(canvas: Array, poses: Poses, style: Style = _PLAIN) -> Array:
    """Draw with the best person on top, and in place unless the picture is read-only."""
    canvas = np.require(canvas, requirements=("C", "W"))
    palette, limbs = style.colours or COLOURS, poses.skeleton.limbs
    sides, limb_sides, fineness = _features(poses.skeleton)
    colours = [palette[side] for side in sides] if style.colours else point_colours(poses.skeleton)
    visible = (poses.keypoint_scores >= style.min_score) & (np.abs(poses.keypoints) < 1e6).all(2)
    places = np.where(visible[..., None], poses.keypoints, 0) * (1 << _FRACTION_BITS)
    angles = poses.angles() if style.angles else {}
    for i in reversed(range(len(poses))):
        points, shown, box = places[i].round().astype(int).tolist(), visible[i], poses.boxes[i]
        length = math.hypot(*(box[2:] - box[:2]).tolist())
        width = style.thickness or min(max(length / 100, 1), max(2, max(canvas.shape) / 160))
        widths = [width * share for share in fineness]
        lines = [
            (points[a], points[b], min(widths[a], widths[b]), palette[side])
            for (a, b), side in zip(limbs, limb_sides, strict=True)
            if shown[a] and shown[b]
        ]
        for start, end, thickness, _ in lines:
            # A wider outline would drown a line of one pixel.
            _line(canvas, start, end, _OUTLINE, 1.3 * thickness + 1 if thickness >= 1.5 else 2)
        for start, end, thickness, colour in lines:
            _line(canvas, start, end, colour, thickness)
        for k in np.flatnonzero(shown).tolist():
            radius = widths[k] * (1 if limbs else 1.8) + 0.3
            _disc(canvas, points[k], _OUTLINE, 1.15 * radius + 0.5)
            _disc(canvas, points[k], colours[k], radius)
        # With no limbs, nothing else shows whose points these are.
        if not limbs if style.boxes is None else style.boxes:
            draw_box(canvas, box, palette[None], width / 3)
        for joint, degrees in angles.items():
            if np.isfinite(degrees[i]):
                draw_text(canvas, f"{degrees[i]:.0f}", poses.point(joint)[i], max(9, length / 40))
        if poses.ids is not None and style.ids:
            above = (box[0] + box[2]) / 2, box[1]
            draw_text(canvas, str(poses.ids[i]), above, max(11, length / 22))
    return canvas


@lru_cache(maxsize=8)
def _features(skeleton: Skeleton) -> tuple[list[str | None], list[str | None], list[float]]:
    """The side of each point and each limb, and how fine each point is drawn."""
    sides, sigmas = skeleton.sides, np.array(skeleton.sigmas)
    joined = ({sides[a], sides[b]} - {None} for a, b in skeleton.limbs)
    # The points of a face or a hand lie close, and have small sigmas.
    fine = 0.55 if len(skeleton) < 50 else 0.3
    fineness = np.where(sigmas < 0.45 * sigmas.max(), fine, 1.0).tolist()
    return sides, [both.pop() if len(both) == 1 else None for both in joined], fineness


@lru_cache(maxsize=8)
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


def _line(canvas: Array, a: list[int], b: list[int], colour: Colour, width: float) -> None:
    """With square ends, which lie under the points' discs. Round ones take most of the time."""
    if round(width) < 2 or a == b:
        cv2.line(canvas, a, b, colour, 1, cv2.LINE_AA, _FRACTION_BITS)
        return
    (ax, ay), (bx, by) = a, b
    reach = math.ceil(round(width) / 2) * (1 << _FRACTION_BITS) / math.dist(a, b)
    x, y = round((by - ay) * reach), round((ax - bx) * reach)
    corners = (ax + x, ay + y), (bx + x, by + y), (bx - x, by - y), (ax - x, ay - y)
    cv2.fillConvexPoly(canvas, np.array(corners, np.int32), colour, cv2.LINE_AA, _FRACTION_BITS)


def _disc(canvas: Array, centre: list[int], colour: Colour, radius: float) -> None:
    size = round(radius * (1 << _FRACTION_BITS))
    cv2.circle(canvas, centre, size, colour, -1, cv2.LINE_AA, _FRACTION_BITS)
