"""Which reader a file or a folder needs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from featherpose.datasets import coco, deeplabcut, label_studio, labelme, mpii, sleap, yolo
from featherpose.datasets.dataset import Dataset, Faults, folder_split, split_name
from featherpose.datasets.marks import Marked, to_splits
from featherpose.errors import FeatherposeError
from featherpose.files import natural_key, read_json

Found = list[tuple[str, Dataset]]
Scratch = Callable[[], Path]
"""Gives a temporary folder for pictures that are not files of their own."""


class _Tool(NamedTuple):
    """A format of JSON, all of whose files make one dataset."""

    wrote: Callable[[Any], bool]
    read: Callable[[Path, Any, Faults], Iterator[Marked]]
    names: Sequence[str] = ()
    limbs: Sequence[tuple[str, str]] = ()


class _File(NamedTuple):
    path: Path
    content: Any
    split: str


_TOOLS = (
    _Tool(label_studio.is_export, label_studio.read),
    _Tool(labelme.is_labelme, labelme.read),
    _Tool(mpii.is_mpii, mpii.read, mpii.NAMES, mpii.LIMBS),
)
_YAML = (".yaml", ".yml")
_COCO_DOWNLOAD = re.compile(r"person_keypoints_[a-z]+20\d\d\.json")
_READ = "COCO keypoints, YOLO pose, DeepLabCut, SLEAP, Label Studio's JSON, labelme and MPII"
_NOT_READ = {
    ".xml": "CVAT's and Pascal VOC's XML is not read. From CVAT, export as COCO Keypoints.",
    ".mat": "MATLAB files are not read. For MPII, give its JSON; import LEAP's into SLEAP.",
    ".nwb": "NWB is not read. Import it into SLEAP, and save it as .slp.",
    ".ndjson": "NDJSON is not read. Export as COCO Keypoints or as YOLO pose.",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook is not read. Save the table as CSV."),
    **dict.fromkeys((".pickle", ".pkl"), "a pickle is never opened. Give the project's folder."),
}
_NOT_READ_BY_KEY = {
    "annotation_id": "Label Studio's JSON-MIN does not say whose a point is. Export as JSON.",
    "predictions": "these Label Studio tasks have no annotations, and predictions are not labels. "
    "Correct and submit them, and export as JSON.",
    "_via_settings": "VIA's JSON is not read. Label in CVAT, Label Studio or labelme.",
}


def read_file(path: Path, scratch: Scratch, faults: Faults) -> Found:
    suffix = path.suffix.lower()
    if suffix == ".slp":
        return sleap.read_sleap(path, [path], scratch(), faults)
    if suffix in deeplabcut.SUFFIXES:
        return deeplabcut.read_project(path, [path], faults)
    if suffix not in (*_YAML, ".json"):
        advice = _NOT_READ.get(suffix, f"give a dataset's folder, label file or zip: {_READ}")
        raise FeatherposeError(f"{path}: {advice}")
    file = _parse(path, None, scratch)
    if suffix not in _YAML:
        found = _read_tools(path, [file], faults)
        _refuse_known([] if found else [file])
        return found or [(file.split, coco.read_coco(path, file.content, faults))]
    if not deeplabcut.is_config(file.content):
        return yolo.read_yolo(path, file.content, faults)
    if tables := list(filter(deeplabcut.is_table, _files(path.parent / "labeled-data"))):
        return deeplabcut.read_project(path.absolute().parent, tables, faults)
    raise _unlabelled_project(path)


def read_folder(root: Path, scratch: Scratch, faults: Faults) -> Found:
    """Read the label files within three folders of `root`, of the first format that it holds."""
    files = _files(root)
    unreadable: list[FeatherposeError] = []
    found: Found = []
    for file in (yamls := list(_parsed(root, files, _YAML, scratch, unreadable))):
        if "kpt_shape" in file.content:
            found += yolo.read_yolo(file.path, file.content, faults)
    others, cocos_names = [], any(map(_has_cocos_name, files))
    for file in () if found else _parsed(root, files, (".json",), scratch, unreadable):
        if coco.has_keypoints(file.content):
            found.append((file.split, coco.read_coco(file.path, file.content, faults)))
            if cocos_names and not _has_cocos_name(file.path):
                faults.mend(file.path, "is read with the person_keypoints files", "note")
            if file.split != "train" and not split_name("/".join(file.path.parts[-2:])):
                faults.mend(file.path, f"is {file.split}, as a folder above it says", "note")
        elif not coco.is_coco(file.content):
            others.append(file)
    tables = list(filter(deeplabcut.is_table, files))
    exports = [file.path for file in others if any(tool.wrote(file.content) for tool in _TOOLS)]
    projects = [file for file in files if file.suffix.lower() == ".slp"]
    # Those further down are copies, which SLEAP keeps with its models and predictions.
    depth = min((len(file.parts) for file in projects), default=0)
    projects = [file for file in projects if len(file.parts) == depth]
    for paths, read in (
        (tables, lambda: deeplabcut.read_project(root, tables, faults)),
        (exports, lambda: _read_tools(root, others, faults)),
        (projects, lambda: sleap.read_sleap(root, projects, scratch(), faults)),
    ):
        if paths and found:
            faults.note(paths[0], "is of another format, and is passed over. --extra would add it")
        elif paths:
            found = read()
    if found:
        for problem in unreadable:
            faults.warning(root, f"passing over {problem}")
        return found
    if unreadable:
        raise unreadable[0]
    _refuse_known(others)
    for file in yamls:
        if deeplabcut.is_config(file.content):
            raise _unlabelled_project(file.path)
    known = (
        f" {f.name}: {_NOT_READ[f.suffix.lower()]}" for f in files if f.suffix.lower() in _NOT_READ
    )
    raise FeatherposeError(f"{root}: holds no keypoint labels. We read {_READ}.{next(known, '')}")


def _files(root: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(root, followlinks=True):
        deep = len(Path(parent).relative_to(root).parts) >= 3
        folders[:] = [] if deep else [f for f in folders if not f.startswith((".", "__MACOSX"))]
        files += (Path(parent, name) for name in names if not name.startswith("."))
    wanted = {*_YAML, ".json", ".slp", *deeplabcut.SUFFIXES, *_NOT_READ}
    return sorted((file for file in files if file.suffix.lower() in wanted), key=natural_key)


def _has_cocos_name(file: Path) -> bool:
    return file.name.startswith("person_keypoints")


def _parsed(
    root: Path,
    files: list[Path],
    suffixes: Sequence[str],
    scratch: Scratch,
    unreadable: list[FeatherposeError],
) -> Iterator[_File]:
    files = [file for file in files if file.suffix.lower() in suffixes]
    # The full COCO download keeps gigabytes of other annotations beside its keypoints.
    if any(_COCO_DOWNLOAD.fullmatch(file.name) for file in files):
        files = list(filter(_has_cocos_name, files))
    for file in files:
        by_folder = folder_split(file.relative_to(root).parent)
        try:
            yield _parse(file, by_folder, scratch)
        except FeatherposeError as error:
            if by_folder or split_name(file.stem):
                raise
            unreadable.append(error)


def _parse(path: Path, by_folder: str | None, scratch: Scratch) -> _File:
    content = yolo.read_yaml(path) if path.suffix.lower() in _YAML else read_json(path)
    if labelme.is_labelme(content):  # which is named for its picture, and not for a split
        return _File(path, labelme.unembedded(path, content, scratch), by_folder or "train")
    return _File(path, content, split_name(path.stem) or by_folder or "train")


def _read_tools(path: Path, files: Sequence[_File], faults: Faults) -> Found:
    for tool in _TOOLS:
        if own := [file for file in files if tool.wrote(file.content)]:
            # MPII's trainval.json repeats its train.json and valid.json.
            own = [file for file in own if not file.path.stem.endswith("trainval")] or own
            marked = [
                each._replace(split=file.split)
                for file in own
                for each in tool.read(file.path, file.content, faults)
            ]
            return to_splits(path, marked, faults, tool.names, tool.limbs)
    return []


def _refuse_known(files: Iterable[_File]) -> None:
    for path, content, _ in files:
        first = content[0] if isinstance(content, list) and content else content
        for key, advice in _NOT_READ_BY_KEY.items():
            if isinstance(first, dict) and key in first:
                raise FeatherposeError(f"{path}: {advice}")


def _unlabelled_project(config: Path) -> FeatherposeError:
    return FeatherposeError(
        f"{config}: this DeepLabCut project has no labels yet: there is no CollectedData table "
        f"below {config.parent / 'labeled-data'}"
    )
