import motion
import numpy as np
import pytest
from motion import as_poses, by_habit, figure, noisy, pulses, walk

from featherpose import COCO, Skeleton
from featherpose.inference.codecs import CODECS
from featherpose.inference.codecs.codec import Prior
from featherpose.tracking.sides import Sides

LAGS = pytest.mark.parametrize("lag", [0, 1.5], ids=["live", "file"])


def named(times, points, lag, skeleton=COCO, scores=None):
    sides, found = Sides(skeleton), []
    for time, pose in zip(times, as_poses(points, skeleton, scores), strict=True):
        sides.add(pose, time, times[1] - times[0])
        while len(found) < len(times) and times[len(found)] <= time - lag:
            found.append(sides.take())
    found += [sides.take() for _ in times[len(found) :]]
    return np.concatenate([pose.keypoints for pose in found])


def agreement(found, truth, left=15, apart=50):
    """The share of frames with a pair well apart in which it has its true names."""
    found, truth = (x[:, left] - x[:, left + 1] for x in (found, truth))
    return ((found * truth).sum(1) > 0)[np.linalg.norm(truth, axis=1) > apart].mean()


@LAGS
@pytest.mark.parametrize(
    ("fps", "options"),
    [
        (30, {}),
        (10, {}),
        (7, {}),
        (120, {}),
        (30, {"stride": 6.0}),  # slow motion
        (30, {"stride": 0.7, "run": True}),
        (10, {"stride": 0.7, "run": True}),
        (30, {"x": 0}),  # a treadmill
        (30, {"limp": 0.1}),
        (30, {"turn": 20}),
    ],
)
@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "reversed"])
def test_legs_named_by_habit_take_turns(lag, fps, options, order):
    stride = options.get("stride", 1.1)
    times = np.arange(0.25 * stride, 2.75 * stride, 1 / fps)
    truth = walk(times, **options)[::order]
    found = named(times, by_habit(noisy(truth, 3)), lag)
    share = agreement(found, truth, apart=70)
    assert max(share, 1 - share) > 0.9
    assert agreement(found, truth, 13) == pytest.approx(share, abs=0.2)  # the knees go with them


def test_the_arms_tell_which_leg_is_the_left():
    times = np.arange(0.75, 4, 1 / 30)  # the right foot leads at first
    assert agreement(named(times, by_habit(walk(times)), 1.5), walk(times)) == 1


@LAGS
@pytest.mark.parametrize("start", [0.25, 0.75])
def test_renaming_the_legs_does_not_twist_the_trunk(lag, start):
    """The network reads which way somebody faces, even when it hangs each leg on the wrong hip."""
    times = np.arange(start, 4, 1 / 30)
    truth = walk(times, turn=35)
    seen = by_habit(truth)
    seen[:, 11:13] = truth[:, 11:13]
    assert agreement(named(times, seen, lag), truth, left=11, apart=0) > 0.95


def stop_and_go(times):
    """They bring their feet together, wait, and go on with the foot that last led."""
    clock = np.interp(times, [0, 1.65, 2.8, 2.81, 6], [0, 1.65, 1.65, 2.2, 5.39])
    standing = np.interp(times, [1.5, 1.7, 2.75, 2.95], [0, 1, 1, 0])[:, None, None]
    return (1 - standing) * walk(clock, x=0) + standing * figure(times, elbow=20)


MOVES = {
    "walk": walk,
    "stop": stop_and_go,
    "turn": lambda t: walk(t, x=0, turn=np.interp(t, [2, 3.2], [0, 180])),
    "squats": lambda t: motion.squats(t, [0.3, 3], turn=15),
    "front squats": lambda t: motion.squats(t, [0.3, 3], turn=90),
    "kicks": lambda t: figure(t, hip=(60 * np.abs(np.sin(3 * t)), 0)),
    "step to": lambda t: figure(t, hip=tuple(s * pulses(t, range(6), 0.3, 0.3) for s in (22, -22))),
    "lunges": lambda t: figure(
        t,
        hip=tuple(s * np.abs(np.sin(1.5 * t)) for s in (85, -15)),
        knee=tuple(s * np.abs(np.sin(1.5 * t)) for s in (85, 80)),
    ),
    "push-ups": lambda t: figure(t, lean=75, shoulder=40 + 35 * np.sin(3 * t), turn=10),
}


@LAGS
@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize("move", MOVES)
def test_right_names_are_left_alone(lag, fps, move):
    times = np.arange(0, 6, 1 / fps)
    points = noisy(MOVES[move](times))[:, :17]
    errors = np.abs(named(times, points, lag) - points).max((1, 2))
    # With few frames, the one in which two limbs pass can be read either way.
    assert errors.max() < (60 if fps == 10 else 40)
    assert np.minimum(errors[1:], errors[:-1]).max() < 40


@LAGS
def test_side_steps_seen_from_the_front_are_not_crossings(lag):
    times = np.arange(0, 5, 1 / 30)
    points = figure(times, turn=90)[:, :17]
    points[:, 13:, 0] += np.outer(np.abs(np.sin(4 * times)), [30, -30, 70, -70]) - [9, -9, 20, -20]
    np.testing.assert_allclose(named(times, points, lag), points, atol=0.01)


@LAGS
def test_a_flicker_is_undone_but_a_lasting_change_is_believed(lag):
    times = np.arange(0, 4, 1 / 30)
    truth = figure(times, turn=np.where(times < 2, 90, -90))[
        :, :17
    ]  # a cut to the view from behind
    seen = truth.copy()
    seen[20:23] = seen[20:23, COCO.flip_order]
    wrong = np.abs(named(times, seen, lag) - truth)[:, 5:].max((1, 2)) > 1
    assert not wrong[:60].any()
    assert not wrong[60 if lag else 80 :].any()


def test_any_skeletons_pairs_are_steadied():
    fish = Skeleton.from_names(["head", "left_fin", "right_fin"])
    truth = np.tile([[0.0, 0], [50, 30], [50, -30]], (20, 1, 1))
    seen = truth.copy()
    seen[10] = seen[10, fish.flip_order]
    np.testing.assert_array_equal(named(np.arange(20) / 30, seen, 0, fish), truth)


@pytest.mark.parametrize(("shares", "apart"), [((0.7, 0.6), True), ((0.97, 0.95), False)])
def test_two_maps_that_favour_one_peak_share_out_two(shares, apart):
    codec, places = CODECS["softmax"], np.array([[30.0, 50], [70, 50]])
    near, far = codec.encode(places, (96, 128))
    logits = np.log([[share * near + (1 - share) * far for share in shares]]) + 10
    found, scores = codec.decode(logits, Prior(places[None], np.zeros((1, 2)), [1, 0]))
    np.testing.assert_allclose(found[0], places[[0, int(apart)]], atol=0.5)
    assert scores.min() > 0.65


@pytest.mark.parametrize(
    ("clip", "start", "changes"),
    [("walk", None, (6, 7)), ("walk", 1.8, (3, 4)), ("walk-slow-motion", None, (2,))],
)
def test_a_real_walker_leads_with_each_leg_in_turn(model, data, clip, start, changes):
    frames = model.track(data / f"videos/{clip}.mp4", start=start)
    points = np.array([frame.raw.keypoints[0] for frame in frames if len(frame.raw)])
    knees, ankles = (points[:, [13, 15], 0] - points[:, [14, 16], 0]).T
    wide = np.abs(ankles) > 0.6 * np.abs(ankles).max()
    leads = ankles[wide] > 0
    assert (leads[1:] != leads[:-1]).sum() in changes
    crossed = knees * np.sign(ankles) < -0.2 * np.abs(ankles).max()
    assert crossed[wide].mean() < 0.03


@LAGS
def test_arms_that_are_renamed_keep_their_own_wrists(lag):
    """Arms come down from overhead, and the network takes the front for the back at times."""
    times = np.arange(0, 2, 1 / 30)
    truth = figure(times, turn=90)[:, :17]
    way = np.exp(1j * np.interp(times, [0, 2], [-1.9, 1.2]))
    for k, reach in ((7, 70), (9, 130)):
        out = reach * np.stack([way.real, way.imag], 1)
        side = np.sign(truth[0, 5, 0] - truth[0, 6, 0])
        truth[:, k], truth[:, k + 1] = truth[:, 5] + out * (side, 1), truth[:, 6] + out * (-side, 1)
    seen, scores = truth.copy(), np.full(truth.shape[:2], 0.9)
    seen[25:45] = seen[25:45, COCO.flip_order]
    scores[24, 9], scores[25:45, 9] = 0.05, 0.4
    found = named(times, seen, lag, scores=scores)
    assert np.linalg.norm(found[:, 9:11] - found[:, 7:9], axis=2).max() < 61


@LAGS
def test_a_hidden_wrist_that_leaps_about_does_not_rename_the_arm_in_view(lag):
    times = np.arange(0, 8, 1 / 30)
    points = figure(times, shoulder=(0, -25))[:, :17]
    swing = np.interp(times % 4, [0, 2, 2.1, 2.2, 4], [70, 70, 0, 45, 70])
    points[:, 9] = points[:, 10] + np.outer(swing, [1.5, 0])
    scores = np.full(points.shape[:2], 0.9)
    scores[:, [7, 9]] = 0.3
    np.testing.assert_allclose(named(times, points, lag, scores=scores), points, atol=0.01)
