"""Who is who: pairing people with tracks by place, pose and colour."""

import numpy as np

from featherpose.geometry import Array, Size, box_intersection, box_length
from featherpose.inference.scoring import pairwise_oks
from featherpose.poses import Poses
from featherpose.tracking import appearance
from featherpose.tracking.track import Track

_LEAST_AFFINITY = 0.09
_LOST_SHARE = 0.8  # of a claim, once a frame has missed them; who was just here may be across a cut
_LEEWAY = 0.3, 0.8  # in body lengths: at once, and for each second since they were seen
_FADING = 0.25  # of a track's claim, for each second in which it was sought in vain
_POSE_SHARE = 0.3
_JOIN_LEEWAY = 0.4, 1.0
_LEAST_JOIN = 0.22
_SAME_PLACE = 0.4
_LEAPING, _LEAP_SECONDS = 1.2, 0.3  # body lengths a second, and for how long


def match(
    tracks: list[Track], expected: Poses, poses: Poses, colours: Array, time: float
) -> dict[int, Track]:
    """For each of `poses` that is somebody known, their track. The best pair is made first."""
    if not tracks or not len(poses):
        return {}
    unseen = np.array([time - track.seen for track in tracks])[:, None]
    lost = np.array([track.missed > 0 for track in tracks])[:, None]
    lengths = np.array([track.length for track in tracks])[:, None]
    leeway = _LEEWAY[0] + _LEEWAY[1] * unseen.clip(max=4)
    nearness = _nearness(expected.boxes, lengths, poses.boxes, leeway)
    looks = appearance.resemblance(np.array([track.colours for track in tracks]), colours)
    affinity = nearness * (looks + _POSE_SHARE * pairwise_oks(expected, poses))
    affinity *= np.where(lost, _LOST_SHARE * np.exp(-_FADING * unseen.clip(max=4)), 1)
    matches = {}
    while affinity.max() > _LEAST_AFFINITY:
        track, person = np.unravel_index(affinity.argmax(), affinity.shape)
        matches[int(person)] = tracks[track]
        affinity[track], affinity[:, person] = 0, 0
    return matches


def in_the_clear(
    tracks: list[Track], matches: dict[int, Track], poses: Poses, size: Size, time: float
) -> dict[int, Track]:
    """Somebody who stands clear of all others is whoever was last there, whatever their colours.

    That bridges a fade, a flash or a leap across the sun. It does not hold at the picture's sides,
    where one person may leave and the next come in.
    """
    tracks = [track for track in tracks if track not in matches.values()]
    rows = [i for i in range(len(poses)) if i not in matches]
    if not tracks or not rows:
        return {}
    boxes = np.concatenate([track.pose.boxes for track in tracks])
    lengths = np.array([track.length for track in tracks])[:, None]
    unseen = np.array([time - track.seen for track in tracks])[:, None]
    margin = 0.05 * lengths[:, 0]
    inside = (boxes[:, 0] > margin) & (boxes[:, 2] < size[0] - margin)
    # They may have leapt, or curled up, while they were out of sight.
    leeway = _LEEWAY[0] + _LEAPING * unseen.clip(max=_LEAP_SECONDS)
    lengths = np.maximum(lengths, box_length(poses.boxes))
    nearness = inside[:, None] * _nearness(boxes, lengths, poses.boxes, leeway)
    found = {}
    for i in rows:
        track = int(nearness[:, i].argmax())
        both = np.stack([boxes[track], poses.boxes[i]])
        clear = not np.delete(box_intersection(both, poses.boxes), i, 1).any()
        if clear and nearness[track, i] > _SAME_PLACE:
            found[i], nearness[track] = tracks[track], 0
    return found


def predecessor(new: Track, tracks: list[Track]) -> Track | None:
    """The lost track that a new one goes on from, judged by all that has been seen of both."""
    best, most = None, _LEAST_JOIN
    for old in tracks:
        if old.id is not None and (gap := new.born - old.seen) > 0 and new.seen > new.born:
            # They may have kept their old velocity, or had the new one, or stood still.
            moves = np.array(
                [old.velocity, new.velocity, (old.velocity + new.velocity) / 2, (0, 0)]
            )
            boxes = old.pose.boxes + np.tile(moves * gap, 2)
            leeway = _JOIN_LEEWAY[0] + _JOIN_LEEWAY[1] * min(gap, 1)
            affinity = _nearness(boxes, np.array(old.length), new.first.boxes, leeway).max()
            affinity *= appearance.resemblance(old.colours[None], new.colours[None])[0, 0]
            if affinity > most:
                best, most = old, affinity
    return best


def _nearness(expected: Array, lengths: Array, found: Array, leeway: Array | float) -> Array:
    """(N, M) values from 0 to 1, by the boxes' centres and sizes.

    Somebody may be of any size from their last to their full `lengths`, the unit of `leeway`.
    """
    (here, sizes), (there, new_sizes) = _centres(expected), _centres(found)
    distances = np.linalg.norm(here[:, None] - there, axis=-1) / lengths
    ratios = np.minimum(lengths / new_sizes, new_sizes / sizes[:, None]).clip(max=1)
    return np.exp(-0.5 * (distances / leeway) ** 2) * ratios


def _centres(boxes: Array) -> tuple[Array, Array]:
    """The centre and the longer side of each box."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1).max(1)
