"""OpenPose JSON: one file a frame, in BODY_25 order, with 0, 0, 0 for a missing point."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.files import write_json
from featherpose.formats.people import MOST_PEOPLE, longest_seen
from featherpose.formats.results import Results
from featherpose.formats.table import person_ids
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD, Poses, rounded
from featherpose.progress import say
from featherpose.skeleton import Skeleton

FOLDER_ENDING = "_json"
"""Pose2Sim takes each folder with "json" in its name for a camera."""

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


def write(path: Path, results: Results, people: Sequence[int] = ()) -> None:
    """For a clip, `path` is a folder.

    Pose2Sim knows a person by their place in the list. So people are in the order of their ids, and
    one who is out of sight keeps their place, with every point missing.
    """
    if not results.is_clip:
        [frame] = results
        _write_frame(path, [(-1, body) for body in _bodies(frame.poses)])
        return
    ids = sorted(longest_seen(results, people))
    if crowded := len(ids) > MOST_PEOPLE:
        say(
            f"{path}: with {len(ids):,} tracks, people do not keep their place in the list. For "
            f"Pose2Sim, choose up to {MOST_PEOPLE} with --person."
        )
    chosen, absent = set(ids), np.zeros((len(BODY_25), 3))
    for frame in results:
        bodies = dict(zip(person_ids(frame), _bodies(frame.poses), strict=True))
        listed = sorted(chosen.intersection(bodies))
        if listed and not crowded:
            listed = ids[: ids.index(listed[-1]) + 1]
        name = f"{path.name.removesuffix(FOLDER_ENDING)}_{frame.index:012d}_keypoints.json"
        _write_frame(path / name, [(id, bodies.get(id, absent)) for id in listed])


def _bodies(poses: Poses) -> Array:
    body = np.zeros((len(poses), len(BODY_25), 3))
    for slot, (name, own) in enumerate(zip(BODY_25, poses.skeleton.find(BODY_25), strict=True)):
        found = [own] if own is not None else poses.skeleton.find(_MIDPOINTS.get(name, [name]))
        points = [i for i in found if i is not None]
        if len(points) == len(found):
            body[:, slot, :2] = poses.keypoints[:, points].mean(1)
            body[:, slot, 2] = poses.keypoint_scores[:, points].min(1)
    body[body[..., 2] < KEYPOINT_THRESHOLD] = 0
    return body


def _write_frame(path: Path, bodies: list[tuple[int, Array]]) -> None:
    people: list[object] = [
        {"person_id": [id], "pose_keypoints_2d": rounded(person.ravel(), 3)}
        | {key: [] for key in _UNUSED}
        for id, person in bodies
    ]
    write_json(path, {"version": 1.3, "people": people})
