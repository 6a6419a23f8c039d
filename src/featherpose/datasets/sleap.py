"""SLEAP's `.slp`, by way of sleap-io, which is given only files on this machine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from featherpose.datasets.dataset import Dataset, Faults, folder_split, split_name
from featherpose.datasets.marks import Marked, Subject, first_there, places_of, to_splits
from featherpose.errors import FeatherposeError, counted, require_extra
from featherpose.files import write_bytes

MOST_FRAMES = 20_000
"""Labelled frames of videos, each of which becomes a temporary file."""

_DAMAGED = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError)


def read_sleap(
    path: Path, files: Sequence[Path], scratch: Path, faults: Faults
) -> list[tuple[str, Dataset]]:
    """One file, or one for each split. The frames of videos are written below `scratch`."""
    below = {file: file.relative_to(path) for file in files}
    splits = {split_name(f.name) or folder_split(below[f].parent) or "train": f for f in files}
    if len(splits) < len(files):
        names = ", ".join(map(str, below.values()))
        raise FeatherposeError(f"{path}: holds several SLEAP files. Give one: {names}")
    require_extra("labels", "sleap_io")
    import sleap_io

    marked: list[Marked] = []
    skeletons = {}
    for split, file in splits.items():
        try:
            # Opening its videos would fetch any that it names by a URL.
            labels = sleap_io.load_slp(str(file.absolute()), open_videos=False)
        except _DAMAGED as error:
            raise FeatherposeError(f"{file}: not a SLEAP file, or damaged ({error})") from error
        frames = _labelled_frames(file, labels, faults)
        for one in (one for frame in frames for one in frame.user_instances):
            skeletons[frozenset(one.skeleton.node_names)] = one.skeleton
        marked += (each._replace(split=split) for each in _marks(file, frames, scratch / split))
    if len(skeletons) > 1:
        raise FeatherposeError(f"{path}: has {len(skeletons)} skeletons, and a model has one")
    [skeleton] = skeletons.values()
    return to_splits(path, marked, faults, skeleton.node_names, skeleton.edge_names)


def _labelled_frames(file: Path, labels: Any, faults: Faults) -> list[Any]:
    if not any(map(_subjects, labels.labeled_frames)):
        raise FeatherposeError(
            f"{file}: has no labelled points. Predicted instances are not labels: correct some in "
            "SLEAP, or give the project that trained the model."
        )
    if predicted := sum(len(frame.predicted_instances) for frame in labels.labeled_frames):
        faults.note(file, f"leaving out {counted(predicted, 'predicted instance')}")
    frames = [frame for frame in labels.labeled_frames if frame.is_negative or _subjects(frame)]
    if len(frames) > MOST_FRAMES:
        raise FeatherposeError(
            f"{file}: has {len(frames):,} labelled frames, and the limit is {MOST_FRAMES:,}"
        )
    return frames


def _subjects(frame: Any) -> list[Subject]:
    each = (zip(one.skeleton.node_names, one.numpy(), strict=True) for one in frame.user_instances)
    seen = ({name: tuple(xy) for name, xy in points if np.isfinite(xy).all()} for points in each)
    return [Subject(points) for points in seen if points]


def _marks(file: Path, frames: list[Any], scratch: Path) -> Iterator[Marked]:
    by_video = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: frame.frame_idx):
        by_video[id(frame.video)].append(frame)
    folders = [file.absolute().parent / name for name in (".", "videos", "..")]
    written_as: dict[Path, str] = {}

    def local(written: str) -> str:
        found = first_there(places_of(written, *folders))
        if written_as.setdefault(found, written) != written:
            raise FeatherposeError(f"{written_as[found]} and {written} both lead only to {found}")
        return str(found)

    for number, own in enumerate(by_video.values(), 1):
        video, indices, size = own[0].video, [int(frame.frame_idx) for frame in own], None
        written, shape = video.filename, video.backend_metadata.get("shape")
        try:
            if isinstance(written, list) and "crop" not in video.backend_metadata:
                pictures = [places_of(written[i], *folders) for i in indices]
            else:
                size = (int(shape[2]), int(shape[1])) if shape and all(shape[1:3]) else None
                found = list(map(local, written)) if isinstance(written, list) else local(written)
                video.replace_filename(found, open=False)
                pictures = [[path] for path in _extract(video, indices, scratch / str(number))]
        except FeatherposeError as error:
            raise FeatherposeError(f"{file}: {error}") from error
        except _DAMAGED as error:
            raise FeatherposeError(
                f"{file}: the labelled frames of {written!s:.200} cannot be read ({error})"
            ) from error
        for index, tried, frame in zip(indices, pictures, own, strict=True):
            yield Marked(f"{file}: frame {index} of video {number}", tried, _subjects(frame), size)


def _extract(video: Any, indices: list[int], out: Path) -> Iterator[Path]:
    """Frames as SLEAP itself decodes and counts them, since its points were put on those."""
    source = (video.source_video or video).filename
    name = PureWindowsPath(source if isinstance(source, str) else source[0]).stem[:60]
    video.open()
    with closing(video):
        for index in indices:
            path, pixels = out / f"{name}_frame{index:06}.png", video[index][..., 2::-1]
            write_bytes(path, cv2.imencode(".png", pixels)[1].tobytes())  # faster than Pillow
            yield path
