"""One HTML page that holds the clip, the plots and the summary, and needs no network."""

import base64
import json
from contextlib import closing, suppress
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np

from featherpose.analysis.movement import Data, Movement, plain
from featherpose.errors import FeatherposeError
from featherpose.files import atomic
from featherpose.geometry import Size
from featherpose.media.drawing import COLOURS, point_colours
from featherpose.media.sources import Frames
from featherpose.skeleton import Skeleton

LONGEST_CLIP = 600.0
"""Seconds. The page of a longer clip shows the skeleton alone."""

_MOST_FRAMES = 9000  # of the clip in the page, which is thinned to fit
_LONG_SIDE = 800  # pixels
_MOST_SAMPLES = 18_000  # of a series as long as the clip


def plotted(movement: Movement, frames: int) -> str:
    """The JSON that the page draws of one person, in a clip of so many frames."""
    body = movement.body
    rows = slice(None, None, 1 + frames // _MOST_SAMPLES)
    points = body.points[rows]
    data: Data = {
        "times": plain(body.times[rows], 4),
        "x": plain(points.real, 1),
        "y": plain(-points.imag, 1),
        "angles": {
            name: {
                "values": plain(angle.degrees[rows], 1),
                "filled": np.flatnonzero(angle.filled[rows]).tolist(),
                "joint": angle.joint,
            }
            for name, angle in movement.angles.items()
            if np.isfinite(angle.degrees).any()
        },
    }
    if movement.exercise:
        data["signal"] = plain(100 * movement.exercise.values[rows], 1)
    if not data["angles"]:
        data["speeds"] = plain(body.speeds[rows].T * movement.scale)
    return _as_json(data)


def write_clip(path: Path, frames: Frames, size: Size, start: float, end: float) -> bool:
    """A small copy of the frames, which begins at 0. Gives whether they were the expected ones."""
    from featherpose.media.video_writer import VideoWriter

    scale = min(1, _LONG_SIDE / max(size))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in size)
    last = None
    with closing(VideoWriter(path, (width, height), 30)) as video, suppress(FeatherposeError):
        for _, time, image in frames:  # of a damaged clip, what can be read is shown
            if image.shape[1::-1] != tuple(size):
                return False
            if last is None or time - last >= (end - start) / _MOST_FRAMES:
                small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
                video.write(small, time - start)
                last = time
    return last is not None and end - last < 1


def write(path: Path, summary: Data, people: list[str], drawing: Data, clip: Path | None) -> None:
    data: Data = {"summary": summary | {"people": summary["people"][: len(people)]}}
    data |= drawing | {"others": len(summary["people"]) - len(people)}
    folder = files(__package__)
    parts = (folder / "report.html").read_text("utf-8").split("@@")
    video = base64.b64encode(clip.read_bytes()).decode() if clip else ""
    parts[1::2] = _as_json(data), ",".join(people), video, (folder / "report.js").read_text("utf-8")
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(parts)


def drawing(skeleton: Skeleton, size: Size) -> Data:
    """How the page draws a skeleton."""
    return {
        "size": size,
        "names": skeleton.names,
        "limbs": skeleton.limbs,
        "colours": [f"rgb{colour}" for colour in point_colours(skeleton)],
        "sides": {side or "centre": f"rgb{colour}" for side, colour in COLOURS.items()},
    }


def _as_json(data: Data) -> str:
    """With no "<" in it, no name can end the script element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
