"""`load`, and the model that it gives."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featherpose.errors import FeatherposeError, check_count, check_flag, check_number
from featherpose.files import PathLike, check_path, naming
from featherpose.geometry import Array, Size
from featherpose.inference import search
from featherpose.inference.manifest import BUNDLED, Manifest, locate
from featherpose.inference.pipeline import Pipeline, crowd_note
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Runtime, default_threads
from featherpose.media.camera import camera_number
from featherpose.media.images import ImageLike, detached, is_encoded, read_image, read_reduced
from featherpose.media.sources import Source, is_live, is_video, read_frames
from featherpose.poses import Frame, Poses
from featherpose.threads import in_order, prefetched
from featherpose.tracking.clip import track_clip
from featherpose.tracking.tracker import Tracker

MAX_PEOPLE = 100

# A larger JPEG is decoded at a fraction of its size, as long as that leaves it this long, and the
# smallest person who is sought this tall.
_ENOUGH_PIXELS, _ENOUGH_HEIGHT = 2000, 72


class Model:
    """Finds people in pictures and clips. It may be called from several threads, and pickled."""

    def __init__(self, path: Path, runtime: Runtime) -> None:
        self.path, self._runtime = path, runtime
        self._absolute = path.absolute()
        self.pipeline, self.files = _open(path, runtime)
        self.manifest, self.backend = self.pipeline.manifest, runtime.backend
        self.skeleton, self.threads = self.manifest.skeleton, runtime.threads
        self._modified = path.stat().st_mtime_ns

    def __repr__(self) -> str:
        return f"Model({' + '.join(n.network for n in self.manifest.networks.values())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.opener(self.threads), ()

    def opener(self, threads: int) -> Callable[[], "Model"]:
        """Opens the same files in another process, or its own copy of a bundled model."""
        place = self.path.name if self.path.parent == BUNDLED else self._absolute
        return partial(_reopen, str(place), self._runtime._replace(threads=threads), self._modified)

    @property
    def external(self) -> bool:
        """Whether it is another project's export."""
        return self.path.suffix != ".json"

    def __call__(
        self,
        image: ImageLike,
        *,
        min_score: float | None = None,
        max_people: int = MAX_PEOPLE,
        boxes: ArrayLike | None = None,
        size: int | None = None,
        bgr: bool = False,
    ) -> Poses:
        """Everybody in a path, a file's bytes, a binary file, a PIL image or an array, best first.

        An array is RGB, or with `bgr` in OpenCV's order. `size` is how long the picture is made for
        the finest search. With `boxes`, as (N, 4) x1 y1 x2 y2, there is one pose for each box, in
        their order.
        """
        threshold, size = self.threshold(min_score, max_people), check_size(size)
        image = detached(_one_picture(image), check_flag("bgr", bgr), copy=False)
        if boxes is not None:
            given, pixels = _checked_boxes(boxes), read_image(image)
            return self.pipeline.estimate(
                pixels, pixels.shape[1::-1], Detections(given, np.ones(len(given)))
            )
        pipeline, picture = self.pipeline.searching_at(size), read_for_prediction(image, size)
        return _at_most(pipeline(*picture, threshold, max_people + 1), max_people)

    def batch(
        self,
        images: Iterable[ImageLike],
        *,
        min_score: float | None = None,
        max_people: int = MAX_PEOPLE,
        size: int | None = None,
        bgr: bool = False,
    ) -> Iterator[Poses]:
        """What calling the model on each picture gives, lazily and in order, with all threads busy.

        A picture that cannot be read raises in its turn.
        """
        threshold, size = self.threshold(min_score, max_people), check_size(size)
        check_flag("bgr", bgr)
        single = isinstance(images, np.ndarray) and images.ndim < 4 and images.dtype.kind in "uif"
        if single or is_encoded(images) or not isinstance(images, Iterable):
            raise FeatherposeError(
                'batch takes an iterable of pictures, such as a list or a folder\'s glob("*.jpg").'
            )
        pipeline = self.streams.searching_at(size)

        def predict(image: ImageLike) -> Poses:
            return pipeline(*read_for_prediction(image, size), threshold, max_people + 1)

        pictures = (detached(_one_picture(image), bgr, copy=True) for image in images)
        found = in_order(predict, pictures, self.threads, 2 * self.threads)
        return (_at_most(poses, max_people) for poses in found)

    @cached_property
    def streams(self) -> Pipeline:
        """For one picture a thread, which gets more done than all threads on one picture."""
        if self.threads == 1 or self.backend == "cuda":
            return self.pipeline
        return _open(self._absolute, self._runtime._replace(streams=True))[0]

    def tracker(
        self,
        *,
        smooth: bool = True,
        min_score: float | None = None,
        max_people: int = MAX_PEOPLE,
        size: int | None = None,
    ) -> Tracker:
        """A new tracker, for callers with a frame loop of their own."""
        threshold = self.threshold(min_score, max_people)
        pipeline = self.pipeline.searching_at(check_size(size))
        return Tracker(pipeline, self.skeleton, threshold, max_people, check_flag("smooth", smooth))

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
        size: int | None = None,
        every_frame: bool = False,
    ) -> Iterator[Frame]:
        """Follow people through a video file, a folder of frames, `"camera:0"` or an iterable.

        An iterable holds pictures or (picture, seconds) pairs. `fps` is the rate at which the
        frames were taken, in place of what a file says. `start` and `end` choose a part, in
        seconds; its indices and times stay those of the whole. A damaged source gives what can be
        read, and then raises. In a file, slow movement is measured 15 times a second and
        interpolated between, unless `every_frame`.
        """
        tracker = self.tracker(smooth=smooth, min_score=min_score, max_people=max_people, size=size)
        frames = read_frames(source, fps, start, end, retime=True)
        live = is_live(source)
        frames = prefetched(frames, not live and self.threads > 1)
        return track_clip(tracker, frames, live, check_flag("every_frame", every_frame))

    def threshold(self, min_score: float | None, max_people: int) -> float:
        """Check both limits, and give the score below which a person is left out."""
        check_count("max_people", max_people)
        if min_score is None:
            return self.manifest.min_score
        return check_number("min_score", min_score, 0, 1)


def load(
    model: PathLike = "default", *, threads: int | None = None, backend: str | None = None
) -> Model:
    """Open a bundled model by name, a model's folder, a training run or another project's ONNX.

    `backend` is "onnxruntime", "onnxruntime-float", "cuda" or "openvino". By default it is the one
    that the model's files are made for. Only the first runs the default model in INT8.
    """
    return Model(*find_model(model, threads, backend))


def find_model(model: PathLike, threads: int | None, backend: str | None) -> tuple[Path, Runtime]:
    threads = default_threads() if threads is None else check_count("threads", threads)
    with naming(path := check_path("model", model)):
        is_export = path.suffix.lower() == ".onnx" and path.is_file()
        path = path if is_export else locate(model)
    networks = () if is_export else Manifest.read(path).networks.values()
    if any(network.file.endswith(".xml") for network in networks):
        if backend not in (None, "openvino"):
            raise FeatherposeError(f"{model}: an OpenVINO export runs only on backend 'openvino'")
        backend = "openvino"
    return path, Runtime(backend or "onnxruntime", threads)


def _open(path: Path, runtime: Runtime) -> tuple[Pipeline, list[Path]]:
    """The pipeline, and the files that its results depend on."""
    if path.suffix != ".json":
        from featherpose.inference.external.pairing import open_export

        return open_export(path, runtime)
    manifest = Manifest.read(path)
    files = [path, *(path.parent / runtime.file(n) for n in manifest.networks.values())]
    return Pipeline.open(manifest, path.parent, runtime), files


def _reopen(place: str, runtime: Runtime, modified: int) -> Model:
    with naming(place):
        return _opened_once(BUNDLED / place, runtime, modified, os.getpid())


@lru_cache(maxsize=2)
def _opened_once(path: Path, runtime: Runtime, modified: int, process: int) -> Model:
    """A pool sends its model again with every task. A fork leaves the runtime's threads behind."""
    return Model(path, runtime)


def check_size(size: int | None) -> int | None:
    if size is not None and not 32 <= check_count("size", size) <= search.MOST_SIDE:
        raise FeatherposeError(f"size must be from 32 to {search.MOST_SIDE}, but is {size}.")
    return size


def read_for_prediction(image: ImageLike, side: int | None = None) -> tuple[Array, Size]:
    """The pixels that a search needs, and the picture's full size."""
    if not is_encoded(image):
        pixels = read_image(image)
        return pixels, (pixels.shape[1], pixels.shape[0])

    def enough(size: Size) -> int:
        by_height = max(size) * _ENOUGH_HEIGHT / search.smallest_person(size)
        return max(_ENOUGH_PIXELS, round(by_height), 2 * (side or 0))

    return read_reduced(image, enough)


def _one_picture(image: ImageLike) -> ImageLike:
    if isinstance(image, str | os.PathLike):
        path = check_path("image", image)
        if is_video(path) or camera_number(image) is not None:
            raise FeatherposeError(f"{path}: is a clip, not one picture. Use model.track on it.")
    return image


def _at_most(poses: Poses, most: int) -> Poses:
    if len(poses) <= most:
        return poses
    warnings.warn(crowd_note(most), stacklevel=3)
    return poses[:most]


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
