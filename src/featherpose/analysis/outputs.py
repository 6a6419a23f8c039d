"""The files of an analysis. They take the input's name, numbered so as to overwrite nothing."""

import csv
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from featherpose.analysis import opensim, report, tables
from featherpose.analysis.movement import Data, Movement
from featherpose.analysis.reading import Recording
from featherpose.files import numbered, write_json
from featherpose.formats.table import write_csv

MOST_SHOWN = 10
"""The people who are in the report, and get OpenSim's files. The JSON and CSV hold everybody."""

_LONGEST_NAME = 200  # bytes, which leaves room for an ending


def write_outputs(
    out: Path,
    scratch: Path,
    summary: Data,
    movements: Iterable[Movement],
    recording: Recording,
) -> None:
    """Adds `people` and `files` to the summary. Files move from `scratch` once all are whole."""
    drafts = scratch / "drafts"
    drafts.mkdir()
    people, plotted = summary["people"], list[str]()
    metres = False  # only the first person can have a height
    for movement in movements:
        metres = metres or movement.unit == "m"
        with (drafts / "analysis.csv").open("a", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(tables.frame_rows(movement, not people, metres))
        people.append(movement.summary())
        if len(people) <= MOST_SHOWN:
            plotted.append(report.plotted(movement, summary["frames"]))
            opensim.write_trc(drafts / f"person-{movement.series.id}.trc", movement)
            if any(np.isfinite(angle.degrees).any() for angle in movement.angles.values()):
                opensim.write_mot(drafts / f"person-{movement.series.id}.mot", movement)
    events = {"repetitions": tables.repetition_rows(people), "steps": tables.step_rows(people)}
    for name, rows in events.items():
        if rows:
            write_csv(drafts / f"{name}.csv", rows)
    assert recording.size is not None
    clip = _small_clip(scratch / "clip.mp4", summary, recording)
    drawing = report.drawing(recording.skeleton, recording.size)
    report.write(drafts / "report.html", summary, plotted, drawing, clip)

    endings = sorted(os.listdir(drafts), key=lambda ending: (ending != "report.html", ending))
    endings.append("analysis.json")
    base = _claim(out, Path(summary["source"]), endings)
    summary["files"] = [str(out / f"{base}.{ending}") for ending in endings]
    write_json(drafts / "analysis.json", summary, indent=1)
    for ending, path in zip(endings, summary["files"], strict=True):
        (drafts / ending).replace(path)


def _small_clip(path: Path, summary: Data, recording: Recording) -> Path | None:
    start, end = summary["start"], summary["end"]
    if end - start > report.LONGEST_CLIP:
        reason = f"The clip is longer than {report.LONGEST_CLIP / 60:g} minutes"
    else:
        reason = "The clip that these results came from has moved or changed"
        if recording.clip and recording.size:
            frames = recording.pictures(start, end)
            if report.write_clip(path, frames, recording.size, start, end):
                return path
    summary["notes"].append(f"{reason}, so the report shows the skeleton alone.")
    return None


def _claim(out: Path, source: Path, endings: list[str]) -> str:
    """A name whose files are all free. Of two commands, the one that creates its JSON has it."""
    stem = source.resolve().name if source.is_dir() else source.stem
    stem = stem.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore").replace("?", "_")
    for base in numbered(stem or "clip"):
        if not any(os.path.lexists(out / f"{base}.{ending}") for ending in endings):
            with suppress(FileExistsError):
                (out / f"{base}.analysis.json").touch(exist_ok=False)
                return base
    raise AssertionError
