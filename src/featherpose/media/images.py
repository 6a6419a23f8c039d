"""The one picture decoder, for prediction, evaluation and training alike.

It gives what a picture viewer shows: upright, in sRGB, with transparent parts on white.
"""

import io
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, TypeGuard

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, check_path, naming, write_bytes
from featherpose.geometry import Array, Size
from featherpose.media import deep_colour
from featherpose.media.levels import Levels

Encoded = PathLike | bytes | bytearray | memoryview | IO[bytes]
"""A picture file, or its content."""
ImageLike = Encoded | Image.Image | Array

SAMPLE = Path(__file__).with_name("sample.jpg")
"""A photo to try things on. NOTICE credits it."""

MAX_PIXELS = 256_000_000
MAX_BYTES = 2**30  # of a file that is given as bytes or is already open
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm"}
    | {".pgm", ".heic", ".heif", ".hif", ".apng"}
)
# Pillow's other readers include some that start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO = 0  # in a TIFF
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


def is_encoded(source: object) -> TypeGuard[Encoded]:
    kinds = str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(source, kinds) or callable(getattr(source, "read", None))


def detached(source: ImageLike, bgr: bool, copy: bool) -> ImageLike:
    """The picture with an array's `bgr` order undone. A `copy` outlasts the caller's buffer."""
    if isinstance(source, np.ndarray):
        if bgr and source.ndim == 3 and source.shape[2] > 1:
            return cv2.cvtColor(_from_array(source), cv2.COLOR_BGR2RGB)
        return source.copy() if copy else source
    if not copy or isinstance(source, str | os.PathLike):
        return source
    return _content(source) if is_encoded(source) else read_image(source)


def read_image(source: ImageLike, levels: Levels | None = None) -> Array:
    """A file, a PIL image or an array, as an upright (H, W, 3) RGB uint8 array.

    Samples of more than 8 bits are scaled by `levels`, or else by their own range.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        with decoding(name := getattr(source, "filename", "") or "The PIL image"):
            check_size(name, source.size)
            if getattr(source, "tile", None) and not getattr(source, "fp", True):
                raise FeatherposeError(f"{name}: was closed before its pixels were loaded")
            return as_shown(source, levels)
    with opened(source) as image:
        return as_shown(image, levels)


def read_reduced(
    path: Encoded, long_side: int | Callable[[Size], int] | None
) -> tuple[Array, Size]:
    """Decode a file, and give its full upright size too.

    A JPEG is decoded at 1/2, 1/4 or 1/8 of its size if that leaves `long_side` pixels or more.
    """
    with opened(path) as image:
        if image.format == "PNG":  # which is loaded in 8 bits by a look at its orientation
            return (pixels := as_shown(image)), (pixels.shape[1], pixels.shape[0])
        size = _upright_size(image)
        if long_side is not None:
            long_side = long_side(size) if callable(long_side) else long_side
            width, height = (max(1, side * long_side // max(size)) for side in image.size)
            image.draft(None, (width, height))
        return as_shown(image), size


def picture_size(path: PathLike) -> Size:
    """The upright width and height of a file."""
    with opened(path) as image:
        return _upright_size(image)


def write_image(path: Path, image: Array) -> None:
    """Save an RGB array in the format that the suffix names. It carries no metadata."""
    # Given a file, Pillow's JPEG encoder takes a write that the disk cut short for a whole one.
    content = io.BytesIO()
    content.name = path.name
    Image.fromarray(image).save(content, quality=92, subsampling=0)
    write_bytes(path, content.getvalue())


def _from_array(array: Array) -> Array:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4):
        raise FeatherposeError(
            f"Expected an RGB uint8 array of shape (H, W, 3), but got {array.dtype} {array.shape}."
        )
    check_size("The array", (array.shape[1], array.shape[0]))
    if channels == 3:
        return np.ascontiguousarray(array)
    return _in_srgb(Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array))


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
def decoding(name: object) -> Iterator[None]:
    """Turn what Pillow's readers raise into one line that names the picture."""
    try:
        yield
    except (
        *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError),
        *(struct.error, Image.DecompressionBombError),
    ) as error:
        detail = " ".join(str(error).split())
        raise FeatherposeError(f"{name}: the picture is truncated or damaged ({detail})") from error


@contextmanager
def opened(source: Encoded) -> Iterator[Image.Image]:
    """A picture file, of which only the header has been read."""
    if not is_encoded(source):
        raise FeatherposeError(
            "Expected a path, a file's bytes, a binary file, a PIL image or an RGB array, but got "
            f"{type(source).__name__}."
        )
    path = source if isinstance(source, str | os.PathLike) else "The picture's bytes"
    with (
        naming(path),
        open(check_path("image", path), "rb")
        if path is source
        else io.BytesIO(_content(source)) as file,
        decoding(path),
    ):
        start = file.read(12)
        try:
            with _without_pillows_limit():
                image: Image.Image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            image = _open_other(path, file, start)
        check_size(path, image.size)
        with image:
            yield image


def _content(source: Any) -> bytes:
    """A file that can seek is read from its start, so that it may be given twice."""
    try:
        if hasattr(source, "read"):
            if getattr(source, "seekable", bool)():
                source.seek(0)
            pieces, room = [], MAX_BYTES + 1
            while room > 0 and (piece := source.read(min(room, 2**22))):
                pieces.append(piece)
                room -= len(piece)
            source = b"".join(pieces)
    except (OSError, ValueError, TypeError) as error:
        raise FeatherposeError(
            f'A file must be open in binary mode, "rb", and read without waiting ({error}).'
        ) from error
    if len(source) > MAX_BYTES:
        raise FeatherposeError(f"A picture may have up to {MAX_BYTES // 2**20:,} MiB of bytes.")
    return bytes(source)


def _open_other(path: PathLike, file: IO[bytes], start: bytes) -> Image.Image:
    """The pictures that Pillow has no reader for."""
    file.seek(0)
    if start[4:11] in _HEIF_BRANDS:
        from pi_heif import HeifImageFile

        return HeifImageFile(file)
    if start.startswith(_TIFF_STARTS) and (pages := deep_colour.opencv_pages(file, 0, 2)):
        (tags := Image.Exif()).load_from_fp(file)
        deep_colour.refuse_planes(path, tags)
        if len(pages) > 1:
            raise FeatherposeError(
                f"{path}: a stack of {pages[0].dtype} samples in this layout is not read. Save it "
                "with 8 or 16 bits, or as 32-bit grey."
            )
        return Image.fromarray(Levels.of(pages).apply(pages[0]))
    if not start:
        raise FeatherposeError(f"{path}: the file is empty")
    if start.startswith((b"\xff\xd8", b"\x89PNG", *_TIFF_STARTS)):
        raise FeatherposeError(f"{path}: the picture is truncated or damaged")
    raise FeatherposeError(
        f"{path}: not a picture in a format that we read ({', '.join(_FORMATS)}, HEIC)"
    )


def deep_values(image: Image.Image) -> Array | None:
    """The samples of a picture that has more than 8 bits, before it is loaded."""
    if image.mode.startswith(("I", "F")):
        _load(image)
        values = np.asarray(image)
        tags = getattr(image, "tag_v2", {})
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            return -values if image.mode == "F" else ~values
        return values
    return deep_colour.samples(image)


def as_shown(image: Image.Image, levels: Levels | None = None) -> Array:
    """The current frame of an opened picture, as `read_image` gives it."""
    if (deep := deep_values(image)) is None:
        _load(image)
        shown, turn = image, _TURNS.get(_orientation(image))
    else:
        values = (levels or Levels.of([deep])).apply(deep)
        if "transparency" in image.info:
            values[deep == image.info["transparency"]] = 255
        shown = Image.fromarray(values)
        shown.info["icc_profile"] = image.info.get("icc_profile")
        turn = None if image.format == "TIFF" else _TURNS.get(_orientation(deep_colour.twin(image)))
    # Pillow's `exif_transpose` also rewrites the other tags, and fails on ill-typed ones.
    return _in_srgb(shown if turn is None else shown.transpose(turn))


def _load(image: Image.Image) -> None:
    # TIFF checks the limit again as it loads.
    with _without_pillows_limit() if image.format == "TIFF" else nullcontext():
        image.load()


def _orientation(image: Image.Image) -> object:
    with suppress(SyntaxError, ValueError, struct.error):  # viewers pass over broken EXIF too
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _upright_size(image: Image.Image) -> Size:
    # Pillow turns a TIFF itself, and reports the turned size.
    sideways = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def _in_srgb(image: Image.Image) -> Array:
    profile = image.info.get("icc_profile")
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
