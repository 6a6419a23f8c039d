"""`frames`: choosing the frames of clips that are most worth labelling."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from featherpose.errors import FeatherposeError, counted
from featherpose.files import fold, numbered, owning, require_empty
from featherpose.formats import guesses
from featherpose.formats.guesses import Guess
from featherpose.geometry import Array
from featherpose.media.images import write_image
from featherpose.media.sources import describe_clip, is_clip, read_frames
from featherpose.media.timing import DEFAULT_FPS
from featherpose.model import Model
from featherpose.poses import Poses
from featherpose.progress import progress_bar, say
from featherpose.skeleton import COCO

MOST_FRAMES = 2000

_CANDIDATES = 1000  # evenly spaced frames of a clip: at least so many, and at most twice that
_GUESSES = "label-studio-model-labelled.json"
_THUMBNAIL = (32, 24)
_TRIED = 8  # frames of each cluster that a model looks at


def choose_frames(clips: Sequence[Path], count: int, out: Path, model: Model | None) -> int:
    """Write `count` frames, shared evenly among the clips, and give the number of bad clips.

    A clip's frames are clustered by their looks. Each cluster gives its most typical frame, or the
    one that `model` is least sure of.
    """
    clips = list({os.path.realpath(clip): clip for clip in clips}.values())
    for clip in clips:
        if not os.path.exists(clip):
            raise FeatherposeError(f"{clip}: no such file or folder")
        if not clip.is_dir() and not is_clip(clip):
            raise FeatherposeError(f"{clip}: not a clip. Give a video, or a folder of its frames.")
    with owning(out):
        require_empty(out)
        failed: set[Path] = set()
        seen = {clip: _thumbnails(clip, max(count, _CANDIDATES), failed) for clip in clips}
        names, chosen = _names(clips), list[Guess]()
        for clip in clips:
            labelled = _labelled_before(out, names[clip])
            seen[clip] = {
                index: look for index, look in seen[clip].items() if index not in labelled
            }
        for done, clip in enumerate(sorted(clips, key=lambda clip: len(seen[clip]))):
            share = min(len(seen[clip]), (count - len(chosen)) // (len(clips) - done))
            if share:
                clusters = _clusters(seen[clip], share, _TRIED if model else 1)
                chosen += _write_best(clip, clusters, out / "images" / names[clip], model, failed)
        if model and chosen:
            name = (model.path.resolve().parent if model.path.stem == "model" else model.path).stem
            guesses.write_cvat(out / "cvat-model-labelled.zip", chosen, name)
            guesses.write_label_studio(out / _GUESSES, chosen, name)
            guesses.write_label_studio_interface(out / "label-studio.xml", model.skeleton)
    if len(chosen) < count:
        say(f"The clips have only {counted(len(chosen), 'frame')} that can be read and differ.")
    if chosen:
        print(f"{out / 'images'}: {counted(len(chosen), 'frame')}")
    if model and chosen:
        print(f"{out}: model-labelled guesses, to correct in CVAT or Label Studio")
    return len(failed)


def _names(clips: Sequence[Path]) -> dict[Path, str]:
    """Two cameras may both call their clip `video.mp4`."""
    names: dict[Path, str] = {}
    for clip in clips:
        stem = os.fsencode(Path(os.path.abspath(clip)).stem)[:150].decode(errors="ignore")
        taken = set(map(fold, names.values()))
        names[clip] = next(n for n in numbered(stem.lstrip(".") or "clip") if fold(n) not in taken)
    return names


def _labelled_before(out: Path, name: str) -> set[int]:
    """The frames of a clip in the earlier rounds beside `out` that have had labels exported."""
    indices = set()
    beside = Path(os.path.abspath(out)).parent
    rounds = defaultdict(list)
    for path in beside.glob(f"*/images/{glob.escape(name)}_frame*.png"):
        if (index := path.stem.removeprefix(f"{name}_frame")).isdecimal():
            rounds[path.parent.parent].append(int(index))
    for folder, own in rounds.items():
        exports = (*folder.glob("*.json"), *folder.glob("*/*.json"))
        if any(file.name != _GUESSES for file in exports):
            say(f"Passing over {counted(len(own), 'frame')} of {name}, labelled in {folder}.")
            indices.update(own)
    return indices


def _frames(clip: Path, title: str, failed: set[Path]) -> Iterator[tuple[int, Array]]:
    """Those that can be read. A damaged clip is named once, and joins `failed`."""
    try:
        with progress_bar(title, describe_clip(clip, DEFAULT_FPS, False)[1]) as show:
            for index, _, image in read_frames(clip, DEFAULT_FPS):
                show(index, f"{clip.name}, frame {index:,}")
                yield index, image
    except FeatherposeError as error:
        if clip not in failed:
            failed.add(clip)
            say(str(error))


def _thumbnails(clip: Path, least: int, failed: set[Path]) -> dict[int, Array]:
    """By frame index, with no two alike. The step doubles as the clip goes on."""
    kept: list[tuple[int, Array]] = []
    step = 1
    for position, (index, image) in enumerate(_frames(clip, "looking", failed)):
        if position % step == 0:
            small = cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA)
            kept.append((index, cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).ravel()))
            if len(kept) == 2 * least:
                kept, step = kept[::2], 2 * step
    return dict(sorted({small.tobytes(): (index, small) for index, small in kept[::-1]}.values()))


def _clusters(thumbnails: dict[int, Array], count: int, each: int) -> dict[int, int]:
    """The k-means cluster of up to `each` of every cluster's frames, from its middle outwards."""
    indices, looks = np.array(list(thumbnails)), np.array(list(thumbnails.values()), np.float32)
    if count == len(indices):
        return {index: index for index in thumbnails}
    cv2.setRNGSeed(0)
    blank, stop = np.zeros((len(looks), 1), np.int32), (cv2.TERM_CRITERIA_MAX_ITER, 10, 0)
    _, found, centres = cv2.kmeans(looks, count, blank, stop, 1, cv2.KMEANS_PP_CENTERS)
    labels = found.ravel().astype(np.int32)
    order = np.argsort(np.linalg.norm(looks - centres[labels], axis=1), kind="stable")
    clusters: dict[int, int] = {}
    for cluster in range(count):
        members = indices[order][labels[order] == cluster]
        spread = np.linspace(0, len(members) - 1, each).round().astype(int)
        clusters |= dict.fromkeys(members[spread].tolist(), cluster)
    return clusters


def _write_best(
    clip: Path, clusters: dict[int, int], base: Path, model: Model | None, failed: set[Path]
) -> list[Guess]:
    """Each cluster's best frame so far lies on the disk, so that memory holds only one."""
    best: dict[int, tuple[float, Guess]] = {}
    last = max(clusters)
    for index, image in _frames(clip, "choosing", failed):
        if (cluster := clusters.get(index)) is not None:
            poses = model(image) if model else Poses.empty(COCO)
            score = float(min(poses.scores, default=0))  # finding nobody is the least sure of all
            if cluster not in best or score < best[cluster][0]:
                path = base.with_name(f"{base.name}_frame{index:06}.png")
                write_image(path, image)
                if cluster in best:
                    best[cluster][1].picture.unlink()
                best[cluster] = score, Guess(path, (image.shape[1], image.shape[0]), poses)
        if index >= last:
            break
    return sorted((guess for _, guess in best.values()), key=lambda guess: guess.picture)
