"""Keeping each limb's name through a clip.

A limb is up to three pairs of joints, and in each frame every pair may keep the network's names or
exchange them. The Viterbi algorithm finds the cheapest way through those eight states. A path pays
for leaving the network's names, for joints that jump, and for a leg that leads twice running.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from featherpose.geometry import Array, box_length
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton
from featherpose.tracking.limbs import ARMS, LEGS, limb_layout
from featherpose.tracking.stepping import Stepping

LONGEST_PERIOD = 0.26
"""Seconds between frames. With more, one frame says nothing of the next."""

_EXCHANGED = (np.arange(8)[:, None] >> np.arange(3)) & 1  # (state, pair)
_SIGNS = 1 - 2 * _EXCHANGED
_BELOW_THE_HIPS = 0b110  # the state that exchanges knees and ankles
_BROKEN = np.abs(np.diff(_EXCHANGED))  # (state, link) whether joined pairs are treated unalike

# Costs. The first eight are for each second.
_RENAMING = 10.0  # of a pair
_HABIT = 0.05  # the share of that which is left in a step seen from the side
_UNLINKING = np.array([[30.0, 2.0], [8.0, 4.0]])  # for legs and for arms
_UNEQUAL = 1000.0  # for each body length by which the shanks differ in a step
_CROSSED = 1000.0  # and by which the leading foot's knee lies behind the other
_STRETCHED = 1000.0  # and by which any bone becomes far longer than the network has it
_HALF_HIDDEN = 300.0  # of joining a sure joint to a doubtful one, and their partners likewise
_TWISTED = 60.0  # of shoulders that face one way over hips that face the other
_WRONG_LEAD = 6.0
_REVEALED = 30.0  # of a hidden joint that is sure in the next frame, while its sure partner is gone
_JUMP = 4.0  # the most for one pair, which is this many times its expected error
_MOMENTUM = 0.1  # body lengths added to the error of a stepping limb that stops short
_NOISE = 1.3  # expected errors that cost nothing, while the network is believed
_ERROR = 0.03, 0.6  # the expected one in body lengths: at once, and for each second
_LEAP = 0.35  # body lengths, from which an error says nothing of velocity
_VELOCITY_MEMORY = 0.06  # seconds
_JUMP_SHARES = np.array([0.5, 1.0, 1.0])

# Shoulder width over trunk length, from which feet that meet and part may be side steps or jumps.
# It is higher for somebody who crosses the picture, and so is more likely to be walking.
_FRONTAL = 0.47, 0.68
_TRAVELLING = 0.3  # body lengths a second
_TRUNK_WIDTH = 0.07  # body lengths, from which shoulders and hips plainly face one way
_FEET_APART, _KNEES_APART = 0.1, 0.05  # body lengths, from which one plainly leads
_MOST_STRETCH = 0.08  # body lengths, which a bone may gain as it is joined anew
_SHANK_NOISE = 0.015  # body lengths
_CLEAR_SWING = 0.002  # the gaps of feet and of hands, multiplied and summed over seconds
_SURE = 0.25


class Sides:
    """Of one person. `add` each frame's pose, and later `take` them back renamed, in order."""

    def __init__(self, skeleton: Skeleton, by_arms: bool = True) -> None:
        """With `by_arms`, the swing of the arms says which leg a walker starts with."""
        self._layout = layout = limb_layout(skeleton)
        self._limbs = np.arange(len(layout.left))
        self._unlinking = np.zeros((len(self._limbs), 8))
        self._unlinking[:2] = _UNLINKING @ _BROKEN.T
        self._steps = {limb: Stepping() for limb in layout.stepping}
        self._right_leads: dict[int, set[int]] = {limb: set() for limb in layout.stepping}
        self._costs = np.zeros((len(self._limbs), 8))
        # For the best path into each state: left less right of each pair, and its velocity.
        self._gaps = self._velocities = np.zeros((len(self._limbs), 8, 3), complex)
        self._surer = self._gaps.real  # and the left one's score less the right one's
        self._waiting: deque[tuple[Poses, Array]] = deque()  # with each state's previous one
        self._time, self._frontal = -np.inf, 0.0
        self._place = self._speed = 0.0  # across the picture
        self._counter_swing: float | None = 0.0 if by_arms else None

    def add(self, pose: Poses, time: float, period: float) -> None:
        """`period` is the time since the clip's last frame, which may not have shown them."""
        layout, seconds = self._layout, max(time - self._time, 1e-3)
        length = body_length(pose)
        points, scores = pose.keypoints[0] @ np.array([1, 1j]) / length, pose.keypoint_scores[0]
        left, right = points[layout.left], points[layout.right]
        sure = np.minimum(scores[layout.left], scores[layout.right])
        gaps = _SIGNS * (left - right)[:, None]
        surer = _SIGNS * (scores[layout.left] - scores[layout.right])[:, None]
        follows = period <= LONGEST_PERIOD and seconds <= 2 * LONGEST_PERIOD
        place = float(pose.boxes[0, ::2].mean())
        speed = (place - self._place) / length / seconds
        self._speed += (speed - self._speed) / (1 + 0.4 / seconds)
        self._place = place
        self._watch_steps(left, right, sure, time, seconds if follows else np.inf, period)

        # The network is doubted in a step, until it has named each side's lead rightly.
        doubted = np.zeros(len(self._limbs), bool)
        for limb, steps in self._steps.items():
            doubted[limb] = (steps.astride or steps.lead) and len(self._right_leads[limb]) < 2
        rates = _RENAMING * np.where(doubted, _HABIT, 1)[:, None] * _EXCHANGED.sum(1)
        if doubted[LEGS]:
            rates[LEGS] += _UNEQUAL * _shank_differences(left, right)
            rates[LEGS] += _CROSSED * _crossed_shanks(gaps[LEGS])
        rates += _STRETCHED * _stretches(left, right, sure)
        if self._frontal <= _FRONTAL[0]:
            # From the side, the near arm's joints are the sure ones.
            links = surer[ARMS, :, 1:] * surer[ARMS, :, :-1]
            rates[ARMS] -= _HALF_HIDDEN * links.clip(max=0).sum(1)
        counted = min(seconds, LONGEST_PERIOD)
        costs = counted * (rates + self._unlinking) + _WRONG_LEAD * self._wrong_leads(gaps.real)
        weights = _JUMP_SHARES * (sure / 0.6).clip(0.2, 1)
        if follows:
            previous, best_ways = self._advance(gaps, surer, weights, doubted, seconds)
            costs += best_ways
        else:
            previous = np.repeat(self._costs.argmin(1)[:, None], 8, 1)
            costs += _JUMP * weights @ _EXCHANGED.T  # a fresh start is from the network's names
            self._velocities = np.zeros_like(gaps)
        # The hips follow the shoulders, where the network and the best path agree on those.
        if len(self._steps) == 2 and not _EXCHANGED[costs[ARMS].argmin(), 0]:
            facing = (gaps[LEGS, :, 0] * gaps[ARMS, 0, 0].conjugate()).real
            costs[LEGS] += counted * _TWISTED * (-facing / _TRUNK_WIDTH**2).clip(0, 1)
        self._costs, self._gaps, self._time = costs - costs.min(1, keepdims=True), gaps, time
        self._surer = surer
        self._waiting.append((pose, previous))
        self._note_names(sure[:, 2], counted)

    def take(self) -> Poses:
        """The oldest pose that was added, named by the best path through all that came since."""
        if self._counter_swing is not None:
            self._choose_left_leg()
        state = self._costs.argmin(1)
        for _, previous in list(self._waiting)[:0:-1]:
            state = previous[self._limbs, state]
        layout = self._layout
        exchanged = _EXCHANGED[state[layout.limb], layout.pair]
        return _renamed(self._waiting.popleft()[0], exchanged)

    def _advance(
        self, gaps: Array, surer: Array, weights: Array, doubted: Array, seconds: float
    ) -> tuple[Array, Array]:
        """For each limb and state, the best state to come from, and the cost of that way."""
        expected, doubted = self._gaps + self._velocities * seconds, doubted[:, None, None, None]
        # Limbs that meet may rebound, unless they are in a step.
        errors = np.minimum(
            np.abs(gaps[:, :, None] - expected[:, None]),
            np.abs(gaps[:, :, None] - self._gaps[:, None]) + _MOMENTUM * doubted,
        )
        errors = errors / (_ERROR[0] + _ERROR[1] * seconds) - _NOISE * ~doubted
        ways = (errors.clip(0, _JUMP) * weights[:, None, None]).sum(3) + self._costs[:, None]
        ways -= _REVEALED * (surer[:, :, None] * self._surer[:, None]).clip(max=0).sum(3)
        previous = ways.argmin(2)
        path = self._limbs[:, None], previous
        surprise = gaps - expected[path]
        surprise[np.abs(surprise) > _LEAP] = 0
        self._velocities = self._velocities[path] + surprise / (seconds + _VELOCITY_MEMORY)
        return previous, ways.min(2)

    def _note_names(self, sure: Array, seconds: float) -> None:
        """Learn from the names that the best path gives to this frame's feet and hands."""
        best = self._costs.argmin(1)
        across = self._gaps[self._limbs, best, 2].real
        for limb, steps in self._steps.items():
            if sure[limb] >= _SURE:
                steps.named(1 if across[limb] > 0 else -1)
                if _EXCHANGED[best[limb], 2]:
                    self._right_leads[limb].clear()
                elif steps.lead and steps.wide:
                    self._right_leads[limb].add(steps.lead)
        if self._counter_swing is not None and len(self._steps) == 2 and self._steps[LEGS].astride:
            self._counter_swing -= across[LEGS] * across[ARMS] * sure[:2].min() * seconds

    def _choose_left_leg(self) -> None:
        """Arms swing against the legs, and the trunk hides the far arm, which shows its side."""
        against = self._counter_swing is not None and self._counter_swing < -_CLEAR_SWING
        if against and self._steps[LEGS].astride and len(self._right_leads[LEGS]) < 2:
            self._steps[LEGS].exchange()
            other = np.arange(8) ^ _BELOW_THE_HIPS
            self._costs[LEGS] = self._costs[LEGS, other]
            for motion in (self._gaps, self._velocities):
                motion[LEGS] = motion[LEGS, other] * _SIGNS[_BELOW_THE_HIPS]
            for _, previous in self._waiting:
                previous[LEGS] = other[previous[LEGS, other]]
        self._counter_swing = None

    def _watch_steps(
        self, left: Array, right: Array, sure: Array, time: float, seconds: float, period: float
    ) -> None:
        if not self._steps:
            return
        upright = True
        if ARMS in self._steps and LEGS in self._steps and sure[:2, 0].min() > 0.1:
            trunk = complex(left[ARMS, 0] + right[ARMS, 0] - left[LEGS, 0] - right[LEGS, 0]) / 2
            width = abs(left[ARMS, 0] - right[ARMS, 0]) / max(abs(trunk), 1e-6)
            self._frontal += (min(width, 1) - self._frontal) / (1 + 0.15 / seconds)
            upright = -trunk.imag > abs(trunk.real)
        may_step = upright and self._frontal <= _FRONTAL[int(abs(self._speed) > _TRAVELLING)]
        for limb, steps in self._steps.items():
            # Arms pass each other in a walk. At other times it is a hidden wrist that leaps about.
            if limb == ARMS and (legs := self._steps.get(LEGS)):
                may_step = may_step and bool(legs.astride or legs.lead)
            if seconds == np.inf or not may_step:
                steps.reset()
            if may_step and (sure[limb, 2] >= _SURE or steps.closing):
                ends = left[limb].tolist(), right[limb].tolist()
                steps.update(abs((ends[0][2] - ends[1][2]).real), _astride(*ends), time, period)

    def _wrong_leads(self, across: Array) -> Array:
        """(limb, state) faults, from left less right of each pair across the picture."""
        wrong = np.zeros_like(self._costs)
        for limb, steps in self._steps.items():
            middle, end = across[limb, :, 1:].T
            wrong[limb] = steps.lead * end < 0
            # At full stride, the leading foot has the leading knee.
            if steps.wide and (steps.astride or steps.lead):
                wrong[limb] += (middle * np.sign(end) < -_KNEES_APART) / 2
        return wrong


def _shank_differences(left: Array, right: Array) -> Array:
    """For each state. A knee that is joined to the other leg's ankle makes one shank too long."""
    knees, ankles = np.stack([left[LEGS, 1:], right[LEGS, 1:]], 1)
    shanks = np.abs([knees - ankles, knees - ankles[::-1]])
    return (np.abs(shanks[:, 0] - shanks[:, 1]) - _SHANK_NOISE).clip(0)[_BROKEN[:, 1]]


def _stretches(left: Array, right: Array, sure: Array) -> Array:
    """(limb, state) body lengths, such as that of a forearm that is drawn across the chest."""
    ends = np.array([left, right])
    own, crossed = (np.abs(ends[..., :-1] - far[..., 1:]).max(0) for far in (ends, ends[::-1]))
    plain = np.minimum(sure[:, :-1], sure[:, 1:]) >= _SURE
    return (plain * (crossed - own - _MOST_STRETCH).clip(0)) @ _BROKEN.T


def _crossed_shanks(gaps: Array) -> Array:
    """For each state. Of two feet that are apart and level, the leading one has the leading knee.

    Shanks do cross while a foot is lifted. An X of two that are alike passes `_shank_differences`.
    """
    _, knees, ankles = gaps.T
    planted = np.abs(ankles.real) > _FEET_APART + np.abs(ankles.imag)
    return planted * (-knees.real * np.sign(ankles.real) - _KNEES_APART).clip(0)


def _astride(left: list[complex], right: list[complex]) -> bool:
    """Whether two limbs lie as in a step: not a kick from one standing leg, and not a lunge."""
    root = (left[0] + right[0]) / 2
    behind, ahead = sorted((limb[2] - root).real for limb in (left, right))
    hanging = max(
        (end - root).imag / max(abs(end - middle) + abs(middle - root), 1e-6)
        for _, middle, end in (left, right)
    )
    return min(ahead, -behind) > 0.12 * (ahead - behind) and hanging > 0.78


def body_length(pose: Poses) -> float:
    """The longer side of one person's box."""
    return max(1.0, float(box_length(pose.boxes[0])))


def _renamed(pose: Poses, exchanged: Array) -> Poses:
    """One person, with each of the (K,) `exchanged` points in its partner's place."""
    order = np.where(exchanged, limb_layout(pose.skeleton).partner, np.arange(len(exchanged)))
    return replace(
        pose, keypoints=pose.keypoints[:, order], keypoint_scores=pose.keypoint_scores[:, order]
    )
