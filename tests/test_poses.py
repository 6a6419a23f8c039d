from dataclasses import replace

import numpy as np
import pytest
from helpers import figures

from featherpose import COCO, FeatherposeError, Poses, Skeleton, draw
from featherpose.media.drawing import COLOURS


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["Nose", "Left Ear", "Right Ear", "Right Eye", "Left Eye"], ((1, 2), (4, 3))),
        (["LWrist", "RWrist", "earLeft", "ear-right"], ((0, 1), (2, 3))),
        (["front_l_paw", "front_r_paw"], ((0, 1),)),
        (["left_ear", "right_ear", "left_eye"], ()),
        (["left_eye", "right_eye", "LF_paw", "RF_paw"], ()),
        (["leg", "rump", "point_2"], ()),
    ],
)
def test_flip_pairs_come_from_names(names, pairs):
    assert Skeleton.from_names(names).flip_pairs == pairs


def test_cocos_sigmas_are_for_people_only():
    assert Skeleton.from_names(["nose", "left_eye", "right_eye"]).sigmas == (0.07,) * 3
    assert Skeleton.from_names([*COCO.names[5:], "neck"]).sigmas == (*COCO.sigmas[5:], 0.07)


def test_indexing_gives_poses():
    poses = figures((50, 0), (150, 0), ids=[7, 3])
    assert poses[1].ids.tolist() == poses[-1].ids.tolist() == [3]
    assert poses[0].keypoints.shape == (1, 17, 2)
    assert [len(person) for person in poses] == [1, 1]
    assert len(poses[poses.scores > 1]) == 0
    assert poses.point("left_knee").tolist() == [[58, 75], [158, 75]]
    with pytest.raises(FeatherposeError, match="left_knee"):
        poses.point("tail")


def test_nobody_is_a_real_value():
    nobody = Poses.empty(COCO)
    assert (nobody.keypoints.shape, nobody.boxes.shape) == ((0, 17, 2), (0, 4))
    assert nobody.to_dict()["people"] == []
    assert nobody.angles()["left_knee"].shape == (0,)


def test_arrays_must_agree():
    with pytest.raises(FeatherposeError, match="boxes"):
        replace(figures((0, 0)), boxes=np.zeros((2, 4)))


@pytest.mark.parametrize(("ankle", "degrees"), [((0, 20), 180), ((10, 10), 90), ((-10, 0), 45)])
def test_interior_angles(ankle, degrees):
    poses = figures((0, 0))
    poses.keypoints[0, [11, 13, 15]] = (0, 0), (0, 10), ankle
    assert poses.angles()["left_knee"][0] == pytest.approx(degrees)


def test_a_mirror_image_has_the_same_angles_with_sides_swapped():
    poses = figures((0, 0))
    poses.keypoints[:] += np.random.default_rng(0).normal(0, 8, (1, 17, 2))
    mirrored = replace(poses, keypoints=poses.keypoints[:, COCO.flip_order] * (-1, 1)).angles()
    for joint in ("elbow", "shoulder", "hip", "knee"):
        assert poses.angles()[f"left_{joint}"] == pytest.approx(mirrored[f"right_{joint}"])


@pytest.mark.parametrize("ids", [None, [4, 2]])
def test_poses_come_back_from_their_dict(ids):
    data = figures((50, 0), (150, 0), ids=ids).to_dict()
    assert Poses.from_dict(data).to_dict() == data
    with pytest.raises(FeatherposeError, match="to_dict"):
        Poses.from_dict({"people": data["people"]})


@pytest.mark.parametrize("score", [0.1, 0.55])
def test_a_doubtful_point_gives_no_angle(score):
    poses = figures((0, 0))
    poses.keypoint_scores[0, COCO.index("left_ankle")] = score
    assert [name for name, value in poses.angles().items() if np.isnan(value)] == ["left_knee"]


def test_drawing_colours_the_sides_and_hides_doubtful_points():
    blank, poses = np.zeros((480, 240, 3), np.uint8), figures((30, 5))
    poses = replace(poses, keypoints=poses.keypoints * 4, boxes=poses.boxes * 4)
    poses.keypoint_scores[0, COCO.index("left_ankle")] = 0.1
    drawn = draw(blank, poses)

    def colour_at(name):
        x, y = poses.point(name)[0].astype(int)
        return tuple(drawn[y, x])

    assert colour_at("left_knee") == COLOURS["left"]
    assert colour_at("right_ankle") == COLOURS["right"]
    assert colour_at("left_ankle") == (0, 0, 0)
    assert not drawn[:20, :20].any()
    assert not blank.any()


def test_given_pairs_may_add_to_those_of_the_names_but_not_contradict_them():
    names = ["left_eye", "right_eye", "paw_1", "paw_2"]
    assert Skeleton.from_names(names, flip_pairs=((0, 1), (2, 3))).flip_order == [1, 0, 3, 2]
    assert Skeleton.from_names(names, flip_pairs=((0, 2), (1, 3))).flip_order == [1, 0, 2, 3]


def test_a_name_in_the_wrong_place_is_explained():
    nobody = Poses.empty(COCO)
    with pytest.raises(FeatherposeError, match="min_score"):
        nobody.angles("left_elbow")
    with pytest.raises(FeatherposeError, match=r"poses\.point"):
        nobody["nose"]
