"""Made-up people whose angles, repetitions and steps are known. They stand 400 pixels tall."""

import json

import numpy as np

from featherpose import COCO, Frame, Poses, Skeleton, geometry
from featherpose.formats.results import Results, frame_line

HEIGHT = 400
FEET = Skeleton.from_names([*COCO.names, "LHeel", "RHeel", "LBigToe", "RBigToe"], COCO.limbs)


def figure(times, *, hip=0, knee=0, shoulder=0, elbow=0, ankle=0, lean=0, x=0, turn=0, lift=0):
    """(T, 21, 2) points, with the lower ankle on the ground, or `lift` heights above it.

    Angles are degrees of flexion: a number, (T,) or (left, right). `x` is in heights. The person
    faces right, until they `turn` by 90 degrees to face the camera, or 180 to face left.
    """
    hip, knee, shoulder, elbow, ankle = (
        np.stack([side + 0 * times for side in (a if isinstance(a, tuple) else (a, a))])
        for a in (hip, knee, shoulder, elbow, ankle)
    )

    def down(degrees):
        return -1j * np.exp(1j * np.radians(degrees))

    up = -down(-lean + 0 * times)
    shoulders, hips = 0.288 * up * np.ones((2, 1)), np.zeros(hip.shape)
    knees = 0.245 * down(hip - lean)
    ankles = knees + 0.246 * down(hip - lean - knee)
    foot = down(hip - lean - knee + ankle + 90)
    elbows = shoulders + 0.186 * down(shoulder - lean)
    wrists = elbows + 0.146 * down(shoulder - lean + elbow)
    ears, eyes = shoulders + 0.11 * up, shoulders + (0.12 - 0.04j) * up
    pairs = eyes, ears, shoulders, elbows, wrists, hips, knees, ankles
    pairs += ankles - (0.03 + 0.03j) * foot, ankles + (0.11 - 0.03j) * foot
    points = np.concatenate([ears[:1] - 0.055j * up, *pairs]).T
    widths = [0.02, 0.04, 0.1, 0.12, 0.12, 0.06, 0.06, 0.06, 0.06, 0.06]
    to_left = np.array([0, *np.outer(widths, [1, -1]).ravel()])
    turn = np.radians(turn + 0 * times)[:, None]
    across = points.real * np.cos(turn) + to_left * np.sin(turn) + (x + 0 * times)[:, None]
    above = points.imag + (lift - ankles.imag.min(0))[:, None]
    return np.stack([400 + HEIGHT * across, 560 - HEIGHT * above], -1)


def walk(times, stride=1.1, limp=0.0, run=False, **options):
    """The left foot is ahead at a quarter of each `stride`, in seconds."""
    phase = 2 * np.pi * times / stride
    phases = phase, phase + np.pi + 2 * np.pi * limp
    bend = 90 if run else 55
    return figure(
        times,
        hip=tuple(8 + (32 if run else 22) * np.sin(p) for p in phases),
        knee=tuple(5 + bend * ((1 + np.cos(p + 0.5)) / 2) ** 3 for p in phases),
        shoulder=tuple(-20 * np.sin(p) for p in phases),
        **{"elbow": 20, "x": 0.72 * times / stride} | options,
    )


def pulses(times, starts, down=1.5, up=0.75):
    """From 0 to 1 and back, from each of the `starts`."""
    phase = sum(np.interp(times - s, [0, down, down + up], [0, 1, 2]) for s in starts)
    return (1 - np.cos(np.pi * phase)) / 2


def squats(times, starts, **options):
    depth = pulses(times, starts)
    return figure(times, hip=100 * depth, knee=110 * depth, lean=30 * depth, **options)


def noisy(points, pixels=1.5):
    return points + np.random.default_rng(0).normal(0, pixels, points.shape)


def as_poses(points, skeleton=COCO, scores=None, ids=None):
    """Of (N, K or more, 2) points."""
    points = points[:, : len(skeleton)]
    boxes = geometry.box_around(points) + np.array([-20, -25, 20, 15])
    scores = np.full(points.shape[:2], 0.9) if scores is None else scores
    return Poses(points, scores, boxes, np.full(len(points), 0.9), skeleton, ids)


def by_habit(points):
    """As a network names them: whichever leg is farther right is the left."""
    points, legs = points.copy(), np.arange(11, 17)
    behind = np.flatnonzero(points[:, 15, 0] < points[:, 16, 0])[:, None]
    points[behind, legs] = points[behind, np.array(COCO.flip_order)[legs]]
    return points


def store(path, times, *people, skeleton=COCO, scores=None, source="made-up.mp4"):
    """Write results. Somebody whose points are NaN is out of view; `scores` are the first one's."""
    with open(path, "w", encoding="utf-8") as file:
        file.write(json.dumps(Results(path, source, (800, 600), skeleton, "job").opening()) + "\n")
        for index, time in enumerate(times.tolist()):
            ids = [id for id, person in enumerate(people, 1) if np.isfinite(person[index]).all()]
            poses = Poses.from_people([], skeleton, tracked=True)
            if ids:
                points = np.array([people[id - 1][index] for id in ids])
                poses = as_poses(points, skeleton, None if scores is None else scores[[index]], ids)
            file.write(frame_line(Frame(index, time, None, poses, poses)))
    return path
