import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import assert_same_people
from PIL import Image, TiffImagePlugin

from featherpose import SAMPLE, FeatherposeError, read_results
from featherpose.media.images import is_picture, picture_size, read_image, read_reduced
from featherpose.media.sources import is_video, read_frames

# How a camera stores an upright picture, for each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].transpose(1, 0, 2),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_route_applies_the_orientation(photo, tmp_path, orientation, suffix):
    upright, path, exif = photo[::4, ::4], tmp_path / f"a{suffix}", Image.Exif()
    exif[0x0112] = orientation
    options = {} if suffix == ".tif" else {"quality": 98}
    Image.fromarray(STORED[orientation](upright)).save(path, exif=exif, **options)
    with Image.open(path) as opened:
        for image in (read_image(path), read_image(str(path)), read_image(opened)):
            assert np.abs(image.astype(int) - upright).mean() < 4
    reduced, size = read_reduced(path, 40)
    assert size == picture_size(path) == (160, 120)
    assert reduced.shape[0] * 4 == reduced.shape[1] * 3


def test_png_variants_look_as_libpng_gives_them_on_white(data):
    for path in sorted((data / "images" / "pngsuite").glob("*.png")):
        raw = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        values = np.atleast_3d(raw / np.iinfo(raw.dtype).max)
        if values.shape[2] == 1 and path.name.startswith("tb"):  # OpenCV drops a grey's tRNS
            values = np.where(values == values[0, 0], 1, values)
        alpha = values[..., 3:] if values.shape[2] == 4 else 1
        expected = 255 * (values[..., 2::-1] * alpha + 1 - alpha)
        assert np.abs(read_image(path) - expected).max() < 2.5, path.name


def test_jpeg_variants_are_not_inverted(data):
    for path in filter(is_picture, (data / "images" / "jpeg").iterdir()):
        assert np.abs(read_image(path) - cv2.imread(str(path))[..., ::-1].astype(int)).mean() < 30


@pytest.mark.parametrize(
    "name", ["L.jpg", "RGBA.png", "CMYK.jpg", "P.gif", "grey16.png", "rgb16.png", "rgb16.tif"]
)
def test_other_modes_find_the_same_people(model, photo, tmp_path, name):
    path = tmp_path / name
    if "16" in name:
        order = cv2.COLOR_RGB2GRAY if "grey" in name else cv2.COLOR_RGB2BGR
        cv2.imwrite(str(path), cv2.cvtColor(photo, order).astype(np.uint16) * 257)
    else:
        Image.fromarray(photo).convert(path.stem).save(path)
    assert_same_people(model(photo), model(path), pixels=10)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (SAMPLE.read_bytes()[:9000], "truncated"),
        (SAMPLE.read_bytes()[:30], "truncated"),
        (b"shopping list", "not a picture"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "truncated or damaged"),
    ],
    ids=range(6),
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "bad.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FeatherposeError, match=f"bad.jpg: .*{cause}") as caught:
        read_image(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4, 3)), np.zeros((3, 9, 9), "u1"), np.zeros((0, 4, 3), "u1"), None, [1]]
)
def test_a_bad_array_is_refused(image):
    with pytest.raises(FeatherposeError):
        read_image(image)


def test_200_megapixels_are_read_and_pillows_limit_is_left_alone(tmp_path, recwarn):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 77).save(tmp_path / "phone.jpg")
    image, size = read_reduced(tmp_path / "phone.jpg", 2000)
    assert (size, image.shape, image[5, 5, 0]) == ((16320, 12240), (1530, 2040, 3), 77)
    assert limit == Image.MAX_IMAGE_PIXELS
    assert not recwarn


def test_past_the_limit_only_the_header_is_read(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 0, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(FeatherposeError, match="256 megapixels"):
        read_image(tmp_path / "huge.png")


def test_an_ill_typed_exif_tag_does_not_matter(tmp_path):
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.new("RGB", (20, 10)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (20, 10, 3)


@pytest.mark.parametrize(
    ("name", "dtype", "scale", "offset"),
    [
        ("12-bits.png", "u2", 16, 0),
        ("10-bits.tif", "u2", 4, 0),
        ("thermal.tif", "u2", 3, 29_000),
        ("signed.tif", "i4", 1000, -90_000),
        ("float.tif", "f4", 16, 0),
        ("unit.tif", "f4", 1 / 255, 0),
        ("double.tif", "f8", 1 / 255, 0),
        ("colour.png", "u2", 16, 0),
        ("colour.tif", "u2", 4, 0),
        ("colour-float.tif", "f4", 1 / 255, 0),
    ],
)
def test_deep_samples_are_scaled_by_the_range_that_they_use(
    photo, tmp_path, name, dtype, scale, offset
):
    plain = photo if "colour" in name else photo[..., 1:2]
    plain = np.clip(1.6 * plain - 60, 0, 255)
    deep = (plain * scale + offset).astype(dtype)
    if dtype == "u2":
        deep[0, 0] = 65535  # a hot pixel
    cv2.imwrite(str(tmp_path / name), deep[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert np.abs(read_image(tmp_path / name) - plain).mean() < 1.5
    assert np.abs(read_reduced(tmp_path / name, 2000)[0] - plain).mean() < 1.5


@pytest.mark.parametrize("alpha", [None, 4095, 65535])
def test_twelve_bits_in_a_png_are_read_alike_each_time(photo, tmp_path, alpha):
    channels = list(cv2.split(photo[..., ::-1].astype("u2") * 16))
    channels += [np.full_like(channels[0], alpha)] if alpha else []
    cv2.imwrite(str(tmp_path / "a.png"), cv2.merge(channels))
    with Image.open(tmp_path / "a.png") as image:
        for source in (tmp_path / "a.png", image, image):
            assert np.abs(read_image(source) - photo.astype(int)).mean() < 1.5


def tiff(path, planes, white_is_zero=False):
    """An uncompressed TIFF of (C, H, W) samples, with one strip a plane."""
    count, height, width = planes.shape
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (8 * planes.itemsize,) * count, 259: 1, 277: count})
    tags.update({262: 2 if count > 1 else int(not white_is_zero), 278: height, 284: 1 + count // 3})
    tags.update({339: (3 if planes.dtype.kind == "f" else 1,) * count})
    tags.update({273: tuple(i * planes[0].nbytes for i in range(count))})
    tags.update({279: (planes[0].nbytes,) * count})
    with path.open("wb") as file:
        tags.save(file)
        file.write(planes.tobytes())
    return path


def test_a_deep_tiff_whose_zero_is_white_is_no_negative(photo, tmp_path):
    path = tiff(tmp_path / "a.tif", ~(photo[None, ..., 1].astype("<u2") * 257), white_is_zero=True)
    assert np.abs(read_image(path)[..., 1] - photo[..., 1].astype(int)).mean() < 1.5


@pytest.mark.parametrize("dtype", ["<u2", "<f4"])
def test_deep_colours_in_separate_planes_are_refused(photo, tmp_path, dtype):
    planes = photo.transpose(2, 0, 1)
    np.testing.assert_array_equal(read_image(tiff(tmp_path / "plain.tif", planes)), photo)
    with pytest.raises(FeatherposeError, match=r"a\.tif: .* separate planes"):
        read_image(tiff(tmp_path / "a.tif", planes.astype(dtype) * 257))


def test_a_closed_pil_image_is_named():
    with Image.open(SAMPLE) as image:
        pass
    with pytest.raises(FeatherposeError, match="was closed"):
        read_image(image)


@pytest.mark.parametrize("kind", ["folder", "list", "stack", "colour stack"])
def test_the_frames_of_a_deep_clip_share_one_scale(tmp_path, kind):
    ramp = np.tile(np.arange(64, dtype="u2"), (8, 1))
    frames = [ramp * gain for gain in (4, 64, 16)]
    source = [str(tmp_path / f"{i}.png") for i in range(3)]
    for path, frame in zip(source, frames, strict=True):
        cv2.imwrite(path, frame)
    if "stack" in kind:
        source = tmp_path / "stack.tif"
        cv2.imwritemulti(
            str(source), [cv2.merge([x] * (1 + 2 * ("colour" in kind))) for x in frames]
        )
    shown = read_frames(tmp_path if kind == "folder" else source, 10)
    assert [(time, image.max()) for _, time, image in shown] == [(0, 16), (0.1, 251), (0.2, 63)]


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_an_animation_is_a_clip_with_its_own_times(model, tmp_path, suffix):
    path, frames = (
        tmp_path / f"a{suffix}",
        [Image.new("RGB", (9, 9), (i, 0, 0)) for i in (0, 90, 200)],
    )
    frames[0].save(path)
    assert not is_video(path)
    frames[0].save(
        path, save_all=True, append_images=frames[1:], duration=[40, 200, 40], lossless=True
    )
    shown = [(f.index, round(f.time, 3), f.image[0, 0, 0]) for f in model.track(path)]
    assert shown == [(0, 0, 0), (1, 0.04, 90), (2, 0.24, 200)]
    with pytest.raises(FeatherposeError, match=r"model\.track"):
        model(path)


@pytest.mark.parametrize("options", [(), ("--track",)])
def test_the_command_reads_a_tiff_stack_as_a_clip(cli, tmp_path, options):
    (tmp_path / "in").mkdir()
    page = Image.new("L", (32, 32))
    page.save("in/a.tif", save_all=True, append_images=[page] * 2)
    page.save(
        "in/b.tif", save_all=True, append_images=[page], description="ImageJ=1\nfinterval=0.5"
    )
    result = cli("predict", "in", "--out", "out", *options)
    assert (result.code, result.err.count("assume 30 fps")) == (0, 1)
    assert len(list(read_results("out/a.jsonl"))) == 3
    assert [frame.time for frame in read_results("out/b.jsonl")] == [0, 0.5]


def test_a_cut_off_stack_gives_its_whole_pages_and_then_raises(tmp_path):
    path, page = tmp_path / "a.tif", Image.new("L", (64, 64))
    page.save(path, save_all=True, append_images=[page] * 5)
    path.write_bytes(path.read_bytes()[:15_000])
    frames = read_frames(path, 10)
    assert [next(frames)[0] for _ in range(3)] == [0, 1, 2]
    with pytest.raises(FeatherposeError, match="truncated"):
        list(frames)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_is_read_upright(photo, tmp_path, orientation):
    import pillow_heif

    upright, exif = photo[::4, ::4], Image.Exif()
    exif[0x0112] = orientation
    stored = pillow_heif.from_pillow(Image.fromarray(STORED[orientation](upright)))
    stored.save(tmp_path / "a.HEIC", quality=90, exif=exif.tobytes())
    assert picture_size(tmp_path / "a.HEIC") == (160, 120)
    assert np.abs(read_image(tmp_path / "a.HEIC").astype(int) - upright).mean() < 4
