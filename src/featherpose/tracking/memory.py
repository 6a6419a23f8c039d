"""Keeping hold of a joint that the network has lost, while the picture still shows it.

A planted hand looks much the same at the bottom of a push-up as on the way down, though the pose
around it has become one that the network cannot read.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from featherpose.geometry import Array
from featherpose.inference.scoring import nearer_names
from featherpose.media.warp import grid_pixels
from featherpose.poses import ANGLE_THRESHOLD, Poses
from featherpose.skeleton import Skeleton

_JOINTS = "shoulder", "elbow", "wrist", "hip", "knee", "ankle"
_SURE = 0.7  # the score from which a joint earns trust

# Seconds in which trust is earned, fades while the patch is found, and fades while it is not.
_EARNING, _FADING, _LOSING = 0.15, 6.0, 0.5
_ADAPTING = 0.08  # seconds in which a patch follows a changing look

_STEP = 0.006  # body lengths between the samples of a patch
_PATCH, _REACH = 6, 7  # samples from its middle to its edge, and how far it is sought
_STEPS = np.arange(-_REACH, _REACH + 1) / _REACH
_FAR = 0.05 * np.hypot(_STEPS, _STEPS[:, None])  # or a patch would slide along its limb
_LEAST_MATCH = 0.72  # normalised cross-correlation
_LEAST_CONTRAST = 5.0  # levels
_LEAP = 0.04  # body lengths


class JointMemory:
    """Of one person: where each joint is, how it looks, and how far both can be trusted."""

    def __init__(self, skeleton: Skeleton) -> None:
        count, self._joints = len(skeleton), skeleton.are(*_JOINTS)
        self._places, self._trust = np.zeros((count, 2)), np.zeros(count)
        self._patches = np.zeros((count, 2 * _PATCH + 1, 2 * _PATCH + 1, 3), np.float32)

    def recall(self, image: Array, pose: Poses, length: float, seconds: float) -> Poses:
        """The pose, with each trusted joint that is doubtful, or has leapt, put on its patch."""
        points, scores = pose.keypoints[0].copy(), pose.keypoint_scores[0].copy()
        order = nearer_names(points, self._places, self._trust, pose.skeleton)
        places, patches, step = self._places[order], self._patches[order], _STEP * length
        trust = self._trust[order] * math.exp(-seconds / _FADING)
        leapt = np.linalg.norm(points - places, axis=1) > _LEAP * length
        sure = self._joints & (scores >= _SURE)
        trusted = trust >= ANGLE_THRESHOLD
        lost = trusted & (scores < np.where(leapt, trust, ANGLE_THRESHOLD))
        # Beside a partner that is plainly there, a joint is hidden, and its patch shows another.
        for k in np.flatnonzero(lost & ~(sure & ~leapt)[pose.skeleton.flip_order]):
            area = _sample(image, places[k, None], step, _PATCH + _REACH)[0]
            matches = cv2.matchTemplate(area, patches[k], cv2.TM_CCOEFF_NORMED)
            _, match, _, corner = cv2.minMaxLoc(matches - _FAR)
            if match >= _LEAST_MATCH and patches[k].std((0, 1)).max() > _LEAST_CONTRAST:
                points[k] = places[k] + (np.array(corner) - _REACH) * step
                scores[k], sure[k], lost[k] = trust[k], False, False
        lost &= ~sure
        trust[lost] *= math.exp(-seconds / _LOSING)
        trust[sure & leapt] = 0
        trust += sure * (scores - trust).clip(0) * (1 - math.exp(-seconds / _EARNING))
        seen = sure | trusted & ~lost
        share = np.where(sure[seen], 1, min(1, seconds / _ADAPTING))[:, None, None, None]
        patches[seen] += share * (_sample(image, points[seen], step, _PATCH) - patches[seen])
        self._places = np.where(lost[:, None], places, points)
        self._patches, self._trust = patches, trust * (seen | lost | ~leapt)
        return replace(pose, keypoints=points[None], keypoint_scores=scores[None])


def _sample(image: Array, places: Array, step: float, radius: int) -> Array:
    """A square grid of pixels around each of (N, 2) places."""
    return grid_pixels(image, places[..., None] + step * np.arange(-radius, radius + 1))
