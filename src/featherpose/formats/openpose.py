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
from featherpose.named_skeletons import WHOLE_BODY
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
_PARTS = {
    "pose": BODY_25,
    "face": (*WHOLE_BODY.names[23:91], "right_pupil", "left_pupil"),
    "hand_left": WHOLE_BODY.names[91:112],
    "hand_right": WHOLE_BODY.names[112:],
}
Person = dict[str, Array]  # each part that the skeleton has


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
    chosen, parts = set(ids), _parts(results.skeleton)
    absent = {part: np.zeros((len(names), 3)) for part, names in parts.items()}
    for frame in results:
        bodies = dict(zip(person_ids(frame), _bodies(frame.poses), strict=True))
        listed = sorted(chosen.intersection(bodies))
        if listed and not crowded:
            listed = ids[: ids.index(listed[-1]) + 1]
        name = f"{path.name.removesuffix(FOLDER_ENDING)}_{frame.index:012d}_keypoints.json"
        _write_frame(path / name, [(id, bodies.get(id, absent)) for id in listed])


def _bodies(poses: Poses) -> list[Person]:
    parts = {part: _points(poses, names) for part, names in _parts(poses.skeleton).items()}
    return [{part: points[i] for part, points in parts.items()} for i in range(len(poses))]


def _parts(skeleton: Skeleton) -> dict[str, tuple[str, ...]]:
    return {
        part: names
        for part, names in _PARTS.items()
        if part == "pose" or skeleton.find(names[:1]) != [None]
    }


def _points(poses: Poses, names: tuple[str, ...]) -> Array:
    body = np.zeros((len(poses), len(names), 3))
    for slot, (name, own) in enumerate(zip(names, poses.skeleton.find(names), strict=True)):
        found = [own] if own is not None else poses.skeleton.find(_MIDPOINTS.get(name, [name]))
        points = [i for i in found if i is not None]
        if len(points) == len(found):
            body[:, slot, :2] = poses.keypoints[:, points].mean(1)
            body[:, slot, 2] = poses.keypoint_scores[:, points].min(1)
    body[body[..., 2] < KEYPOINT_THRESHOLD] = 0
    return body


def _write_frame(path: Path, bodies: list[tuple[int, Person]]) -> None:
    people: list[object] = [
        {"person_id": [id]}
        | {f"{part}_keypoints_{axes}d": [] for axes in (2, 3) for part in _PARTS}
        | {f"{part}_keypoints_2d": rounded(points.ravel(), 3) for part, points in person.items()}
        for id, person in bodies
    ]
    write_json(path, {"version": 1.3, "people": people})
