"""The one picture decoder, for prediction, evaluation and training alike.

It gives what a picture viewer shows: upright, in sRGB, with transparent parts on white.
"""

import io
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, atomic, naming
from featherpose.geometry import Array, Size

ImageLike = PathLike | Image.Image | Array

SAMPLE = Path(__file__).with_name("sample.jpg")
"""A photo to try things on. NOTICE credits it."""

MAX_PIXELS = 256_000_000
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm"}
    | {".pgm", ".heic", ".heif"}
)
# Pillow's other readers include some that start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_limit_lock = threading.RLock()


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def read_image(source: ImageLike) -> Array:
    """A path, a PIL image or an array, as an upright (H, W, 3) RGB uint8 array."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        with _decoding(getattr(source, "filename", "") or "The PIL image"):
            return _as_shown(_upright(source))
    return read_reduced(source, None)[0]


def read_reduced(path: PathLike, long_side: int | None) -> tuple[Array, Size]:
    """Decode a file, and give its full upright size too.

    A JPEG is decoded at 1/2, 1/4 or 1/8 of its size if that leaves `long_side` pixels or more.
    """
    with _opened(path) as image:
        size = _upright_size(image)
        if long_side is not None:
            width, height = (max(1, side * long_side // max(size)) for side in image.size)
            image.draft(None, (width, height))
        return _as_shown(_upright(image)), size


def picture_size(path: PathLike) -> Size:
    """The upright width and height of a file."""
    with _opened(path) as image:
        return _upright_size(image)


def write_image(path: Path, image: Array) -> None:
    """Save an RGB array in the format that the suffix names. It carries no metadata."""
    with atomic(path) as temporary:
        Image.fromarray(image).save(temporary, quality=92, subsampling=0)


def _from_array(array: Array) -> Array:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4):
        raise FeatherposeError(
            f"Expected an RGB uint8 array of shape (H, W, 3), but got {array.dtype} {array.shape}."
        )
    check_size("The array", (array.shape[1], array.shape[0]))
    if channels == 3:
        return np.ascontiguousarray(array)
    return _as_shown(Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array))


def check_size(name: object, size: Size) -> None:
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise FeatherposeError(
            f"{name}: is {size[0]}x{size[1]}, and a picture must have from 1 pixel to "
            f"{MAX_PIXELS // 10**6} megapixels"
        )


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Our limit stands in for Pillow's lower one, which is global and so is put back at once."""
    with _limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise FeatherposeError(f"{name}: the picture is truncated or damaged ({error})") from error


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    if not isinstance(path, str | os.PathLike):
        raise FeatherposeError(
            f"Expected a path, a PIL image or an RGB array, but got {type(path).__name__}."
        )
    with naming(path), open(path, "rb") as file, _decoding(path):
        start = file.read(12)
        try:
            with _without_pillows_limit():
                image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise FeatherposeError(f"{path}: {_why_unreadable(start)}") from None
        check_size(path, image.size)
        # TIFF checks the limit again as it loads.
        with image, _without_pillows_limit() if image.format == "TIFF" else nullcontext():
            yield image


def _why_unreadable(start: bytes) -> str:
    if not start:
        return "the file is empty"
    if start[4:11] in (b"ftyphei", b"ftypmif"):
        return "HEIC is not read; export it as JPEG, or run: heif-convert photo.heic photo.jpg"
    if start.startswith((b"\xff\xd8", b"\x89PNG", b"II*\0", b"MM\0*")):
        return "the picture is truncated or damaged"
    return f"not a picture in a format that we read ({', '.join(_FORMATS)})"


def _orientation(image: Image.Image) -> object:
    with suppress(SyntaxError, ValueError, struct.error):  # viewers pass over broken EXIF too
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on ill-typed ones."""
    image.load()
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _upright_size(image: Image.Image) -> Size:
    # Pillow turns a TIFF itself, and reports the turned size.
    sideways = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def _as_shown(image: Image.Image) -> Array:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        coloured = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(coloured, mask=coloured)
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError, OSError):  # viewers pass over a broken profile too
            embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(embedded):
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, embedded, srgb, outputMode="RGB") or image
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    deep = np.asarray(image)
    if image.mode == "F":
        return Image.fromarray((deep * (255 if deep.max() <= 1 else 1)).clip(0, 255).astype("u1"))
    grey = (deep >> 8).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[deep == image.info["transparency"]] = 255
    return Image.fromarray(grey)
