"""YOLO pose labels: one file a frame. A doubtful or out-of-frame point is 0 0 0."""

from pathlib import Path

import numpy as np

from featherpose import geometry
from featherpose.files import write_bytes
from featherpose.formats.results import Results
from featherpose.geometry import Size
from featherpose.poses import KEYPOINT_THRESHOLD, Poses


def write(path: Path, results: Results) -> None:
    """For a clip, `path` is a folder."""
    for frame in results:
        target = path / f"{path.stem}_{frame.index:06d}.txt" if results.is_clip else path
        write_bytes(target, _text(frame.poses, results.size).encode())


def _text(poses: Poses, size: Size) -> str:
    frame = geometry.frame_box(size)
    corners = (geometry.clip_boxes(poses.boxes, frame).reshape(-1, 2, 2) + 0.5) / size
    sure = (poses.keypoint_scores >= KEYPOINT_THRESHOLD) & geometry.inside(poses.keypoints, frame)
    lines = []
    for (low, high), points, shown in zip(
        corners, (poses.keypoints + 0.5) / size, sure, strict=True
    ):
        box = " ".join(f"{value:.6f}" for value in np.concatenate([(low + high) / 2, high - low]))
        cells = (
            f"{x:.6f} {y:.6f} 2" if ok else "0 0 0"
            for (x, y), ok in zip(points, shown, strict=True)
        )
        lines.append(f"0 {box} {' '.join(cells)}\n")
    return "".join(lines)
