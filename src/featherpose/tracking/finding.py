"""Finding the people of one frame, with the help of where they were."""

import math
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.inference.scoring import SAME_PERSON, oks_nms, pairwise_oks
from featherpose.poses import Poses
from featherpose.tracking.close_up import detect_near
from featherpose.tracking.motion import Motion
from featherpose.tracking.pace import CROWD
from featherpose.tracking.reach import with_room_for_limbs
from featherpose.tracking.schedule import Schedule
from featherpose.tracking.track import Track, carried_boxes, grown

_SOUGHT_SECONDS = 0.7  # for how long somebody who is missing in the open is sought
_SIDE = 448  # the least for a search. It is seldom made, so it can be finer than a picture's
_KEEP = 0.6  # a known person is kept down to this share of the score that a new one needs
_IN_A_GAP = 0.4  # and down to this share, if they were seen before and after
_UNCONFIRMED = 0.5  # what is left of a person's score after a search that finds no box
_SAME_BOX = 0.4  # the IoU from which a box is taken for a known person's
_KNOWN_BOX = 0.3  # and from which a weak one may be
_NO_NEWS = 0.8  # and from which it tells nothing new of them
_HIDDEN = 0.75  # of a box that somebody else's covers, past which a second look seldom finds them
_DRIFT = 0.04  # of its side, by which a box's edge may move before the crop follows
_PRIOR_SECONDS = 0.3  # how fast the last frame's points lose their say


class Finder:
    """Each frame's poses give the next one's crops, so the detector runs only at intervals."""

    def __init__(self, pipeline: Pipeline, min_score: float, most: int) -> None:
        self._pipeline, self._min_score, self._most = pipeline, min_score, most + 5
        self.has_estimator = pipeline.estimator is not None
        self._floor = _KEEP * min_score
        self._schedule, self._motion = Schedule((0, 0), []), Motion()
        self._cropped = self._cropped_before = np.empty((0, 4))

    def find(
        self, image: Array, time: float, period: float, tracks: list[Track], expected: Poses
    ) -> tuple[Poses, Array]:
        """The distinct people in a frame, best first, and the detection score behind each."""
        size = _size(image)
        if size != self._schedule.size:
            self._schedule = Schedule(size, self._pipeline.views(size, self.has_estimator * _SIDE))
        schedule, present = self._schedule, np.array([not track.missed for track in tracks], bool)
        arriving = not present.any() and self._motion.seen_in(image)
        if not self.has_estimator:
            whole = arriving or bool(present.any())
            views = schedule.take(time, period, expected.boxes[present], whole=whole)
            if not views:
                return expected[:0], np.empty(0)
            poses = self._pipeline(image, size, self._floor, self._most, views=views)
            return poses, poses.scores
        prior = _faded(expected, period)
        self._cropped_before, self._cropped = self._cropped, self._cropped[:0]
        sought = _in_the_open(expected.boxes, present, size)
        sought &= np.array([time - track.seen <= _SOUGHT_SECONDS for track in tracks], bool)
        scores = np.array([track.detection_score for track in tracks])
        missing = expected.boxes[sought & ~present]
        crowd = bool(present.sum() >= CROWD)
        views = schedule.take(time, period, missing=missing, crowd=crowd, whole=arriving)
        if not views:
            carried = Detections(expected.boxes, scores).take(present)
            poses, scores_behind = self._estimate(
                image, carried, prior[present], expected[present], self._floor
            )
            if len(poses) == present.sum():
                return poses, scores_behind
            lost = present & (geometry.best_iou(expected.boxes, poses.boxes) < 2 * _SAME_BOX)
            lost &= _in_the_open(expected.boxes, present & ~lost, size)
            if len(poses) and not lost.any():
                return poses, scores_behind
            views = schedule.take(time, period, expected.boxes[lost], whole=True)

        found = self._pipeline.detect(image, size, self._floor, self._most, views)
        searched = np.any([view.owns(expected.boxes) for view in views], 0)
        # Two scales box one person differently, and taking both in turns would shake the crop.
        elsewhere = expected.boxes[present & ~searched]
        found = found.take(geometry.best_iou(found.boxes, elsewhere) < _NO_NEWS)
        # A weak box matters only if it may be somebody whom we know.
        known = _best_fits(found.boxes, expected.boxes)
        found = found.take(known | self._pipeline.worth_cropping(found, self._min_score))
        sure = found.boxes[found.scores >= self._min_score]
        sought &= searched & (geometry.best_iou(expected.boxes, sure) < _SAME_BOX)
        others = np.concatenate([sure, expected.boxes[present & ~sought]])
        if sought.any():  # one close-up a frame, or a crowd would take many
            who = int(sought.argmax())
            near = detect_near(
                self._pipeline, image, expected[who], tracks[who].length, self._floor, others
            )
            found = _joined(found, near)
        missed = present & (geometry.best_iou(expected.boxes, found.boxes) < _SAME_BOX)
        for row in np.flatnonzero(missed & searched):
            scores[row] *= _UNCONFIRMED ** (1 / self._pipeline.box_power)
            tracks[row].detection_score = scores[row]
        carried = Detections(expected.boxes, scores).take(missed)
        theirs = _prior_for(found, prior[present])
        found = Detections(grown(found.boxes, theirs), found.scores)
        prior = Poses.join([prior[missed], theirs])
        return self._estimate(image, _joined(carried, found), prior, expected[missed], self._floor)

    def measure(self, image: Array, expected: Poses) -> Poses:
        boxes = Detections(expected.boxes, np.ones(len(expected)))
        return self._pipeline.estimate(image, _size(image), boxes, prior=expected)

    def find_again(
        self,
        image: Array,
        expected: Poses,
        detection_score: float,
        others: list[Poses],
        in_gap: bool = False,
    ) -> Poses | None:
        """One person in an earlier frame, if they are where `expected` and none of the `others`.

        Little is asked of somebody who was seen before and after, with nobody to hide behind.
        """
        if not self.has_estimator:
            return None
        rest = Poses.join([expected[:0], *others])
        covered = geometry.covered_share(expected.boxes, rest.boxes)[0]
        if covered > _HIDDEN:
            return None
        surely_there = in_gap and not covered
        box = Detections(expected.boxes, np.array([1.0 if surely_there else detection_score]))
        floor = _IN_A_GAP * self._min_score if surely_there else self._min_score
        pose, _ = self._estimate(image, box, _faded(expected, _PRIOR_SECONDS), expected, floor)
        if not len(pose):
            return None
        if others and pairwise_oks(pose, rest).max() > SAME_PERSON / 2:
            return None
        return pose if geometry.box_iou(pose.boxes, expected.boxes)[0, 0] > _SAME_BOX else None

    def _estimate(
        self, image: Array, detections: Detections, prior: Poses, carried: Poses, floor: float
    ) -> tuple[Poses, Array]:
        """Place joints in one batch. The first boxes are those `carried` from the last frame."""
        crops = _held(with_room_for_limbs(detections.boxes, prior), self._cropped_before)
        steady = Detections(crops, detections.scores)
        self._cropped = np.concatenate([self._cropped, steady.boxes])
        poses = self._pipeline.estimate(image, _size(image), steady, prior=prior)
        boxes = detections.boxes.copy()
        boxes[: len(carried)] = carried_boxes(carried, poses[: len(carried)])
        poses = replace(poses, boxes=geometry.clip_boxes(boxes, geometry.frame_box(_size(image))))
        order = oks_nms(poses, floor)
        return poses[order], detections.scores[order]


def _size(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def _faded(poses: Poses, seconds: float) -> Poses:
    return replace(
        poses, keypoint_scores=math.exp(-seconds / _PRIOR_SECONDS) * poses.keypoint_scores
    )


def _held(boxes: Array, earlier: Array) -> Array:
    """Each box, or an earlier one that is nearly the same, since a moving crop adds jitter."""
    if not len(earlier):
        return boxes
    sides = np.tile(np.maximum(boxes[:, 2:] - boxes[:, :2], 1), 2)
    drift = (np.abs(boxes[:, None] - earlier) / sides[:, None]).max(2)
    return np.where(drift.min(1, keepdims=True) < _DRIFT, earlier[drift.argmin(1)], boxes)


def _best_fits(boxes: Array, expected: Array) -> Array:
    """Which boxes are the likeliest of all to be one of those expected."""
    overlap = geometry.box_iou(boxes, expected)
    return (overlap >= overlap.max(0, initial=_KNOWN_BOX)).any(1)


def _joined(*parts: Detections) -> Detections:
    return Detections(*map(np.concatenate, zip(*parts, strict=True)))


def _in_the_open(boxes: Array, present: Array, size: Size) -> Array:
    """Which boxes have not left the picture, nor gone behind somebody who is present."""
    covered = geometry.covered_share(boxes, boxes, present & ~np.eye(len(boxes), dtype=bool))
    within = geometry.covered_share(boxes, geometry.frame_box(size)[None])
    return (within > 0.7) & (covered < 0.5)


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
