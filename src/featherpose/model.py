"""`load`, and the model that it gives."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from featherpose.errors import FeatherposeError, check_count, check_number
from featherpose.files import PathLike, check_path, naming
from featherpose.geometry import Array, Size
from featherpose.inference.manifest import Manifest, locate
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import default_threads
from featherpose.media.camera import camera_number
from featherpose.media.images import ImageLike, read_image, read_reduced
from featherpose.media.sources import Source, is_live, is_video, read_frames
from featherpose.poses import Frame, Poses
from featherpose.tracking.clip import track_clip
from featherpose.tracking.tracker import Tracker

MAX_PEOPLE = 100

# A larger JPEG is decoded at a fraction of its size. At this size, the smallest person that the
# detector finds still about fills a crop.
_ENOUGH_PIXELS = 2000


class Model:
    """Finds people in pictures and clips. One model may be called from several threads."""

    def __init__(self, manifest: Manifest, pipeline: Pipeline, path: Path, backend: str) -> None:
        self.manifest, self.pipeline, self.path, self.backend = manifest, pipeline, path, backend
        self.skeleton = manifest.skeleton

    def __repr__(self) -> str:
        return f"Model({' + '.join(n.network for n in self.manifest.networks.values())})"

    def __call__(
        self,
        image: ImageLike,
        *,
        min_score: float | None = None,
        max_people: int = MAX_PEOPLE,
        boxes: ArrayLike | None = None,
    ) -> Poses:
        """Everybody in a path, a PIL image or an RGB uint8 array, best first.

        With `boxes`, as (N, 4) x1 y1 x2 y2, it gives one pose for each box, in their order.
        """
        threshold = self.threshold(min_score, max_people)
        if isinstance(image, str | os.PathLike):
            path = check_path("image", image)
            if is_video(path) or camera_number(image) is not None:
                raise FeatherposeError(
                    f"{path}: is a clip, not one picture. Use model.track on it."
                )
        if boxes is not None:
            given, pixels = _checked_boxes(boxes), read_image(image)
            return self.pipeline.estimate(
                pixels, pixels.shape[1::-1], Detections(given, np.ones(len(given)))
            )
        return self.pipeline(*read_for_prediction(image), threshold, max_people)

    def tracker(
        self, *, smooth: bool = True, min_score: float | None = None, max_people: int = MAX_PEOPLE
    ) -> Tracker:
        """A new tracker, for callers with a frame loop of their own."""
        threshold = self.threshold(min_score, max_people)
        if not isinstance(smooth, int | np.bool_):
            raise FeatherposeError(f"smooth must be True or False, but is {smooth!r}.")
        return Tracker(self.pipeline, self.skeleton, threshold, max_people, smooth)

    def track(
        self,
        source: Source,
        *,
        fps: float | None = None,
        start: float | None = None,
        end: float | None = None,
        smooth: bool = True,
        min_score: float | None = None,
        max_people: int = MAX_PEOPLE,
    ) -> Iterator[Frame]:
        """Follow people through a video file, a folder of frames, `"camera:0"` or an iterable.

        An iterable holds pictures or (picture, seconds) pairs. `fps` is the rate at which the
        frames were taken, in place of what a file says. `start` and `end` choose a part, in
        seconds; its indices and times stay those of the whole. A damaged source gives what can be
        read, and then raises.
        """
        tracker = self.tracker(smooth=smooth, min_score=min_score, max_people=max_people)
        frames = read_frames(source, fps, start, end, retime=True)
        return track_clip(tracker, frames, is_live(source))

    def threshold(self, min_score: float | None, max_people: int) -> float:
        """Check both limits, and give the score below which a person is left out."""
        check_count("max_people", max_people)
        if min_score is None:
            return self.manifest.min_score
        return check_number("min_score", min_score, 0, 1)


def load(
    model: PathLike = "default", *, threads: int | None = None, backend: str | None = None
) -> Model:
    """Open a bundled model by name, a model's folder, or a training run.

    `backend` is "onnxruntime", "cuda" or "openvino". By default it is the one that the model's
    files are made for.
    """
    threads = default_threads() if threads is None else check_count("threads", threads)
    with naming(check_path("model", model)):
        path = locate(model)
    manifest = Manifest.read(path)
    if any(network.file.endswith(".xml") for network in manifest.networks.values()):
        if backend not in (None, "openvino"):
            raise FeatherposeError(f"{model}: an OpenVINO export runs only on backend 'openvino'")
        backend = "openvino"
    backend = backend or "onnxruntime"
    pipeline = Pipeline.open(manifest, path.parent, backend, threads)
    return Model(manifest, pipeline, path, backend)


def read_for_prediction(image: ImageLike) -> tuple[Array, Size]:
    """The pixels that prediction needs, and the picture's full size."""
    if isinstance(image, str | os.PathLike):
        return read_reduced(image, _ENOUGH_PIXELS)
    pixels = read_image(image)
    return pixels, (pixels.shape[1], pixels.shape[0])


def _checked_boxes(boxes: ArrayLike) -> Array:
    problem = FeatherposeError("boxes must be (N, 4) numbers: x1 y1 x2 y2, with x1 < x2, y1 < y2.")
    try:
        array = np.array(boxes, float, ndmin=2)
    except (TypeError, ValueError):
        raise problem from None
    if array.size == 0:
        return array.reshape(0, 4)
    if array.shape[1:] != (4,) or not (np.abs(array) < 1e7).all():
        raise problem
    if (array[:, 2:] <= array[:, :2]).any():
        raise problem
    return array
