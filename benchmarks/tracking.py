"""How well ids and sides last, and what smoothing gives and costs.

python benchmarks/tracking.py VIDEOS [MODEL]     # a folder with the clips named below
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.signal import find_peaks

import featherpose
from featherpose import Frame, Model
from featherpose.geometry import Array, box_iou
from featherpose.media.sources import read_frames
from featherpose.tracking.clip import track_clip

SEQUENCES = {
    "tud-campus": ("img1", 25),
    "pets09-s2l1": ("clip.mp4", None),
    "mot16-09": ("clip.mp4", None),
}


def idf1(folder: Path, frames: Iterable[Frame]) -> float:
    """Ristani et al., 2016: boxes match at an IoU of 0.5, under the best one-to-one map of ids.

    As in MOTChallenge, a box on a reflection, a sitter or another distractor is not counted.
    """
    truth = np.loadtxt(next(folder.rglob("gt.txt")), delimiter=",")
    truth[:, 2:4] -= 1  # MOTChallenge counts pixels from 1
    truth[:, 4:6] += truth[:, 2:4]
    classes = truth[:, 7] if truth.shape[1] == 9 else np.ones(len(truth))
    counts, distracts = (truth[:, 6] == 1) & (classes == 1), np.isin(classes, (2, 7, 8, 12))
    together: Counter[tuple[int, int]] = Counter()
    predicted = 0
    for frame in frames:
        rows = np.flatnonzero(truth[:, 0] == frame.index + 1)
        overlap = box_iou(truth[rows, 2:6], frame.poses.boxes)
        overlap *= overlap >= 0.5
        i, j = linear_sum_assignment(overlap, maximize=True)
        ignored = j[distracts[rows[i]] & (overlap[i, j] > 0)]
        overlap[:, ignored] = 0
        predicted += len(frame.poses) - len(ignored)
        for i, j in np.argwhere(overlap * counts[rows, None]):
            together[int(truth[rows[i], 1]), int(frame.poses.ids[j])] += 1
    table = np.zeros(np.max(list(together), 0) + 1)
    for place, matches in together.items():
        table[place] = matches
    right = table[linear_sum_assignment(table, maximize=True)].sum()
    return 200 * right / (predicted + counts.sum())


def changes_of_lead(frames: Iterable[Frame]) -> Array:
    """In how many steps of the longest track the leading ankle changes, and how many there are.

    A step is a peak in how far apart the ankles are, which does not depend on their names.
    """
    tracks = defaultdict(list)
    for frame in frames:
        for person in frame.raw:
            across = person.point("left_ankle")[0, 0] - person.point("right_ankle")[0, 0]
            tracks[int(person.ids[0])].append(across / (person.boxes[0, 3] - person.boxes[0, 1]))
    gaps = np.array([0, *max(tracks.values(), key=len), 0])
    leads = gaps[find_peaks(np.abs(gaps), height=0.18, prominence=0.12)[0]] > 0
    return np.array([(leads[1:] != leads[:-1]).sum(), len(leads) - 1])


def sides(model: Model, path: Path) -> None:
    """Over the clip as it is, mirrored, reversed, and thinned to 10 frames a second."""
    _, times, images = zip(*read_frames(path), strict=True)
    variants = {
        "as it is": (images, times),
        "mirrored": ([np.ascontiguousarray(image[:, ::-1]) for image in images], times),
        "reversed": (images[::-1], times),
        "thinned": (images[::3], times[::3]),
    }
    for live in (False, True):
        scores = []
        for name, (images, times) in variants.items():
            frames = track_clip(model.tracker(), zip(count(), times, images), live)
            scores.append("{} {} of {}".format(name, *changes_of_lead(frames)))
        print(f"{path.name}, {'live' if live else 'file'}: lead changes {', '.join(scores)}")


def smoothing(model: Model, path: Path) -> None:
    """Over every five frames in a row in which a point is sure.

    Jitter is the mean size of the second difference, for points that move under 0.1 body lengths a
    second. Lag is the median of how far the smooth point trails the raw one along its path, over
    its speed, for points that move faster than 0.3. A leap is a second difference of a raw point
    above 0.1 body lengths.
    """
    tracks = defaultdict(list)
    for frame in model.track(path, every_frame=True):
        for smooth, raw in zip(frame.poses, frame.raw, strict=True):
            length = (raw.boxes[0, 2:] - raw.boxes[0, :2]).max()
            sure = np.where(raw.keypoint_scores[0, :, None] >= 0.3, 1, np.nan)
            row = frame.index, frame.time, length, raw.keypoints[0] * sure, smooth.keypoints[0]
            tracks[int(raw.ids[0])].append(row)
    before, after, lags, leaps = [], [], [], []
    for rows in tracks.values():
        for start in range(len(rows) - 4):
            index, time, length, raw, smooth = map(
                np.array, zip(*rows[start : start + 5], strict=True)
            )
            if index[4] - index[0] != 4:
                continue
            velocity = (raw[4] - raw[0]) / (time[4] - time[0]) + 0 * raw.sum(0)
            speed = np.linalg.norm(velocity, axis=1)
            still, moving = speed / length[2] < 0.1, speed / length[2] > 0.3
            for jitter, points in ((before, raw), (after, smooth)):
                jitter += np.linalg.norm(np.diff(points[1:4], 2, axis=0)[0], axis=1)[still].tolist()
            bends = np.linalg.norm(np.diff(raw[1:4], 2, axis=0)[0], axis=1) / length[2]
            leaps += (bends[np.isfinite(speed)] > 0.1).tolist()
            lags += (((raw[2] - smooth[2]) * velocity).sum(1)[moving] / speed[moving] ** 2).tolist()
    print(
        f"{path.name}: {len(tracks)} tracks; "
        f"jitter {np.mean(before):.2f} -> {np.mean(after):.2f} px; "
        f"lag {1000 * np.median(lags):.0f} ms; leaps {np.mean(leaps):.1%}"
    )


def interpolation(model: Model, path: Path) -> None:
    """How far sure points lie from where `every_frame` puts them, in percent of a body's length."""
    errors = []
    tracked = (model.track(path, every_frame=x) for x in (False, True))
    for sparse, dense in ((a.raw, b.raw) for a, b in zip(*tracked, strict=True)):
        overlap = box_iou(sparse.boxes, dense.boxes)
        for i, j in np.argwhere(overlap > 0.7):
            sure = np.minimum(sparse.keypoint_scores[i], dense.keypoint_scores[j]) >= 0.6
            either = dense.keypoints[j], dense.keypoints[j, dense.skeleton.flip_order]
            distances = np.linalg.norm(either - sparse.keypoints[i], axis=2).min(0)
            errors += (
                100 * distances[sure] / np.ptp(dense.boxes[j].reshape(2, 2), 0).max()
            ).tolist()
    print(
        "{}: median {:.1f}%, 19 in 20 within {:.1f}%".format(
            path, *np.quantile(errors, (0.5, 0.95))
        )
    )


if __name__ == "__main__":
    videos, model = Path(sys.argv[1]), featherpose.load(*sys.argv[2:])
    for name, (clip, fps) in SEQUENCES.items():
        file, live = (
            idf1(
                videos / name,
                track_clip(model.tracker(), read_frames(videos / name / clip, fps), x),
            )
            for x in (False, True)
        )
        print(f"{name}: IDF1 {file:.1f} as a file, {live:.1f} live")
    for name in ("walk.mp4", "walk-slow-motion.mp4"):
        sides(model, videos / name)
    for name in ("signing.mkv", "one-by-one.mp4"):
        smoothing(model, videos / name)
    for name in ("mot16-09/clip.mp4", "signing.mkv"):
        interpolation(model, videos / name)
