"""How far a person's limbs may reach beyond their box in the next frame."""

from functools import cache

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import ANGLES, KEYPOINT_THRESHOLD, Poses
from featherpose.skeleton import Skeleton

# By a limb's middle joint: its hand or foot, in lower limbs; and its lower limb with that, across
# and down, in upper limbs. A shank that is lost downwards is most often hidden or out of view.
_LENGTHS = {"elbow": (0.5, 1.2, 1.2), "knee": (0.3, 1.2, 0.0)}


def with_room_for_limbs(boxes: Array, poses: Poses) -> Array:
    """Each box, grown to hold the hands and feet, and a lost lower limb that goes straight on.

    A limb that is raised quickly would otherwise leave a narrow crop, and not be found again.
    """
    limbs, lengths = _limbs(poses.skeleton)
    roots, middles, ends = np.moveaxis(poses.keypoints[:, limbs], 2, 0)
    sure = poses.keypoint_scores[:, limbs, None] >= KEYPOINT_THRESHOLD
    seen = ends + lengths[:, :1] * (ends - middles)
    tips = np.where(sure[:, :, 2], seen, middles + lengths[:, 1:] * (middles - roots))
    corners = boxes.reshape(-1, 2, 2)
    tips = np.where(sure[:, :, :2].all(2), tips, corners[:, :1])
    return geometry.box_around(np.concatenate([corners, tips], 1))


@cache
def _limbs(skeleton: Skeleton) -> tuple[Array, Array]:
    """The three points of each arm and leg that a skeleton has, and its `_LENGTHS`."""
    rows = [
        [*points, *lengths]
        for joint, lengths in _LENGTHS.items()
        for side in ("left", "right")
        if None not in (points := skeleton.find(ANGLES[f"{side}_{joint}"]))
    ]
    table = np.array(rows, float).reshape(-1, 6)
    return table[:, :3].astype(int), table[:, 3:]
