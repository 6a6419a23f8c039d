import cv2
import numpy as np
import pytest
from helpers import figures

from featherpose import COCO
from featherpose.media.glare import without_glare
from featherpose.tracking.memory import JointMemory
from featherpose.tracking.sides import Sides

WRIST, PERIOD = COCO.index("left_wrist"), 1 / 30


def texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (140, 200, 3), dtype=np.uint8)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 1.2), None, 0, 255, cv2.NORM_MINMAX)


def wrist_after(sure_frames, doubtful_frames, later, partner=0.4):
    """The network puts the wrist astray, in the picture `later`. Gives its shift and its score."""
    memory, sure, astray = JointMemory(COCO), figures((100, 20)), figures((100, 20))
    astray.keypoints[0, WRIST] += 30, -20
    astray.keypoint_scores[0, WRIST], astray.keypoint_scores[0, WRIST + 1] = 0.4, partner
    for _ in range(sure_frames):
        memory.recall(texture(0), sure, 100, PERIOD)
    for _ in range(doubtful_frames):
        pose = memory.recall(later, astray, 100, PERIOD)
    return (pose.keypoints - sure.keypoints)[0, WRIST], pose.keypoint_scores[0, WRIST]


def test_a_lost_joint_is_held_where_its_patch_has_gone():
    shift, score = wrist_after(15, 20, np.roll(texture(0), 2, 1))
    np.testing.assert_allclose(shift, (2, 0), atol=0.7)
    assert 0.6 < score < 0.9


@pytest.mark.parametrize(
    ("sure_frames", "doubtful_frames", "later"),
    [(15, 1, texture(1)), (2, 1, texture(0)), (15, 90, texture(0))],
    ids=["it looks different", "it was sure only for a moment", "three seconds have passed"],
)
def test_a_joint_is_not_held_without_good_reason(sure_frames, doubtful_frames, later):
    shift, score = wrist_after(sure_frames, doubtful_frames, later)
    assert (*shift, score) == pytest.approx((30, -20, 0.4))


def test_the_arm_in_view_keeps_one_name_from_shoulder_to_wrist():
    sides, left = Sides(COCO), np.array([side == "left" for side in COCO.sides])
    for frame in range(45):
        pose = figures((100, 20))
        pose.keypoints[0, :, 0] = 100  # from the side
        pose.keypoint_scores[0, ~left] = 0.2
        if 15 <= frame < 30:  # the network takes the near wrist for the far one
            pose.keypoint_scores[0, [WRIST, WRIST + 1]] = 0.2, 0.9
        sides.add(pose, frame * PERIOD, PERIOD)
    assert all(sides.take().keypoint_scores[0, WRIST] > 0.8 for _ in range(45))


def test_glare_is_taken_off_and_a_clear_crop_is_left_alone(walker):
    clear = cv2.resize(walker, (160, 192))
    assert without_glare(clear) is clear
    veil = np.linspace(110, 170, 160)[:, None]
    cleared = without_glare((0.3 * clear + veil).astype(np.uint8))
    assert np.percentile(cleared[:, 100:], 1) < 50
    assert cleared.std() > 0.8 * clear.std()
    assert np.corrcoef(cleared.ravel(), clear.ravel())[0, 1] > 0.7


def test_jumping_jacks_keep_one_id_and_their_wrists(model, data):
    frames = list(model.track(data / "videos/jump.mp4", end=1.0))
    assert {id for frame in frames for id in frame.poses.ids.tolist()} == {1}
    for frame in frames[10:14]:  # the arms have flown out of the box that they hung in
        assert np.ptp(frame.raw.keypoints[0, 9:11, 0]) > 250
        assert frame.raw.keypoint_scores[0, 9:11].min() > 0.3


def test_an_athlete_is_followed_across_the_sun(model, data):
    frames = list(model.track(data / "videos/jump.mp4", start=3.0))
    assert {id for frame in frames for id in frame.poses.ids.tolist()} == {1, 2}
    flight = [len(frame.poses) for frame in frames if 3.8 <= frame.time <= 6.2]
    assert flight.count(2) > 0.85 * len(flight)


def test_a_joint_is_not_held_while_its_partner_is_in_plain_view():
    shift, score = wrist_after(15, 1, texture(0), partner=0.9)
    assert (*shift, score) == pytest.approx((30, -20, 0.4))


def test_tracked_push_ups_have_a_bent_elbow_at_the_bottom(model, data):
    frames = list(model.track(data / "videos/push-ups.mp4"))
    for bottom in (3.55, 7.25, 10.75, 13.6):
        near = (frame.poses.angles() for frame in frames if abs(frame.time - bottom) < 0.2)
        elbows = [np.fmin(angles["left_elbow"], angles["right_elbow"]) for angles in near]
        assert 45 < np.median(elbows) < 100
