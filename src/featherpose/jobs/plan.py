"""Giving every input outputs of its own, which overwrite nothing.

An input's outputs take its name, with `-2`, `-3` and so on if that is taken. A name that the same
job has finished is skipped, and one that it left unfinished is used again.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from featherpose.errors import FeatherposeError, counted
from featherpose.files import fold, naming, numbered, visible_files
from featherpose.jobs.outputs import Item, Settings, is_drawing
from featherpose.media.camera import camera_number
from featherpose.media.images import is_picture
from featherpose.media.sources import frame_files, is_clip, is_video
from featherpose.model import Model
from featherpose.progress import say

Fail = Callable[[FeatherposeError], None]

_LONGEST_NAME = 220  # bytes, which leaves room for every ending within the usual limit of 255


def plan(
    sources: Sequence[str], out: Path, model: Model, settings: Settings, track: bool, fail: Fail
) -> list[Item]:
    """With `track`, a folder is one clip. A source that cannot be listed goes to `fail`."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in model.files)).hexdigest()
    items, seen = [], set()
    taken: set[str] = set()
    names: dict[tuple[str, bool], Iterator[str]] = {}  # so that namesakes do not try the same ones
    for source in sources:
        try:
            for path, name, clip in _inputs(source, out, track, len(sources) > 1, fail):
                location = path if camera_number(path) is not None else os.path.abspath(path)
                if location in seen:
                    continue
                seen.add(location)
                bearing = settings if clip else replace(settings, clip_formats=())
                identity = repr((location, _stamp(location), digest, bearing))
                job = hashlib.sha256(identity.encode()).hexdigest()[:20]
                item = Item(path, location, clip, str(out.absolute() / _shortened(name)), job)
                bases = names.setdefault((item.base, clip), numbered(item.base))
                items.append(_claim(item, bases, settings, taken))
        except FeatherposeError as error:
            fail(error)
    return items


def _inputs(
    source: str, out: Path, track: bool, nested: bool, fail: Fail
) -> Iterator[tuple[str, Path, bool]]:
    """Each input's path, the name of its outputs, and whether it is a clip."""
    if (number := camera_number(source)) is not None:
        yield source, Path(f"camera-{number}"), True
        return
    path = Path(source)
    with naming(path):
        path.stat()
    own_name = path.resolve().name or "root"
    if not path.is_dir():
        yield source, Path(path.stem), is_clip(path)
        return
    if out.resolve() == path.resolve():
        raise FeatherposeError(f"{path}: --out must not be the folder that is read")
    files = visible_files(path, out, fail)
    media = {
        file: clip
        for file in files
        if ((clip := is_video(file)) or is_picture(file)) and not is_drawing(file)
    }
    if not media:
        raise FeatherposeError(
            f"{path}: holds no pictures or videos, apart from any of our drawings"
        )
    if track and not all(media.values()):
        frame_files(path)
        yield source, Path(own_name), True
    elif others := [file for file in files if file not in media]:
        say(f"{path}: passing over {counted(len(others), 'other file')}, such as {others[0].name}")
    for file, clip in media.items():
        if clip or not track:
            name = Path(own_name if nested else "", file.relative_to(path)).with_suffix("")
            yield str(file), name, clip


def _shortened(path: Path) -> Path:
    name = path.name
    while len(os.fsencode(name)) > _LONGEST_NAME:
        name = name[:-1]
    return path.with_name(name)


def _stamp(location: str) -> object:
    """What changes when the input does."""
    if camera_number(location) is not None:
        return time.time_ns()
    path = Path(location)
    try:
        files = frame_files(path) if path.is_dir() else [path]
        return [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    except OSError:
        return None  # reading it will name the cause


def _claim(first: Item, bases: Iterator[str], settings: Settings, taken: set[str]) -> Item:
    for base in bases:
        item = replace(first, base=base)
        names = [fold(base + ending) for ending in (*settings.endings(item.clip), ".unfinished")]
        if not taken.intersection(names) and (state := item.state(settings)) != "taken":
            taken.update(names)
            return replace(item, finished=state == "finished")
    raise AssertionError
