"""What a person looks like, cheaply: the colours along each limb."""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD, Poses

_ALONG = np.linspace(0.15, 0.85, 7)[:, None]
_MEMORY = 1.0  # seconds
_COVERED = 0.3  # of a box
_LEVEL = 0.03  # of a height, within which either of two people may be in front


def limb_colours(image: Array, poses: Poses) -> Array:
    """(N, L, 3) mean colours, NaN for a limb that is doubtful or out of view."""
    limbs = np.array(poses.skeleton.limbs or [(k, k) for k in range(len(poses.skeleton))])
    start, end = (poses.keypoints[:, limbs[:, i], None] for i in (0, 1))
    samples = start + _ALONG * (end - start)
    size = image.shape[1], image.shape[0]
    x, y = np.moveaxis(samples.round().clip(0, np.subtract(size, 1)).astype(int), -1, 0)
    seen = geometry.inside(samples, geometry.frame_box(size)).all(axis=2)
    seen &= (poses.keypoint_scores[:, limbs] >= KEYPOINT_THRESHOLD).all(2)
    return np.where(np.expand_dims(seen, -1), image[y, x].mean(2), np.nan)


def unless_covered(colours: Array, boxes: Array) -> Array:
    """NaN for whoever stands behind somebody else, whose colours they would take on."""
    feet, heights = boxes[:, 3], boxes[:, 3] - boxes[:, 1]
    in_front = (feet > (feet - _LEVEL * heights)[:, None]) & ~np.eye(len(boxes), dtype=bool)
    covered = geometry.covered_share(boxes, boxes, in_front) > _COVERED
    return np.where(covered[:, None, None], np.nan, colours)


def remember(known: Array, seen: Array, seconds: float) -> Array:
    """Move the known colours towards those just seen."""
    blended = known + (1 - np.exp(-seconds / _MEMORY)) * (seen - known)
    return np.where(np.isnan(known), seen, np.where(np.isnan(seen), known, blended))


def resemblance(a: Array, b: Array) -> Array:
    """(N, M) values from 0 to 1. With few limbs to compare, it tends to 0.25."""
    distance = np.linalg.norm(a[:, None] - b, axis=-1)
    alike, compared = np.nansum(np.exp(-distance / 50), -1), (~np.isnan(distance)).sum(-1)
    return ((alike + 0.5) / (compared + 1)) ** 2
