"""Clips that are made of pictures: a folder of frames, an animation, or a TIFF stack."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from PIL import Image

from featherpose.errors import FeatherposeError
from featherpose.files import visible_files
from featherpose.geometry import Array
from featherpose.media import images
from featherpose.media.levels import Levels
from featherpose.media.timing import DEFAULT_FPS, Clock, Span, Timed

Opener = Callable[[], AbstractContextManager[Image.Image]]

_ANIMATED_SUFFIXES = (".gif", ".tif", ".tiff", ".webp", ".png", ".apng", ".avif")
_MOST_SAMPLED = 32  # frames that set the scale of a deep clip
_SUBFILE_TYPE, _DESCRIPTION = 254, 270  # TIFF tags
_THUMBNAIL_OR_MASK = 0b101
_UNSTATED_MILLISECONDS = 100  # what browsers give a frame of an animation that states no delay


def is_animated(path: Path) -> bool:
    """Whether a picture file holds several frames. One that cannot be opened does not."""
    if path.suffix.lower() in _ANIMATED_SUFFIXES:
        with suppress(FeatherposeError), images.opened(path) as image:
            if image.format == "TIFF":
                pages = _pages(image)
                return next(pages, None) is not None and next(pages, None) is not None
            return image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return False


def frame_files(folder: Path) -> list[Path]:
    """The still pictures of a folder of frames, in natural order."""
    paths = [path for path in visible_files(folder) if images.is_picture(path)]
    paths = [path for path in paths if path.parent == folder] or paths
    paths = [path for path in paths if not is_animated(path)]
    if not paths:
        raise FeatherposeError(f"{folder}: holds no pictures that are single frames")
    if len({path.parent for path in paths}) > 1:
        raise FeatherposeError(
            f"{folder}: has pictures in several folders. Give one clip's folder."
        )
    return paths


def read_folder(folder: Path, span: Span, clock: Clock) -> Timed[Array]:
    frames = [(str(path), partial(images.opened, path)) for path in frame_files(folder)]
    yield from _read(folder, frames, span, clock)


def animation_clock(path: Path) -> Clock:
    with images.opened(path) as image:
        if image.format != "TIFF":
            image.load()
            return Clock("file", 1 / _delay(image))
        # ImageJ notes the seconds between frames, unless it names another unit.
        notes = str(image.tag_v2.get(_DESCRIPTION))  # type: ignore[attr-defined]
        interval = re.search(r"^finterval=(\d+\.?\d*(?:E-?\d)?)$", notes, re.MULTILINE | re.I)
        unit = re.search(r"^tunit=(.*)$", notes, re.MULTILINE)
        seconds = {"sec": 1, "s": 1, "ms": 1e-3, "min": 60}.get(unit[1] if unit else "s", 0)
        if interval and (period := float(interval[1]) * seconds):
            return Clock("file", 1 / period)
    return Clock("guessed", DEFAULT_FPS)


def read_animation(path: Path, span: Span, clock: Clock) -> Timed[Array]:
    with images.opened(path) as image:
        if image.format == "TIFF":
            pages: list[int] = []
            try:
                with images.decoding(path):
                    pages.extend(_pages(image))
            except FeatherposeError:  # its last page will name the damage, after those before it
                pages.append(image.tell() + 1)
            frames = [(f"{path}[{n}]", partial(_page, path, image, n)) for n in pages]
            yield from _read(path, frames, span, clock)
            return
        for index, time, frame in span.of(_played(image, clock), path):
            yield index, time, images.as_shown(frame)


def shared_levels(frames: Sequence[Opener]) -> Levels | None:
    """One scale for all the frames of a clip, if they have more than 8 bits."""

    def samples() -> Iterator[Array]:
        last = len(frames) - 1
        for i in sorted({last * n // (_MOST_SAMPLED - 1) for n in range(_MOST_SAMPLED)}):
            with suppress(FeatherposeError), frames[i]() as image:  # reading it will say why
                if (values := images.deep_values(image)) is None:
                    return
                yield values

    return Levels.of(samples()) if frames and next(samples(), None) is not None else None


def _read(
    clip: Path, frames: Sequence[tuple[str, Opener]], span: Span, clock: Clock
) -> Timed[Array]:
    """A bad frame is passed over, and reported at the end."""
    lost, shape, levels = [], None, shared_levels([opener for _, opener in frames])
    timed = ((index, index / clock.rate, frame) for index, frame in enumerate(frames))
    for index, time, (name, opener) in span.of(timed, clip):
        try:
            with opener() as opened:
                image = images.as_shown(opened, levels)
            shape = shape or image.shape
            if image.shape != shape:
                raise FeatherposeError(
                    f"{name}: is not {shape[1]}x{shape[0]}, as the first frame is"
                )
        except FeatherposeError as error:
            lost.append(str(error))
        else:
            yield index, time, image
    if lost:
        raise FeatherposeError("\n".join(lost))


def _pages(stack: Image.Image) -> Iterator[int]:
    page = 0
    with suppress(EOFError):
        while True:
            stack.seek(page)
            if not stack.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:  # type: ignore[attr-defined]
                yield page
            page += 1


@contextmanager
def _page(path: Path, stack: Image.Image, page: int) -> Iterator[Image.Image]:
    with images.decoding(f"{path}[{page}]"):
        stack.seek(page)
        images.check_size(path, stack.size)
        yield stack


def _played(animation: Image.Image, clock: Clock) -> Timed[Image.Image]:
    """Each frame is painted over the one before, so none can be skipped."""
    first = int(animation.info.get("default_image", False))  # an APNG's still is not a frame
    index, time = 0, 0.0
    while True:
        try:
            animation.seek(first + index)
        except EOFError:
            return
        animation.load()
        yield index, clock.time(index, time), animation
        index, time = index + 1, time + _delay(animation)


def _delay(frame: Image.Image) -> float:
    return float(frame.info.get("duration") or _UNSTATED_MILLISECONDS) / 1000
