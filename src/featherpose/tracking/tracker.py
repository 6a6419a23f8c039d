"""Gives the people of each frame the ids that they had before."""

import math
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.inference.pipeline import Pipeline, least_box_score
from featherpose.inference.protocols import Detections
from featherpose.inference.scoring import oks_nms, pairwise_oks
from featherpose.media.images import ImageLike, read_image
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton
from featherpose.tracking import appearance
from featherpose.tracking.track import Track, carried_boxes

SEARCH_SECONDS = 0.4
"""The longest detection interval, and so the longest that a newcomer waits."""

LOST_SECONDS = 2.0
"""How long a person may be out of sight and keep their id."""

_KEEP = 0.6  # a known person is kept down to this share of the score that a new one needs
_LEAST_AFFINITY = 0.15
_SAME_BOX = 0.4  # the IoU from which a box is taken for a known person's
_PRIOR_SECONDS = 0.3  # how fast the last frame's points lose their say
_NO_DETECTIONS = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32))


class Tracker:
    """Holds all the state of one clip, so one model can serve many trackers at once."""

    def __init__(
        self,
        pipeline: Pipeline,
        skeleton: Skeleton,
        min_score: float,
        max_people: int,
        smooth: bool,
    ) -> None:
        self._pipeline, self._min_score, self._most, self._smooth = (
            pipeline,
            min_score,
            max_people,
            smooth,
        )
        self._nobody = Poses.empty(skeleton)
        self._tracks: list[Track] = []
        self._present: list[Track] = []
        self._next_id = 1
        self._time = self._searched = -math.inf
        self.raw = replace(self._nobody, ids=np.empty(0))
        """The people of the last frame, before smoothing."""

    def update(self, image: ImageLike, time: float) -> Poses:
        """The people in the frame taken at `time` seconds, which must never fall."""
        if not math.isfinite(time) or time < self._time:
            raise FeatherposeError(
                f"time went from {self._time} to {time}. It must not fall; start a new tracker "
                "for a new clip."
            )

        pixels = read_image(image)
        self._tracks = [t for t in self._tracks if t.seen >= min(time - LOST_SECONDS, self._time)]
        expected = Poses.join([self._nobody, *(track.expected(time) for track in self._tracks)])
        poses, detection_scores = self._observe(pixels, time, expected)
        colours = appearance.limb_colours(pixels, poses)
        matches = self._match(poses, colours, time, expected)
        shown: list[Track] = []
        # Known people come first, so that a passer-by takes nobody's place under `max_people`.
        for i in sorted(range(len(poses)), key=lambda i: i not in matches):
            if len(shown) == self._most:
                break
            if i in matches:
                matches[i].update(poses[i], detection_scores[i], colours[i], time)
                shown.append(matches[i])
            elif poses.scores[i] >= self._min_score:
                shown.append(Track(self._next_id, poses[i], detection_scores[i], colours[i], time))
                self._tracks.append(shown[-1])
                self._next_id += 1
        self._time, self._present = time, shown
        shown.sort(key=lambda track: -track.pose.scores[0])
        people = Poses.join([self._nobody, *(track.pose for track in shown)])
        self.raw = replace(people, ids=np.array([track.id for track in shown]))
        if not self._smooth:
            return self.raw
        return replace(self.raw, keypoints=np.array([track.filter.points for track in shown]))

    def _observe(self, image: Array, time: float, expected: Poses) -> tuple[Poses, Array]:
        """The distinct people in a frame, best first, and the detection score behind each."""
        size = image.shape[1], image.shape[0]
        floor = _KEEP * self._min_score
        if self._pipeline.estimator is None:
            poses = self._pipeline(image, size, floor, self._most + 5)
            return poses, poses.scores
        present = self._present
        ahead = expected[np.array([self._tracks.index(track) for track in present], int)]
        fade = math.exp((self._time - time) / _PRIOR_SECONDS)
        prior = replace(ahead, keypoint_scores=fade * ahead.keypoint_scores)
        # Search now if waiting for one more frame would be too long.
        overdue = time - self._searched + (time - self._time) > SEARCH_SECONDS + 1e-3
        if present and not overdue:
            poses, detection_scores = self._follow(image, present, ahead, _NO_DETECTIONS, prior)
            if len(poses) == len(present):
                return poses, detection_scores
        self._searched = time
        found = self._pipeline.detect(image, size, floor, self._most + 5)
        overlap = geometry.box_iou(ahead.boxes, found.boxes).max(1, initial=0)
        rows = np.flatnonzero(overlap < _SAME_BOX)
        missed = [present[row] for row in rows]
        for track in missed:
            track.detection_score /= 2
        # A weak box matters only if it may be somebody whom we know.
        known = geometry.box_iou(found.boxes, expected.boxes).max(1, initial=0) > 0.3
        found = found.take(known | (found.scores >= least_box_score(self._min_score)))
        prior = Poses.join([prior[rows], _prior_for(found, prior)])
        return self._follow(image, missed, ahead[rows], found, prior)

    def _follow(
        self, image: Array, tracks: list[Track], expected: Poses, found: Detections, prior: Poses
    ) -> tuple[Poses, Array]:
        """Place joints in one batch: where `tracks` are `expected`, and in the `found` boxes."""
        size = image.shape[1], image.shape[0]
        detection_scores = np.concatenate(
            [[track.detection_score for track in tracks], found.scores]
        )
        boxes = np.concatenate([expected.boxes, found.boxes])
        poses = self._pipeline.estimate(
            image, size, Detections(boxes, detection_scores), prior=prior
        )
        boxes[: len(tracks)] = carried_boxes(expected, poses[: len(tracks)])
        poses = replace(poses, boxes=geometry.clip_boxes(boxes, geometry.frame_box(size)))
        order = np.argsort(-poses.scores, kind="stable")
        order = order[(poses.scores[order] >= _KEEP * self._min_score)]
        order = order[oks_nms(poses[order])]
        return poses[order], detection_scores[order]

    def _match(
        self, poses: Poses, colours: Array, time: float, expected: Poses
    ) -> dict[int, Track]:
        """Pair people with tracks, best pair first, by place, pose and colour."""
        if not self._tracks or not len(poses):
            return {}
        unseen = np.array([time - track.seen for track in self._tracks])[:, None]
        (here, sizes), (there, new_sizes) = _centres(expected.boxes), _centres(poses.boxes)
        # The longer somebody is out of sight, the farther from their path they may be.
        leeway = sizes[:, None] * (0.2 + 0.5 * unseen)
        nearness = np.exp(-0.5 * (np.linalg.norm(here[:, None] - there, axis=-1) / leeway) ** 2)
        nearness *= np.minimum(sizes[:, None] / new_sizes, new_sizes / sizes[:, None])
        looks = appearance.resemblance(np.array([t.colours for t in self._tracks]), colours)
        affinity = nearness * (looks + 0.5 * pairwise_oks(expected, poses)) * np.exp(-0.25 * unseen)
        matches = {}
        while affinity.max() > _LEAST_AFFINITY:
            track, person = np.unravel_index(affinity.argmax(), affinity.shape)
            matches[int(person)] = self._tracks[track]
            affinity[track], affinity[:, person] = 0, 0
        return matches


def _prior_for(found: Detections, prior: Poses) -> Poses:
    """For each found box, the prior of the person whom it fits best. A stranger's scores 0."""
    count = len(found.scores)
    if not count or not len(prior):
        points = np.zeros((count, len(prior.skeleton), 2))
        return Poses(points, points[..., 0], *found, prior.skeleton)
    overlap = geometry.box_iou(found.boxes, prior.boxes)
    whose = overlap.argmax(1)
    known = (overlap.max(1) >= _SAME_BOX) & (overlap.argmax(0)[whose] == np.arange(count))
    return replace(prior[whose], keypoint_scores=known[:, None] * prior.keypoint_scores[whose])


def _centres(boxes: Array) -> tuple[Array, Array]:
    """The centre and the longer side of each box."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1).max(1)
