"""A clip's frames, regrouped as one time series for each person."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD, Frame
from featherpose.skeleton import Skeleton

_MOST_BUFFERED = 50_000  # poses in memory, before they go to disk


@dataclass(frozen=True)
class Series:
    """One person, in every frame from their first to their last. Unseen ones hold NaN."""

    id: int
    skeleton: Skeleton
    frames: Array  # (T,)
    times: Array  # (T,) seconds, rising
    points: Array  # (T, K, 2) pixels, unsmoothed
    scores: Array  # (T, K)
    boxes: Array  # (T, 4)

    @property
    def seen(self) -> Array:
        return np.isfinite(self.boxes[:, 0])

    @property
    def length(self) -> float:
        """The usual longer side of the box."""
        return max(
            1.0, float(np.median(np.diff(self.boxes[self.seen].reshape(-1, 2, 2), axis=1).max(2)))
        )

    def prominence(self) -> float:
        """Highest for the main subject, who is large, long in view, and moves their limbs."""
        corners = self.boxes[self.seen].reshape(-1, 2, 2)
        sizes = np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1) + 1
        shape = (self.points[self.seen] - corners.mean(1)[:, None]) / sizes[:, None, None]
        sure = self.scores[self.seen] >= KEYPOINT_THRESHOLD
        spread = np.linalg.norm(shape - np.median(shape, 0), axis=2)[sure]
        return float(sizes.sum() * (0.03 + min(spread.mean() if sure.any() else 0, 0.06)))


class Tracks:
    """Collects frames in `folder`, so that memory holds one person at a time."""

    def __init__(self, skeleton: Skeleton, folder: Path) -> None:
        self.skeleton, self._folder = skeleton, folder
        self.frames, self.times = array("q"), array("d")
        self._rows: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._buffers: dict[int, bytearray] = defaultdict(bytearray)
        self._buffered = 0

    @property
    def ids(self) -> list[int]:
        return sorted(self._rows)

    def add(self, frame: Frame) -> None:
        if self.times and frame.time <= self.times[-1]:
            if frame.time == self.times[-1]:  # a coarse clock may repeat itself
                return
            raise FeatherposeError(
                f"Time falls from {self.times[-1]} s to {frame.time} s at frame {frame.index}. "
                "Give the results of one clip."
            )
        poses = frame.raw
        assert poses.ids is not None
        points = poses.keypoints.reshape(len(poses), 2 * len(self.skeleton))
        values = np.concatenate([poses.boxes, poses.keypoint_scores, points], 1)
        for id, row in zip(poses.ids.tolist(), values, strict=True):
            if np.isfinite(row[:4]).all():
                self._rows[id].append(len(self.times))
                self._buffers[id] += row.tobytes()
        self.frames.append(frame.index)
        self.times.append(frame.time)
        self._buffered += len(poses)
        if self._buffered > _MOST_BUFFERED:
            for id, buffer in self._buffers.items():
                with (self._folder / str(id)).open("ab") as file:
                    file.write(buffer)
            self._buffers.clear()
            self._buffered = 0

    def series(self, id: int) -> Series:
        rows, count, path = np.array(self._rows[id]), len(self.skeleton), self._folder / str(id)
        stored = (path.read_bytes() if path.exists() else b"") + self._buffers.get(id, b"")
        span = slice(rows[0], rows[-1] + 1)
        values = np.full((span.stop - span.start, 4 + 3 * count), np.nan, np.float32)
        values[rows - rows[0]] = np.frombuffer(stored, np.float32).reshape(len(rows), -1)
        boxes, scores, points = np.split(values, [4, 4 + count], 1)
        points = points.reshape(-1, count, 2)
        scores = np.where(np.isfinite(points).all(2), np.nan_to_num(scores), 0)
        frames, times = np.array(self.frames[span]), np.array(self.times[span])
        return Series(id, self.skeleton, frames, times, points, scores, boxes)
