"""Finding the pictures and label files that a YOLO dataset's YAML means."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from featherpose.datasets.dataset import SPLITS, Faults, split_name
from featherpose.datasets.paths import find_below
from featherpose.errors import counted
from featherpose.files import fold, read_text, visible_files
from featherpose.media.images import is_picture


def split_files(
    path: Path, config: dict[str, Any], faults: Faults
) -> list[tuple[str, str, list[Path]]]:
    """Each split's name, its key, and its pictures.

    A path counts as written if it exists. One that had to be shortened is a guess, and a guess
    never gives a split the pictures of another.
    """
    keys = {
        key: split
        for key, places in config.items()
        if (split := "train" if key == "default" else split_name(key))
        and places
        and isinstance(places, str | list)
    }
    entries = []
    for key in sorted(keys, key=lambda key: SPLITS.index(keys[key])):
        for written in map(str, config[key] if isinstance(config[key], list) else [config[key]]):
            place, guessed = _locate(path, str(config.get("path") or "."), written, faults)
            entries.append((key, written, place, guessed, _pictures(place, written, guessed)))

    owners: dict[Path, tuple[str, str]] = {}  # the split that has each picture, and its spelling
    for sure in (True, False):
        for key, _, _, _, pictures in entries:
            for file, (spelling, guess) in pictures.items():
                if guess != sure:
                    owners.setdefault(Path(os.path.abspath(file)), (keys[key], spelling))

    files: dict[str, list[Path]] = {key: [] for key in keys}
    for key, written, place, guessed, pictures in entries:
        own = [
            file
            for file, (spelling, guess) in pictures.items()
            if not guess
            or (owner := owners[Path(os.path.abspath(file))])[0] == keys[key]
            or owner[1] == spelling
        ]
        taken = len(own) < len(pictures)
        if place is None or (taken and guessed):
            # Roboflow's YAML names all three splits, even those that it does not export.
            report = faults.error if keys[key] == "train" else faults.mend
            report(path, f"{key}: {written} is not there")
            continue
        if taken:
            first = next(spelling for file, (spelling, _) in pictures.items() if file not in own)
            faults.distrust(place, f"{first} is not there, and its namesake is another split's")
        elif guessed:
            faults.note(path, f"{key}: {written} is not there, so {place} is read")
        files[key] += own
    return [(split, key, list(dict.fromkeys(files[key]))) for key, split in keys.items()]


def _locate(path: Path, root: str, written: str, faults: Faults) -> tuple[Path | None, bool]:
    """The folder or list file that `written` names, and whether that is a guess."""
    bases = (find_below(path.parent, root), path.parent)
    # Roboflow writes ../train/images for a folder that lies beside the YAML.
    beside = re.sub(r"^(\.\.[/\\])+", "", written)
    exact, near = (
        next((p for base in bases if (p := find_below(base, text, whole=True)).exists()), None)
        for text in (written, beside)
    )
    # A copy of a dataset keeps the `path` of the original.
    for other in filter(None, (near, find_below(path.parent, beside, whole=True))):
        if exact and other.exists() and not exact.samefile(other):
            faults.mend(
                path, f"{written} is read as written, as {exact}, though {other} is there too"
            )
            break
    if exact or near:
        return exact or near, not exact
    split = split_name("/".join(PureWindowsPath(beside).parts[-2:]))
    for base in bases:
        found = find_below(base, beside)
        # Dropping folders must not turn test/images into all the images.
        if found.exists() and split_name(os.path.relpath(found, base)) == split:
            return found, True
    return None, False


def _pictures(place: Path | None, written: str, guessed: bool) -> dict[Path, tuple[str, bool]]:
    """Each picture of a folder or a list file, how it was named, and whether it is a guess."""
    if place is None:
        return {}
    if place.is_dir():
        return {file: (written, guessed) for file in visible_files(place) if is_picture(file)}
    pictures = {}
    for line in read_text(place).splitlines():
        if (name := line.strip().strip('"')) and not name.startswith("#"):
            file = find_below(place.parent, name)
            pictures[file] = name, file != find_below(place.parent, name, whole=True)
    return pictures


def label_file(picture: Path) -> Path:
    """The last `images` folder of the path becomes `labels`; with none, labels lie beside."""
    name = picture.with_suffix(".txt").name
    for folder in picture.parents:
        if fold(folder.name) == "images":
            wanted = ("labels", *picture.parent.relative_to(folder).parts, name)
            if (found := find_below(folder.parent, "/".join(wanted), whole=True)).exists():
                return found
            break
    return find_below(picture.parent, name)


def check_pairing(path: Path, key: str, files: list[Path], faults: Faults) -> None:
    labels = [label for label in map(label_file, files) if label.exists()]
    if bare := len(files) - len(labels):
        faults.warning(
            path, f"{key} has {counted(bare, 'picture')} with no label file, taken as empty"
        )
    seen: set[Path] = set()
    for label in labels:
        if label in seen:
            faults.error(label, "two pictures share this label file")
        seen.add(label)
    stems = {fold(file.stem) for file in _neighbours(files)} | {"classes"}
    for folder in sorted({label.parent for label in labels}):
        for label in sorted(folder.iterdir()):
            stray = label.suffix.lower() == ".txt" and fold(label.stem) not in stems
            if stray and not label.name.startswith("."):
                faults.warning(label, "has no picture")


def _neighbours(files: list[Path]) -> list[Path]:
    """Every picture in the folders of `files`, since a list file may name only some."""
    folders = {file.parent for file in files if file.parent.is_dir()}
    return [file for folder in folders for file in folder.iterdir() if is_picture(file)]
