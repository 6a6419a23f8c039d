"""How well ids last, and what smoothing gives and costs.

python benchmarks/tracking.py VIDEOS     # a folder with tud-campus, one-by-one.mp4 and signing.mkv
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import featherpose
from featherpose.geometry import box_iou

videos, model = Path(sys.argv[1]), featherpose.load()


def idf1(folder: Path) -> None:
    """Ristani et al., 2016: boxes match at an IoU of 0.5, under the best one-to-one map of ids."""
    truth = np.loadtxt(folder / "gt" / "gt.txt", delimiter=",")
    truth[:, 2:4] -= 1  # MOTChallenge counts pixels from 1
    truth[:, 4:6] += truth[:, 2:4]
    together: Counter[tuple[int, int]] = Counter()
    predicted = 0
    for frame in model.track(folder / "img1", fps=25):
        rows = truth[truth[:, 0] == frame.index + 1]
        predicted += len(frame.poses)
        for i, j in np.argwhere(box_iou(rows[:, 2:6], frame.poses.boxes) >= 0.5):
            together[int(rows[i, 1]), int(frame.poses.ids[j])] += 1
    table = np.zeros(np.max(list(together), 0) + 1)
    for place, count in together.items():
        table[place] = count
    right = table[linear_sum_assignment(table, maximize=True)].sum()
    print(
        f"{folder.name}: IDF1 {200 * right / (predicted + len(truth)):.1f} "
        f"(precision {100 * right / predicted:.1f}, recall {100 * right / len(truth):.1f})"
    )


def smoothing(path: Path) -> None:
    """Over every five frames in a row in which a point is sure.

    Jitter is the mean size of the second difference, for points that move under 0.1 body lengths a
    second. Lag is the median of how far the smooth point trails the raw one along its path, over
    its speed, for points that move faster than 0.3. A leap is a second difference of a raw point
    above 0.1 body lengths.
    """
    tracks = defaultdict(list)
    for frame in model.track(path):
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


idf1(videos / "tud-campus")
smoothing(videos / "signing.mkv")
smoothing(videos / "one-by-one.mp4")
