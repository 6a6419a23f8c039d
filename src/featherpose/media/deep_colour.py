"""Colours of more than 8 bits, which OpenCV decodes since Pillow cannot."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from mmap import ACCESS_READ, mmap
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array

_PLANES = 2  # a TIFF's planar configuration


def samples(image: Image.Image) -> Array | None:
    """The RGB of an opaque picture with 16 bits, before it is loaded. None for any other."""
    tiles, file = getattr(image, "tile", None), getattr(image, "fp", None)
    if not tiles or image.mode not in ("RGB", "RGBA") or image.format == "BMP":
        return None
    refuse_planes(getattr(file, "name", "The picture"), getattr(image, "tag_v2", {}))
    deep = ";16" in str(tiles[0].args) and "transparency" not in image.info
    if deep and isinstance(file, io.BufferedReader | io.BytesIO):
        for page in opencv_pages(file, image.tell(), 1, image.mode == "RGBA"):
            if page.dtype == np.uint16 and page.ndim == 3 and _opaque(page):
                return page[..., :3]
    return None


def _opaque(page: Array) -> bool:
    return page.shape[2] == 3 or 0 < page[..., 3].min() == page[..., 3].max()


def opencv_pages(file: IO[bytes], first: int, count: int, alpha: bool = False) -> list[Array]:
    """Grey, RGB or RGBA at full depth, where Pillow keeps only the high byte, or reads nothing."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    flags, order = (cv2.IMREAD_UNCHANGED, [2, 1, 0, 3]) if alpha else (flags, [2, 1, 0])
    held = isinstance(file, io.BytesIO) and file.getbuffer()
    with (
        quiet_opencv(),
        suppress(cv2.error),
        held or mmap(file.fileno(), 0, access=ACCESS_READ) as content,
    ):
        span = first, first + count
        pages = cv2.imdecodemulti(np.frombuffer(content, np.uint8), flags, None, span)[1]
        return [
            page if page.ndim == 2 else page[..., order[: page.shape[2]]] for page in pages or ()
        ]
    return []


def refuse_planes(name: object, tags: Mapping[int, Any]) -> None:
    """Both Pillow and OpenCV scramble such a TIFF."""
    bits = np.ravel(tags.get(ExifTags.Base.BitsPerSample, 8))
    if tags.get(ExifTags.Base.PlanarConfiguration) == _PLANES and len(bits) > 1 and bits[0] > 8:
        raise FeatherposeError(
            f"{name}: a TIFF with {bits[0]} bits of each colour in separate planes is not read. "
            "Save it interleaved, or with 8 bits."
        )


def twin(image: Image.Image) -> Image.Image:
    """A PNG is loaded in 8 bits by a look at its tags, and the caller may give it again."""
    if not isinstance(image, PngImageFile) or not image.tile or not image.fp:
        return image
    image.fp.seek(0)
    return PngImageFile(image.fp)


@contextmanager
def quiet_opencv() -> Iterator[None]:
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(level)
