"""Telling the frames of a clip by their names, so that validation does not see their neighbours."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median

from featherpose.files import natural_key

_MOST_HELD = 250
_FEWEST_PICTURES = 15  # a fifth of fewer is too short for a run of frames
_SHORTEST_CLIP = 5
_MOST_RUNS = 4
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_CHOSEN = re.compile(r".+_frame\d{6,}")
_COCO_NAME = re.compile(r"(COCO_\w+_)?0{6}\d{6}")


def source_name(path: Path) -> str:
    """A picture's name less its suffix, as it was before Roboflow renamed it."""
    return re.sub(r"(_[A-Za-z]{3,4})?\.rf\.[0-9A-Za-z]+$", "", path.stem)


def frame_number(path: Path) -> int | None:
    """The last number in a picture's name."""
    found = _LAST_NUMBER.search(source_name(path))
    return int(found[0]) if found else None


def clip_name(path: Path) -> str:
    """A picture's name less its last number."""
    return _LAST_NUMBER.sub("", source_name(path))


def find_clips(paths: Sequence[Path]) -> list[list[int]]:
    """The indices of each clip's frames, in order. A lone photo is a clip of one.

    Frames lie in one folder, and their names differ in the last number. If that makes very short
    clips, another number is the counter, and all names of one pattern are one clip.
    """
    singly = [[i] for i in range(len(paths))]
    if len(paths) < _FEWEST_PICTURES or _are_coco_photos(paths):
        return singly
    # What `featherpose frames` chose names its clip, whichever round's folder it lies in.
    folders = [Path() if _CHOSEN.fullmatch(path.stem) else path.parent for path in paths]
    names = list(zip(folders, map(source_name, paths), strict=True))
    patterns: dict[str, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for i in sorted(range(len(paths)), key=lambda i: natural_key(Path(*names[i]))):
        pattern = re.sub(r"\d+", "0", str(Path(*names[i])))
        patterns[pattern][folders[i], clip_name(paths[i])].append(i)
    clips: list[list[int]] = []
    for pattern_clips in (list(each.values()) for each in patterns.values()):
        short = median(map(len, pattern_clips)) < _SHORTEST_CLIP
        clips += [[i for clip in pattern_clips for i in clip]] if short else pattern_clips
    return sorted(clips)


def _are_coco_photos(paths: Sequence[Path]) -> bool:
    """COCO names its photos by their ids, which do not go up in even steps as frames do."""
    if not all(_COCO_NAME.fullmatch(path.stem) for path in paths):
        return False
    steps = Counter(b - a for a, b in pairwise(sorted(int(path.stem[-6:]) for path in paths)))
    return 2 * max(steps.values()) < len(paths)


def choose_held_out(
    paths: Sequence[Path], labelled: Sequence[bool], clips: list[list[int]]
) -> set[int]:
    """About a fifth of the pictures: whole clips, in an order seeded by their names, or, where
    clips are too long for that, the ends of a few."""
    wanted = min(max(1, len(paths) // 5), _MOST_HELD)
    most = max(wanted, min(len(paths) // 3, _MOST_HELD))
    clips = sorted(
        (clip for clip in clips if len(clip) == 1 or any(labelled[i] for i in clip)),
        key=lambda clip: hashlib.sha256(bytes(Path(paths[clip[0]].name))).digest(),
    )
    short = [clip for clip in clips if len(clip) <= most]
    long = [clip for clip in clips if len(clip) > most][:_MOST_RUNS]
    share = wanted * sum(map(len, short)) / sum(map(len, clips)) if long else wanted
    held: set[int] = set()
    for clip in short if len(clips) > 1 else ():
        if len(held) < share and len(held) + len(clip) <= most:
            held.update(clip)
    if 2 * len(held) < wanted:
        ends = long or clips[:1]
        length = (wanted - len(held)) // max(1, len(ends))
        for clip in ends:
            # Labelling often stops before the clip does.
            end = 1 + max((n for n, i in enumerate(clip) if labelled[i]), default=0)
            held.update(clip[end - max(1, min(length, end // 4)) : end])
    return held
