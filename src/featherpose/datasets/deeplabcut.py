"""A DeepLabCut project: a table of labels in each folder of frames, and limbs in `config.yaml`.

sleap-io reads only the CSV, sorts its points, and passes over missing pictures in silence.
"""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from featherpose.datasets import pandas_hdf
from featherpose.datasets.dataset import Dataset, Faults
from featherpose.datasets.marks import Marked, Subject, places_of, to_splits
from featherpose.datasets.yolo import read_yaml
from featherpose.errors import FeatherposeError, counted
from featherpose.files import read_text

SUFFIXES = (".csv", ".h5")
_LEVELS = ("scorer", "individuals", "bodyparts", "coords")
_EMPTY = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_FILLERS = (0, 0), (-1, -1)  # what scripts and spreadsheets put in empty cells
_Rows = list[tuple[str, list[str]]]  # each row's place, and its cells


def is_config(content: Any) -> bool:
    return isinstance(content, dict) and "bodyparts" in content and "scorer" in content


def is_table(path: Path) -> bool:
    return path.name.lower().startswith("collecteddata") and path.suffix.lower() in SUFFIXES


def read_project(path: Path, tables: Sequence[Path], faults: Faults) -> list[tuple[str, Dataset]]:
    """Of a table that is there in both forms, the CSV is read."""
    # DeepLabCut keeps merged copies of the tables with its training sets.
    tables = [t for t in tables if _folder(t).parent.name == "labeled-data"] or tables
    project, *others = dict.fromkeys(_folder(table).parent.parent for table in tables)
    if others:
        raise FeatherposeError(f"{path}: holds several DeepLabCut projects. Give one: {project}")
    config = _read_config(project / "config.yaml", faults)
    by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for table in sorted(tables, key=lambda table: table.suffix.lower() != ".csv"):
        by_folder[table.parent].setdefault(table.stem, table)
    marked: list[Marked] = []
    names: list[str] = []
    for folder in dict.fromkeys(table.parent for table in tables):
        own = by_folder[folder].get(f"CollectedData_{config.get('scorer')}")
        for table in [own] if own else by_folder[folder].values():
            marked += _read_table(table, names, faults)
    limbs = config.get("skeleton")
    limbs = [limb for limb in limbs if isinstance(limb, list)] if isinstance(limbs, list) else []
    return to_splits(path, marked, faults, names, limbs)


def _folder(table: Path) -> Path:
    return Path(os.path.abspath(table)).parent


def _read_config(path: Path, faults: Faults) -> dict[str, Any]:
    try:
        return read_yaml(path) if os.path.isfile(path) else {}
    except FeatherposeError as error:
        faults.note(path, f"gives no limbs, since it cannot be read ({error})")
        return {}


def _csv_rows(path: Path) -> _Rows:
    """What follows the first title is the separator, whichever a spreadsheet chose."""
    text = read_text(path)
    found = re.search(r'(?i)\bscorer *"? *([,;\t|])', text)
    separator = found[1] if found else ","
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [(f"{path}:{reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise FeatherposeError(f"{path}:{reader.line_num}: {error}") from error


def _read_table(path: Path, names: list[str], faults: Faults) -> Iterator[Marked]:
    """The labelled pictures. The table's points are added to `names`."""
    if path.suffix.lower() == ".csv":
        rows = [(place, row) for place, row in _csv_rows(path) if any(row)]
    else:
        rows = [(f"{path}: {row[0]}", row) for row in pandas_hdf.read_rows(path, _LEVELS)]
    titles = [next(filter(None, row)).lower() for _, row in rows]
    if not {"scorer", "bodyparts", "coords"} <= set(titles):
        raise FeatherposeError(
            f"{path}: not a DeepLabCut table, whose first rows are scorer, bodyparts and coords. "
            "From Label Studio, export as JSON; from SLEAP, give the .slp file."
        )
    columns = _columns(path, {t: rows[titles.index(t)][1] for t in _LEVELS if t in titles}, faults)
    names += (name for _, name in columns)
    first, last = min(map(min, columns.values())), max(map(max, columns.values()))
    width = len(rows[titles.index("coords")][1])
    body = [row for title, row in zip(titles, rows, strict=True) if title not in _LEVELS]
    body = body[titles.index("scorer") :]
    commas = _has_decimal_commas(path, [cell for _, row in body for cell in row[first:]])
    unlabelled = filled = 0
    for place, row in body:
        subjects: dict[str, Subject] = defaultdict(Subject)
        try:
            if len(row) <= last or any(row[width:]):
                raise ValueError(f"has {len(row)} cells, where the titles have {width}")
            for (individual, name), (i, j) in columns.items():
                x, y = _number(row[i], commas), _number(row[j], commas)
                if (x, y) in _FILLERS:
                    filled += 1
                elif x is not None and y is not None:
                    subjects[individual].points[name] = x, y
                elif x is not None or y is not None:
                    raise ValueError(f"{name!r} has only one of x and y")
        except ValueError as error:
            faults.error(place, str(error))
            continue
        if not subjects:
            unlabelled += 1
            continue
        written = "/".join(filter(None, row[:first]))
        below = "/".join(PureWindowsPath(written).parts[-2:])
        tried = places_of(below, _folder(path).parent)[:1]
        tried += places_of(PureWindowsPath(written).name, _folder(path))
        yield Marked(place, list(dict.fromkeys(tried)), list(subjects.values()))
    if filled:
        faults.mend(
            path, f"taking {counted(filled, 'point')} at (0, 0) or (-1, -1) as not labelled"
        )
    if unlabelled:
        faults.note(path, f"leaving out {counted(unlabelled, 'picture')} with no labelled point")


def _columns(
    path: Path, header: dict[str, list[str]], faults: Faults
) -> dict[tuple[str, str], tuple[int, int]]:
    """Where the x and the y of each individual's points are."""
    coords = [cell.lower() for cell in header["coords"]]
    if "likelihood" in coords and not is_table(path):
        raise FeatherposeError(
            f"{path}: holds a model's predictions, which are not labels. Give the project's folder."
        )
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    individuals = header.get("individuals", [""] * len(coords))
    for i, key in enumerate(zip(individuals, header["bodyparts"], strict=False)):
        if coords[i : i + 1] in (["x"], ["y"]):
            found[key].append(i)
    whole = all(sorted(coords[i] for i in pair) == ["x", "y"] for pair in found.values())
    if not found or not whole or 2 * len(found) != coords.count("x") + coords.count("y"):
        raise FeatherposeError(f"{path}: each bodypart needs one column of x and one of y")
    unique = [name for individual, name in found if individual == "single"]
    if unique and len(unique) < len(found):
        faults.note(path, f"leaving out the points that belong to no animal: {', '.join(unique)}")
        found = {key: pair for key, pair in found.items() if key[0] != "single"}
    return {key: (i, j) if coords[i] == "x" else (j, i) for key, (i, j) in found.items()}


def _has_decimal_commas(path: Path, cells: list[str]) -> bool:
    marked = [cell for cell in cells if "." in cell or "," in cell]
    if marked and all(re.fullmatch(r"[1-9][.,]\d{3}", cell) for cell in marked):
        raise FeatherposeError(
            f"{path}: the mark in {marked[0]!r} may be a decimal one, or separate thousands. Save "
            "the table with no separators of thousands."
        )
    return not any("." in cell for cell in marked)


def _number(cell: str, decimal_commas: bool) -> float | None:
    if cell.lower() in _EMPTY:
        return None
    try:
        return float(cell.replace(",", ".") if decimal_commas else cell)
    except ValueError:
        raise ValueError(
            f"{cell!r} is not a number. If a spreadsheet saved this table, save it with one kind "
            "of decimal mark, and no separators of thousands"
        ) from None
