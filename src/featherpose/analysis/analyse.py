"""`analyse`: from a clip or its stored results to measures, files and a report."""

import itertools
import tempfile
from pathlib import Path

from featherpose.analysis.body import is_human
from featherpose.analysis.movement import Data, Movement, plain
from featherpose.analysis.outputs import write_outputs
from featherpose.analysis.reading import Recording, open_recording
from featherpose.analysis.tracks import Tracks
from featherpose.errors import FeatherposeError, check_number, unknown
from featherpose.files import SCRATCH, PathLike, check_folder, check_path, header, naming
from featherpose.media.timing import Span
from featherpose.model import Model
from featherpose.progress import progress_bar

VERSION = 1

LEAST_SECONDS = 0.5
"""Somebody who is seen for less is listed, and measured only if asked for by id."""

_CLOCKS = {
    "guessed": "The clip states no frame rate, so times and speeds rest on a guess. Give --fps.",
    "capture": "The clip is in slow motion. Times and speeds are real ones, and not a player's.",
}
_TALLEST_HUMAN, _TALLEST_ANIMAL = 2.8, 10.0  # metres; more is centimetres or feet by mistake


def analyse(
    source: PathLike,
    out: PathLike | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
    person: int | None = None,
    height: float | None = None,
    model: PathLike | Model = "default",
    fps: float | None = None,
) -> Data:
    """Measure the movement in a clip, or in the .jsonl results that `predict` stored.

    Gives what the command prints as JSON: `people`, with the main subject first. `height` is the
    first one's in metres. With `out`, the report and the tables are written into that folder. A
    damaged source is analysed as far as it can be read, and then raises.
    """
    path, out = check_path("source", source), None if out is None else check_path("out", out)
    if person is not None:
        check_number("person", person)
    recording = open_recording(path, Span.checked(start, end), model, fps)
    tallest = _TALLEST_HUMAN if is_human(recording.skeleton) else _TALLEST_ANIMAL
    if height is not None and not 0 < check_number("height", height) <= tallest:
        raise FeatherposeError(f"height is in metres, such as 1.75, but is {height}.")
    with naming(out or tempfile.gettempdir()):
        if out is not None and not check_folder(out):
            out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=out) as folder:
            tracks = Tracks(recording.skeleton, Path(folder))
            damage = _collect(recording, tracks, path)
            ids = _chosen(tracks, person)
            summary = _opening(path, recording.clock, tracks, ids, height, damage)
            # One height fits one person.
            heights = itertools.chain([height], itertools.repeat(None))
            movements = map(Movement, map(tracks.series, ids), heights)
            if out is None:
                summary["people"] = [movement.summary() for movement in movements]
            else:
                write_outputs(out, Path(folder), summary, movements, recording)
    if damage:
        kept = f"\nWhat could be read is analysed in {summary['files'][0]}." if out else ""
        raise FeatherposeError(f"{damage}{kept}") from damage
    return summary


def _collect(recording: Recording, tracks: Tracks, path: Path) -> FeatherposeError | None:
    """Gives the error that cut the frames short, if there was one after some of them."""
    try:
        with progress_bar(str(path), None) as show:
            for frame in recording.frames:
                tracks.add(frame)
                if frame.image is not None:
                    recording.size = frame.image.shape[1], frame.image.shape[0]
                show(0, f"{frame.time:.0f} s")
    except FeatherposeError as error:
        if not tracks.times:
            raise
        return error
    if len(tracks.times) < 2:
        raise FeatherposeError(f"{path}: movement takes more than one frame. Give a clip.")
    return None


def _chosen(tracks: Tracks, person: int | None) -> list[int]:
    if person is not None:
        if not tracks.ids:
            raise FeatherposeError(f"There is no person {person}: nobody was found.")
        if person not in tracks.ids:
            raise unknown("person", person, tracks.ids)
        return [int(person)]
    prominence = {
        series.id: series.prominence()
        for series in map(tracks.series, tracks.ids)
        if series.times[-1] - series.times[0] >= LEAST_SECONDS
    }
    return sorted(prominence, key=lambda id: -prominence[id])


def _opening(
    path: Path,
    clock: str | None,
    tracks: Tracks,
    ids: list[int],
    height: float | None,
    damage: Exception | None,
) -> Data:
    notes = [str(damage)] if damage else []
    notes += [_CLOCKS[clock]] if clock in _CLOCKS else []
    if not tracks.ids:
        notes.append("Nobody was found.")
    elif not ids:
        notes.append(f"Nobody was in view for {LEAST_SECONDS} s, so nothing is measured.")
    elif height and len(ids) > 1:
        notes.append(f"The height is taken as that of person {ids[0]}. Choose with --person.")
    return header("analysis", VERSION) | {
        "source": str(path),
        "clock": clock,
        "start": plain(tracks.times[0], 6),
        "end": plain(tracks.times[-1], 6),
        "frames": len(tracks.times),
        "ids": tracks.ids,
        "notes": notes,
        "people": [],
    }
