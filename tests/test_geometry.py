import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherpose import geometry
from featherpose.media.warp import FILL_COLOUR, warp

sizes = st.tuples(st.integers(1, 20_000), st.integers(1, 20_000))


@given(sizes, st.sampled_from([32, 64]))
def test_letterbox_holds_the_whole_picture_and_inverts(size, multiple):
    matrix, canvas = geometry.letterbox(geometry.frame_box(size), 384 / max(size), multiple)
    corners = geometry.frame_box(size).reshape(2, 2)
    moved = geometry.transform(matrix, corners)
    assert max(canvas) == 384
    assert canvas[0] % multiple == canvas[1] % multiple == 0
    assert geometry.inside(moved, geometry.frame_box(canvas) + np.array([-1, -1, 1, 1]) / 1e3).all()
    np.testing.assert_allclose(
        geometry.transform(geometry.invert(matrix), moved), corners, atol=1e-6
    )


@given(st.floats(0.12, 2), st.floats(-180, 180), st.booleans(), st.sampled_from([1, 2]))
def test_pixels_go_where_the_transform_sends_points(scale, degrees, mirror, reduction):
    spot = np.array([231.3, 187.6])
    ys, xs = (np.mgrid[: 400 // reduction, : 500 // reduction] + 0.5) * reduction - 0.5
    blob = 255 * np.exp(-((xs - spot[0]) ** 2 + (ys - spot[1]) ** 2) / (2 * (3 / scale + 1) ** 2))
    image = np.repeat(blob.round().astype(np.uint8)[..., None], 3, 2)
    matrix = geometry.similarity(spot + 1, (32, 30), scale, degrees, mirror)
    view = warp(image, matrix, (64, 64), (500, 400))[..., 0].astype(float)
    view *= np.hypot(*(np.mgrid[:64, :64] - 31)) < 20
    centre = [(view * axis).sum() / view.sum() for axis in np.mgrid[:64, :64][::-1]]
    np.testing.assert_allclose(centre, geometry.transform(matrix, spot), atol=0.15)


def test_shrinking_does_not_alias():
    stripes = np.zeros((800, 800, 3), np.uint8)
    stripes[:, ::2] = 200
    small = warp(stripes, *geometry.letterbox(geometry.frame_box((800, 800)), 0.12, 32))
    assert np.abs(small[2:-2, 2:-2].astype(int) - 100).max() < 5


def test_a_crop_beyond_the_picture_is_padding():
    matrix = geometry.crop(np.array([900.0, 900, 950, 990]), (96, 128), 1.25)
    assert (warp(np.zeros((50, 50, 3), np.uint8), matrix, (96, 128)) == FILL_COLOUR).all()


def test_oks_by_hand():
    # exp(-25 / (2 * 100 * 0.2^2)) and exp(0), with the third point unlabelled
    a, b = np.array([[3.0, 4], [1, 1], [50, 50]]), np.array([[0.0, 0], [1, 1], [0, 0]])
    value = geometry.oks(a, b, np.array(100.0), [0.1] * 3, np.array([1, 1, 0]))
    assert value == pytest.approx((np.exp(-3.125) + 1) / 2)


def test_a_suppressed_box_suppresses_nothing():
    boxes = np.array([[0.0, 0, 10, 10], [2, 0, 12, 10], [4, 0, 14, 10]])
    assert geometry.nms(geometry.box_iou(boxes, boxes), 0.5) == [0, 2]
