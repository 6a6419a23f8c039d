"""OpenPose JSON: one file a frame, in BODY_25 order, with 0, 0, 0 for a missing point."""

from pathlib import Path

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.files import write_json
from featherpose.formats.results import Results
from featherpose.poses import KEYPOINT_THRESHOLD, Poses, rounded
from featherpose.skeleton import Skeleton

_ARM, _LEG, _FOOT = (
    ("shoulder", "elbow", "wrist"),
    ("hip", "knee", "ankle"),
    ("big_toe", "small_toe", "heel"),
)
BODY_25 = (
    "nose",
    "neck",
    *(f"{side}_{part}" for side in ("right", "left") for part in _ARM),
    "mid_hip",
    *(f"{side}_{part}" for side in ("right", "left") for part in _LEG),
    *(f"{side}_{part}" for part in ("eye", "ear") for side in ("right", "left")),
    *(f"{side}_{part}" for side in ("left", "right") for part in _FOOT),
)
_MIDPOINTS = {"neck": ("left_shoulder", "right_shoulder"), "mid_hip": ("left_hip", "right_hip")}
_UNUSED = [f"{part}_keypoints_2d" for part in ("face", "hand_left", "hand_right")] + [
    f"{part}_keypoints_3d" for part in ("pose", "face", "hand_left", "hand_right")
]


def check(skeleton: Skeleton) -> None:
    if None in skeleton.find(_MIDPOINTS["neck"]):
        raise FeatherposeError("OpenPose JSON holds only human joints. Try --format csv or dlc.")


def write(path: Path, results: Results) -> None:
    """For a clip, `path` is a folder."""
    for frame in results:
        name = f"{path.stem}_{frame.index:012d}_keypoints.json"
        _write_frame(path / name if results.is_clip else path, frame.poses)


def _write_frame(path: Path, poses: Poses) -> None:
    body = np.zeros((len(poses), len(BODY_25), 3))
    for slot, (name, own) in enumerate(zip(BODY_25, poses.skeleton.find(BODY_25), strict=True)):
        found = [own] if own is not None else poses.skeleton.find(_MIDPOINTS.get(name, [name]))
        points = [i for i in found if i is not None]
        if len(points) == len(found):
            body[:, slot, :2] = poses.keypoints[:, points].mean(1)
            body[:, slot, 2] = poses.keypoint_scores[:, points].min(1)
    body[body[..., 2] < KEYPOINT_THRESHOLD] = 0
    ids = [-1] * len(poses) if poses.ids is None else poses.ids.tolist()
    people: list[object] = [
        {"person_id": [id], "pose_keypoints_2d": rounded(person.ravel(), 3)}
        | {key: [] for key in _UNUSED}
        for id, person in zip(ids, body, strict=True)
    ]
    write_json(path, {"version": 1.3, "people": people})
