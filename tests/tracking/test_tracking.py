from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import figures

from featherpose import COCO, FeatherposeError, Poses, geometry
from featherpose.inference import search
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.tracking import appearance
from featherpose.tracking.clip import track_clip
from featherpose.tracking.motion import Motion
from featherpose.tracking.pace import Pace
from featherpose.tracking.reach import with_room_for_limbs
from featherpose.tracking.smoothing import OneEuro
from featherpose.tracking.tracker import Tracker

SHIRTS = [(200, 30, 30), (30, 30, 200), (30, 200, 30)]


class Networks:
    estimator, box_power = True, 1.0
    least_box_score, worth_cropping = Pipeline.least_box_score, Pipeline.worth_cropping

    def views(self, size, least_side):
        return search.plan(size, 1, 1, size, fixed=False)


class Stage(Networks):
    """Stands in for both networks: it sees whoever the script puts in view."""

    def __init__(self):
        self.searches = 0

    def detect(self, image, *_):
        if image.shape[1] != 500:  # a close-up, in which the stage sees nothing
            return Detections(np.empty((0, 4)), np.empty(0))
        self.searches += 1
        return Detections(self.people.boxes, self.people.scores)

    def estimate(self, image, size, detections, prior):
        self.prior, (boxes, scores) = prior, detections
        overlap = geometry.box_iou(boxes, self.people.boxes)
        poses = figures(*[(0, 0)] * len(boxes), score=0)
        for i, row in enumerate(overlap):
            if row.max(initial=0) > 0.2:
                poses.keypoints[i], poses.scores[i] = self.people.keypoints[row.argmax()], scores[i]
        return replace(poses, boxes=boxes)


def play(script, seconds, fps=30, turned=False, **options):
    """`script` gives each actor's x at a time, or None. Gives the ids that each actor had."""
    stage = Stage()
    tracker = Tracker(stage, COCO, **{"min_score": 0.3, "max_people": 9, "smooth": False} | options)
    seen = {}
    for time in np.arange(0, seconds, 1 / fps):
        actors = {actor: x for actor, x in enumerate(script(time)) if x is not None}
        stage.people = figures(*((x, 20) for x in actors.values()))
        if turned and 1 in actors:
            stage.people.keypoints[..., 1] = 140 - stage.people.keypoints[..., 1]
        image = np.zeros((140, 500, 3), np.uint8)
        for actor, x in actors.items():
            image[20:120, int(x) - 20 : int(x) + 20] = SHIRTS[actor]
        poses = tracker.update(image, time)
        for id, nose in zip(poses.ids.tolist(), poses.point("nose")[:, 0], strict=True):
            actor = min(actors, key=lambda actor: abs(actors[actor] - nose))
            seen.setdefault(actor, {}).setdefault(id, time)
    return SimpleNamespace(
        ids={actor: list(ids) for actor, ids in seen.items()}, first=seen, searches=stage.searches
    )


def test_a_crop_stays_still_until_its_person_has_moved():
    stage, crops = Stage(), []
    estimate, tracker = stage.estimate, Tracker(stage, COCO, 0.3, 9, False)
    stage.estimate = lambda *given, prior: crops.append(given[2].boxes) or estimate(*given, prior)
    places = [100, 100.3, 99.8, 100.4, 105]
    for frame, x in enumerate(places):
        stage.people = figures((x, 20))
        poses = tracker.update(np.zeros((140, 500, 3), np.uint8), frame * 0.5)
        np.testing.assert_allclose(poses.boxes, stage.people.boxes)
    assert [(boxes == crops[0]).all() for boxes in crops] == [True] * 4 + [False]


def test_two_scales_that_box_a_person_differently_do_not_shake_the_crop():
    stage, crops = Stage(), []
    stage.people = figures((100, 20))
    stage.views = lambda size, _: search.plan(size, 0.5, 1, size, False, easy_height=192)

    def detect(image, size, min_score, most, views):
        taller = 0 if views[-1].scale == 1 else 10
        return Detections(stage.people.boxes + np.array([0, 0, 0, taller]), stage.people.scores)

    estimate, stage.detect, tracker = stage.estimate, detect, Tracker(stage, COCO, 0.3, 9, False)
    stage.estimate = lambda *given, prior: crops.append(given[2].boxes) or estimate(*given, prior)
    for frame in range(40):
        tracker.update(np.zeros((140, 500, 3), np.uint8), frame / 30)
    assert len(np.unique(crops, axis=0)) == 1


@pytest.mark.parametrize("fps", [10, 30])
def test_ids_last_through_a_crossing(fps):
    def script(time):
        behind, front = 100 + 80 * time, 400 - 80 * time
        return [behind if abs(behind - front) > 25 else None, front]

    assert play(script, 3.5, fps).ids == {0: [1], 1: [2]}


def test_colour_tells_apart_two_who_return_in_each_others_places():
    assert play(lambda t: [200, 245] if t < 1 else [] if t < 2.2 else [245, 200], 3).ids == {
        0: [1],
        1: [2],
    }


def test_somebody_behind_another_does_not_take_on_their_colours():
    boxes = np.array([[0, 0, 40, 100], [10, 20, 50, 130], [60, 0, 100, 100.0]])
    kept = appearance.unless_covered(np.ones((3, 2, 3)), boxes)
    assert np.isnan(kept).all((1, 2)).tolist() == [True, False, False]


def test_a_crop_has_room_for_the_hands_and_for_a_lost_forearm():
    pose = figures((100, 20))
    arm = COCO.find(["left_shoulder", "left_elbow", "left_wrist"])
    pose.keypoints[0, arm] = (110, 40), (130, 40), (150, 40)
    assert with_room_for_limbs(pose.boxes, pose)[0, 2] == 160
    pose.keypoints[0, arm[2]], pose.keypoint_scores[0, arm[2]] = (100, 70), 0.1
    assert with_room_for_limbs(pose.boxes, pose)[0, 2] == 154
    pose.keypoint_scores[:] = 0
    np.testing.assert_array_equal(with_room_for_limbs(pose.boxes, pose), pose.boxes)


@pytest.mark.parametrize(("hidden", "ids"), [(1.0, [1]), (3.0, [1, 2])])
def test_a_short_occlusion_keeps_the_id_and_a_long_absence_does_not(hidden, ids):
    assert play(lambda t: [None if 1 < t < 1 + hidden else 60 + 50 * t], 5).ids == {0: ids}


@pytest.mark.parametrize("fps", [3, 10, 30, 120])
def test_a_newcomer_is_found_within_half_a_second(fps):
    for arrival in (0.01, 0.45, 0.7):
        run = play(lambda t, arrival=arrival: [100, 300 if t >= arrival else None], 1.5, fps)
        assert run.first[1][2] - arrival < 0.5


def test_the_detector_runs_only_at_intervals():
    assert play(lambda t: [100 + 40 * t], 3).searches <= 9


def test_an_empty_scene_is_searched_only_at_intervals_until_somebody_comes():
    run = play(lambda t: [100 if t > 2.1 else None], 3)
    assert run.searches <= 10
    assert run.first[0][1] == pytest.approx(2.1, abs=0.04)


def test_motion_is_seen_in_a_small_figure_and_a_slow_change_but_not_in_noise():
    rng, motion = np.random.default_rng(0), Motion()

    def frame(level=100):
        return rng.normal(level, 4, (360, 640, 3)).astype(np.uint8)

    assert [motion.seen_in(frame()) for _ in range(4)] == [True, False, False, False]
    assert any(motion.seen_in(frame(level)) for level in range(100, 116, 3))
    motion.seen_in(image := frame())
    image[200:240, 300:312] -= 40
    assert motion.seen_in(image)


def test_a_newcomer_does_not_push_out_a_known_person():
    with pytest.warns(UserWarning, match="max_people"):
        assert play(lambda t: [300 if t > 1 else None, 100], 3, max_people=1).ids == {1: [1]}


def test_known_people_get_priors_that_fade_and_strangers_get_none():
    stage, image = Stage(), np.zeros((140, 500, 3), np.uint8)
    tracker = Tracker(stage, COCO, 0.3, 9, False)
    stage.people = known = figures((100, 20))
    tracker.update(image, 0)
    assert not stage.prior.keypoint_scores.any()
    tracker.update(image, 0.03)
    assert stage.prior.keypoint_scores.min() > 0.8
    stage.people = figures((110, 20), (100, 20), (300, 20))
    tracker.update(image, 0.5)
    np.testing.assert_allclose(stage.prior.keypoints[1], known.keypoints[0])
    assert 0 < stage.prior.keypoint_scores[1].max() < 0.3
    assert not stage.prior.keypoint_scores[[0, 2]].any()


def test_priors_steer_the_top_down_network_in_the_pictures_own_pixels(model):
    places = np.array([[16.0, 60], [80, 60]])  # in the crop

    def torn(crops):
        maps = model.pipeline.estimator.codec.encode(places, crops.shape[2:0:-1]).sum(0)
        return [np.tile(np.log(maps), (len(crops), 17, 1, 1)), np.ones(len(crops))]

    pipeline, people = model.pipeline.wrapped(lambda *_: torn), figures((100, 20), (300, 20))
    # These maps show no body, so no way is up.
    pipeline.estimator.manifest = replace(pipeline.estimator.manifest, upright=False)
    for row, place in enumerate(places):
        crop = pipeline.estimator.cropper.fitted(people.boxes[row]).matrix(people.boxes[row])
        people.keypoints[row] = geometry.transform(geometry.invert(crop), place)
    image = np.zeros((140, 500, 3), np.uint8)
    found = pipeline.estimate(
        image, (500, 140), Detections(people.boxes, people.scores), prior=people
    )
    np.testing.assert_allclose(found.point("nose"), people.point("nose"), atol=0.5)
    # The two ankles have the same maps, and still get a peak each.
    ankles = np.stack([found.point("left_ankle"), found.point("right_ankle")])
    assert np.linalg.norm(ankles - people.point("nose"), axis=2).min(0).max() < 0.5
    assert np.linalg.norm(ankles[0] - ankles[1], axis=1).min() > 20


def filtered(signal, fps):
    points = signal[:, None, None] * np.ones((1, 2))
    smoother = OneEuro(points[0])
    return np.array([smoother.update(p, 1 / fps, 100, np.array([False]))[0, 0] for p in points[1:]])


def test_smoothing_removes_jitter_and_follows_fast_moves():
    noise = np.random.default_rng(0).normal(0, 0.5, 300)
    assert np.diff(filtered(noise, 30)).std() < 0.35 * np.diff(noise).std()
    ramp = 200 * np.arange(30) / 30
    assert (ramp[-1] - filtered(ramp, 30)[-1]) / 200 < 0.01  # seconds of lag


def test_smoothing_runs_on_real_time():
    slow, fast = (filtered(10 * np.arange(2 * fps + 1) / fps, fps)[-1] for fps in (15, 120))
    assert slow == pytest.approx(fast, abs=0.02)
    assert slow < 19.8


def test_time_must_not_run_backwards(model, photo):
    tracker = model.tracker()
    for i, time in enumerate([5, 5, 5, 5.03]):
        assert tracker.update(np.roll(photo, 3 * i, 1), time).ids.tolist() == [1]
    with pytest.raises(FeatherposeError, match="new tracker"):
        tracker.update(photo, 0)


@pytest.mark.parametrize("step", [10, 33.3, 3600], ids=["timelapse", "milliseconds", "hourly"])
def test_frames_far_apart_keep_one_id(step):
    def script(time):
        frame = round(time / step)
        return [None if frame == 5 else 200 + 25 * (frame % 3)]

    assert play(script, 12 * step, 1 / step).ids == {0: [1]}


@pytest.mark.parametrize("time", [datetime(2024, 1, 1), "0.5", None, np.nan])
def test_a_time_that_is_no_number_is_refused(model, photo, time):
    with pytest.raises(FeatherposeError, match="seconds, must be a number"):
        model.tracker().update(photo, time)


class Reader(Networks):
    """Stands in for both networks by reading the picture, so it serves any frame or close-up.

    A person is a patch of red, and the detector needs one that is bright or large in its view.
    """

    def detect(self, image, size, *_):
        ys, xs = np.nonzero((image[..., 0] > 50) & (image[..., 1] < 50))
        if not len(xs) or (image[..., 0].max() < 150 and len(xs) < 0.05 * size[0] * size[1]):
            return Detections(np.empty((0, 4)), np.empty(0))
        return Detections(
            np.array([[xs.min(), ys.min(), xs.max(), ys.max()]], float), np.array([0.9])
        )

    def estimate(self, image, size, detections, prior):
        xs = np.flatnonzero(image[70, :, 0] > 50)
        poses = [Poses.empty(COCO)]
        for box, score in zip(*detections, strict=True):
            there = len(xs) > 0 and box[0] - 20 < xs.mean() < box[2] + 20
            poses.append(figures((xs.mean() if there else 0, 20), score=score * there))
        return replace(Poses.join(poses), boxes=detections.boxes)


def read(script, seconds, live):
    """`script` gives the one actor's x and brightness at a time. Gives each frame's ids."""

    def frames():
        for index in range(round(30 * seconds)):
            image, (x, red) = np.zeros((300, 900, 3), np.uint8), script(index / 30)
            image[20:120, int(x) - 20 : int(x) + 20, 0] = red
            yield index, index / 30, image

    tracker = Tracker(Reader(), COCO, 0.3, 9, False)
    return [frame.poses.ids.tolist() for frame in track_clip(tracker, frames(), live)]


@pytest.mark.parametrize("live", [True, False])
def test_somebody_whom_the_search_misses_is_found_in_a_close_up(live):
    assert read(lambda t: (100 + 100 * t, 200 if t < 0.5 else 100), 3, live) == [[1]] * 90


@pytest.mark.parametrize(("live", "seen"), [(True, 21 + 24), (False, 30 + 36)])
def test_a_file_looks_back_for_frames_in_which_somebody_was_missed(live, seen):
    def script(time):  # too dim to find at first, and again as they come out of hiding
        frame = round(30 * time)
        return 100, 0 if 30 <= frame < 54 else 100 if frame < 9 or 54 <= frame < 66 else 200

    assert read(script, 3, live).count([1]) == seen


@pytest.mark.parametrize(("seconds", "ids"), [(0.1, {1}), (0.2, set()), (2, set())])
def test_a_file_drops_a_weak_and_brief_track_unless_it_lasts_to_the_end(monkeypatch, seconds, ids):
    detect = Reader.detect
    monkeypatch.setattr(
        Reader, "detect", lambda *given: Detections((found := detect(*given))[0], found[1] / 2)
    )
    frames = read(lambda time: (100, 200 * (time < 0.09)), seconds, live=False)
    assert {id for frame in frames for id in frame} == ids


def test_a_file_joins_tracks_that_a_gap_has_cut():
    def script(time):  # they stand, and set off while hidden
        return 100 + 250 * max(0, time - 1), 200 * (abs(time - 1.4) > 0.4)

    assert {id for ids in read(script, 3, live=False) for id in ids} == {1}


@pytest.mark.parametrize(("x", "ids"), [(200, [1]), (480, [1, 2])])
def test_a_lone_person_keeps_their_id_through_a_fade_but_not_at_the_door(x, ids):
    run = play(lambda t: [x] if t < 1 else [] if t < 2 else [None, x + 1], 3, turned=True)
    assert sorted({id for actor in run.ids.values() for id in actor}) == ids


def tracked(place, **options):
    """Gives the actor's x in each frame of a file, or NaN, and how often they were cropped."""
    networks, crops = Reader(), []
    estimate = networks.estimate
    networks.estimate = lambda *given, prior: crops.append(1) or estimate(*given, prior)

    def frames():
        for index in range(61):
            image = np.zeros((300, 900, 3), np.uint8)
            if x := place(index):
                image[20:120, x - 20 : x + 21, 0] = 200
            yield index, index / 30, image

    found = list(track_clip(Tracker(networks, COCO, 0.3, 9, True), frames(), False, **options))
    assert [frame.index for frame in found] == list(range(61))
    return [frame.raw.point("nose")[0, 0] if len(frame.raw) else None for frame in found], len(
        crops
    )


def test_slow_movement_in_a_file_is_measured_in_half_of_the_frames():
    (sparse, few), (dense, all) = (tracked(lambda i: 100 + i, every_frame=x) for x in (False, True))
    assert sparse == pytest.approx(dense, abs=0.01)
    assert few < 0.6 * all


@pytest.mark.parametrize("odd", [30, 31])
@pytest.mark.parametrize("x", [None, 112])
def test_a_frame_unlike_its_neighbours_is_never_interpolated(odd, x):
    assert tracked(lambda i: x if i == odd else 100)[0] == [100] * odd + [x] + [100] * (60 - odd)


def test_fast_limbs_have_every_frame_observed():
    stage, image = Stage(), np.zeros((140, 500, 3), np.uint8)
    tracker, pace, calm = Tracker(stage, COCO, 0.3, 9, False), Pace(), []
    for index in range(40):
        stage.people = figures((100, 20))
        stage.people.keypoints[0, [7, 9], 0] += 6 * max(index - 20, 0)
        pace.note(tracker.observe(image, index / 30), index / 30)
        calm.append(pace.calm)
    assert all(calm[8:21])
    assert not any(calm[21:])


def test_frames_that_were_read_ahead_come_before_an_error():
    def frames():
        yield from ((i, i / 30, np.zeros((140, 500, 3), np.uint8)) for i in range(5))
        raise FeatherposeError("damaged")

    found = []
    with pytest.raises(FeatherposeError, match="damaged"):
        found.extend(track_clip(Tracker(Reader(), COCO, 0.3, 9, False), frames(), live=False))
    assert [frame.index for frame in found] == list(range(5))


def test_trackers_share_no_state(model, photo, walker):
    first, second = model.tracker(), model.tracker()
    for i in range(4):
        assert first.update(photo, i / 30).ids.tolist() == [1]
        assert second.update(walker, i / 30).ids.tolist() == [1]


def test_tracking_an_iterable_is_lazy_and_keeps_every_frames_index(model, walker):
    taken = []

    def frames():
        for i in range(1000):
            taken.append(i)
            yield np.zeros_like(walker) if i == 2 else np.roll(walker, 4 * i, axis=1)

    found = [frame for _, frame in zip(range(5), model.track(frames(), fps=10), strict=False)]
    assert len(taken) == 5
    assert [(f.index, f.time) for f in found] == [(i, i / 10) for i in range(5)]
    assert [f.poses.ids.tolist() for f in found] == [[1], [1], [], [1], [1]]
    assert not np.array_equal(found[1].poses.keypoints, found[1].raw.keypoints)
    raw = list(model.track([(walker, 0.0), (walker[:, 4:], 0.5)], smooth=False))[1]
    assert raw.time == 0.5
    np.testing.assert_array_equal(raw.poses.keypoints, raw.raw.keypoints)
