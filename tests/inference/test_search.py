import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from featherpose import FeatherposeError, geometry
from featherpose.inference import search
from featherpose.tracking.schedule import Schedule

sides, shares = st.integers(200, 16000), st.floats(0, 1)
tiles, easy_heights = st.sampled_from([320, 640, 1024]), st.sampled_from([0, 192])


@given(sides, sides, tiles, easy_heights, shares, shares, shares)
def test_everybody_lies_whole_in_the_view_that_owns_them(width, height, tile, easy, x, y, length):
    size = width, height
    least, whole = search.smallest_person(size), 320 / max(size)
    finest = max(whole, search.LEAST_HEIGHT / least)
    views = search.plan(size, whole, finest, (tile, tile), False, easy)
    length = min(least + length**3 * height, *size)
    corner = np.array([x, y]) * (np.array(size) - length) - 0.5
    box = np.array([[*corner, *(corner + length)]])
    owners = [view for view in views if view.owns(box)[0]]
    assert owners
    assert all(view.keeps(box, size)[0] for view in owners)
    assert (
        min(view.scale for view in owners) * length
        >= min(length * finest, search.LEAST_HEIGHT) - 1e-6
    )
    area = sum(geometry.box_area(view.region) * view.scale**2 for view in views)
    assert area < 8 * width * height * finest**2


def test_a_small_picture_gets_one_look_at_the_networks_own_size(model):
    [view] = model.pipeline.views((640, 480))
    assert view.scale * 640 == pytest.approx(model.pipeline.detector.manifest.size[0])


def test_somebody_of_middling_size_is_left_to_the_finer_scale_but_kept_by_both(model):
    size, box = (1920, 1080), np.array([[500.0, 300, 620, 600]])
    views = model.pipeline.views(size)
    assert [view.owns(box)[0] for view in views] == [False, True]
    assert all(view.keeps(box, size)[0] for view in views)


@pytest.fixture(scope="module")
def scene(model, walker):
    [box] = model(walker).boxes

    def make(size, height, places):
        """Walkers of this height, and where the middle of each is."""
        zoom = height / (box[3] - box[1])
        patch = cv2.resize(walker, None, None, zoom, zoom, cv2.INTER_AREA)
        image = np.full((size[1], size[0], 3), 150, np.uint8)
        corners = (np.array(places) * (np.array(size) - patch.shape[1::-1])).astype(int)
        for x, y in corners:
            image[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
        return image, corners + zoom * (box[:2] + box[2:]) / 2

    return make


def assert_each_once(poses, middles, height):
    found = (poses.boxes[:, :2] + poses.boxes[:, 2:]) / 2
    assert len(found) == len(middles)
    assert np.linalg.norm(middles[:, None] - found, axis=2).min(1).max() < 0.2 * height


@pytest.mark.parametrize(
    ("size", "height"),
    [((1920, 1080), 100), ((3840, 2160), 100), ((3840, 2160), 430), ((9000, 2000), 100)],
)
def test_small_people_in_a_large_picture_are_found_once(model, scene, tmp_path, size, height):
    image, middles = scene(size, height, [(x, (2.3 * x) % 1) for x in np.linspace(0, 1, 7)])
    Image.fromarray(image).save(tmp_path / "large.jpg", quality=90)
    assert_each_once(model(tmp_path / "large.jpg"), middles, height)


def test_size_overrides_how_finely(model, scene):
    image, middles = scene((3840, 2160), 100, [(0.3, 0.3)])
    assert len(model(image, size=256)) == 0
    image, middles = scene((1920, 1080), 60, [(0.3, 0.3)])
    assert_each_once(model(image, size=1920), middles, 60)
    for bad in (0, 10**6, 640.5, "640"):
        with pytest.raises(FeatherposeError, match="size must"):
            model(image, size=bad)


def test_five_people_in_4k(model, data):
    assert len(model(data / "faults/pictures/five-people-in-4k.jpg")) == 5


def test_a_clip_spreads_its_views_over_frames(model):
    views = model.pipeline.views((7680, 1200))
    schedule = Schedule((7680, 1200), views)
    taken = [schedule.take(i / 30, 1 / 30) for i in range(61)]
    assert len(taken[0]) == len(views) > 6
    assert max(map(len, taken[1:])) <= 2
    assert {id(view) for some in taken[-13:] for view in some} == set(map(id, views))


def test_small_people_keep_their_ids_in_a_4k_clip(model, scene):
    tracker = model.tracker()
    for i in range(14):
        places = [(0.1 + i / 500, 0.2), (0.49 + i / 500, 0.7), (0.9, 0.4)][: 2 + (i > 3)]
        image, middles = scene((3840, 2160), 110, places)
        poses = tracker.update(image, i / 10)
        assert {1, 2} <= set(poses.ids.tolist()) <= {1, 2, 3}
    assert_each_once(poses, middles, 110)
