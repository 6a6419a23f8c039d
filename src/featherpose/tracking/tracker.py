"""Gives the people of each frame the ids that they had before."""

import math
import warnings
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from featherpose.errors import FeatherposeError, check_flag, check_number
from featherpose.geometry import Array
from featherpose.inference.pipeline import Pipeline, crowd_note
from featherpose.media.images import ImageLike, detached, read_image
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton
from featherpose.tracking import appearance
from featherpose.tracking.finding import Finder
from featherpose.tracking.matching import in_the_clear, match, predecessor
from featherpose.tracking.pace import Move
from featherpose.tracking.schedule import SEARCH_SECONDS
from featherpose.tracking.track import Track, moved

LOST_SECONDS = 2.0
"""How long a person may be out of sight and keep their id."""

_LOST_FRAMES = 2  # or for how many frames, if that is longer
_FLEETING = 0.45, 0.5  # the seconds and the score within which a track that has ended is a mistake


class _Step(NamedTuple):
    """A frame that is observed, and not yet settled."""

    time: float
    period: float  # since the frame before
    image: Array
    people: dict[Track, Poses]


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
        self._finder = Finder(pipeline, min_score, max_people)
        self._min_score, self._most, self._smooth = min_score, max_people, smooth
        self._nobody = Poses.empty(skeleton)
        self._tracks: list[Track] = []
        self._steps: deque[_Step] = deque()
        self._next_id, self._crowded = 1, False
        self._time = -math.inf
        self.can_measure = self._finder.has_estimator
        self.raw = replace(self._nobody, ids=np.empty(0))
        """The people of the last frame, before smoothing."""

    def update(self, image: ImageLike, time: float, *, bgr: bool = False) -> Poses:
        """The people in the frame taken at `time` seconds, which must never fall."""
        self.observe(detached(image, check_flag("bgr", bgr), copy=False), time)
        return self.settle()

    def observe(self, image: ImageLike, time: float) -> list[Move]:
        """The first half of `update`. Later frames may be observed before this one is settled.

        It gives the moves of those who are sure, and were in the last frame too.
        """
        if (time := check_number("time, in seconds,", time)) < self._time:
            raise FeatherposeError(
                f"time went from {self._time} to {time}. It must not fall; start a new tracker "
                "for a new clip."
            )
        step = _Step(time, time - self._time, read_image(image), {})
        # A track that is out of time stays while an unsettled newcomer might be joined to it.
        oldest = self._steps[0].time if self._steps else time
        self._tracks = [track for track in self._tracks if _remembered(track, oldest)]
        tracks = [track for track in self._tracks if _remembered(track, time)]
        expected = Poses.join([self._nobody, *(track.expected(time) for track in tracks)])
        poses, detection_scores = self._finder.find(step.image, time, step.period, tracks, expected)
        colours = appearance.limb_colours(step.image, poses)
        matches = match(tracks, expected, poses, colours, time)
        matches |= in_the_clear(tracks, matches, poses, step.image.shape[1::-1], time)
        for track in self._tracks:
            track.missed += 1
        moves, own_colours = [], appearance.unless_covered(colours, poses.boxes)
        # Known people come first, so that a passer-by takes nobody's place under `max_people`.
        for i in sorted(range(len(poses)), key=lambda i: i not in matches):
            pose = poses[i]
            if len(step.people) == self._most:
                if pose.scores[0] >= self._min_score and not self._crowded:
                    self._crowded = True
                    warnings.warn(crowd_note(self._most), stacklevel=3)
                break
            if i in matches:
                track = matches[i]
                pose = track.memory.recall(step.image, pose, track.length, time - track.seen)
                self._fill_gap(track, pose, detection_scores[i], time)
                if track.missed == 1 and pose.scores[0] >= self._min_score:
                    moves.append((track.pose, pose))
                track.update(pose, detection_scores[i], own_colours[i], time)
            elif pose.scores[0] >= self._min_score:
                track = Track(pose, detection_scores[i], colours[i], time)
                self._tracks.append(track)
                self._look_back(track)
            else:
                continue
            _add(step, track, pose)
        self._time = time
        self._steps.append(step)
        return moves

    def measure(self, image: Array, expected: Poses) -> Poses:
        """A pose for each expected one, in a frame that was not observed."""
        return self._finder.measure(image, expected)

    def settle(self, ended: bool = False) -> Poses:
        """The second half of `update`: the people of the oldest frame that is not yet settled.

        Once the clip has `ended`, nobody who is missing will come back.
        """
        step = self._steps.popleft()
        people = []
        for track in step.people:
            pose, smooth = track.settle(step.time)
            if track.id is None and not self._fleeting(track, ended):
                track.id = self._id_for(track)
            if track.id is not None:
                people.append((pose, smooth, track.id))
        people.sort(key=lambda person: -person[0].scores[0])
        poses, points, ids = zip(*people, strict=True) if people else ((), (), ())
        self.raw = replace(Poses.join([self._nobody, *poses]), ids=np.array(ids))
        return replace(self.raw, keypoints=np.array(points)) if self._smooth else self.raw

    def _id_for(self, track: Track) -> int | None:
        if old := predecessor(track, self._tracks):
            self._tracks.remove(old)
            return old.id
        self._next_id += 1
        return self._next_id - 1

    def _fleeting(self, track: Track, ended: bool) -> bool:
        """Only frames that were read ahead can show it."""
        brief = track.seen - track.born < _FLEETING[0] and track.best_score < _FLEETING[1]
        gone = track.missed > _LOST_FRAMES and self._time - track.seen > SEARCH_SECONDS
        return brief and (gone or (ended and track.missed > 0))

    def _fill_gap(self, track: Track, pose: Poses, detection_score: float, time: float) -> None:
        """Look again in the unsettled frames that missed somebody who is now back."""
        last = track.pose
        for step in self._steps if track.missed > 1 else ():
            if step.time > track.seen and len(step.people) < self._most:
                share = (step.time - track.seen) / max(time - track.seen, 1e-3)
                box = last.boxes + share * (pose.boxes - last.boxes)
                nearer = last if share < 0.5 else pose
                shift = (box - nearer.boxes).reshape(2, 2).mean(0)
                expected = replace(moved(nearer, shift), boxes=box)
                score = max(detection_score, track.detection_score)
                others = list(step.people.values())
                if found := self._finder.find_again(step.image, expected, score, others, True):
                    _add(step, track, found)

    def _look_back(self, track: Track) -> None:
        """Follow a newcomer backwards through the frames since the last search."""
        earlier, pose = [], track.pose
        for step in reversed(self._steps):
            if track.seen - step.time > SEARCH_SECONDS or len(step.people) == self._most:
                break
            others = list(step.people.values())
            found = self._finder.find_again(step.image, pose, track.detection_score, others)
            if found is None:
                break
            earlier.append((step, pose := found))
        for step, pose in reversed(earlier):
            _add(step, track, pose)
        if earlier:
            track.born, track.first = earlier[-1][0].time, earlier[-1][1]


def _remembered(track: Track, time: float) -> bool:
    return time - track.seen <= LOST_SECONDS or track.missed <= _LOST_FRAMES


def _add(step: _Step, track: Track, pose: Poses) -> None:
    track.sides.add(pose, step.time, step.period)
    step.people[track] = pose
