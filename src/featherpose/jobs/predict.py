"""A whole prediction job. One bad input costs nothing but itself."""

import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError, counted, unknown
from featherpose.files import SCRATCH, check_folder, naming, numbered, owning
from featherpose.formats import coco, openpose
from featherpose.formats.people import MOST_PEOPLE
from featherpose.formats.results import read_results
from featherpose.inference.runtime import available_cores
from featherpose.jobs.outputs import FORMATS, Item, Settings
from featherpose.jobs.plan import plan
from featherpose.jobs.workers import (
    Outcome,
    Outcomes,
    in_processes,
    in_this_process,
    on_cluster,
    predict_item,
)
from featherpose.media.sources import is_live
from featherpose.media.timing import Span, check_fps
from featherpose.model import Model, check_size, find_model
from featherpose.poses import Poses
from featherpose.progress import progress_bar, say


def predict(
    sources: Sequence[str],
    out: Path,
    *,
    model: str,
    formats: Sequence[str],
    min_score: float | None,
    max_people: int,
    size: int | None,
    draw: bool,
    smooth: bool,
    every_frame: bool,
    fps: float | None,
    start: float | None,
    end: float | None,
    people: Sequence[int],
    track: bool,
    show: bool,
    threads: int | None,
    backend: str | None,
    workers: int,
    scheduler: str | None,
) -> int:
    """Print one line an input, and give the number of inputs that failed."""
    path, runtime = find_model(model, threads, backend)
    loaded = Model(path, runtime._replace(spinning=False))  # decoding and encoding need cores too
    wanted = _checked_formats(formats, loaded)
    has_angles = bool(Poses.empty(loaded.skeleton).angles())
    settings = Settings(
        loaded.threshold(min_score, max_people),
        max_people,
        check_size(size),
        picture_formats=tuple(sorted(wanted - {"json", "coco", "dlc", "sleap"})),
        clip_formats=tuple(
            sorted(wanted - {"json", "csv"} | ({"angles"} if has_angles else set()))
        ),
        draw=draw,
        smooth=smooth,
        every_frame=every_frame,
        fps=check_fps(fps),
        start=start,
        end=end,
        people=tuple(sorted(set(people))),
    )
    Span.checked(start, end)
    if people and not wanted & {"dlc", "openpose"}:
        raise FeatherposeError("--person chooses whom --format dlc and openpose hold. Add either.")
    if len(settings.people) > MOST_PEOPLE:
        raise FeatherposeError(f"--person takes up to {MOST_PEOPLE} ids.")
    failed = 0

    def fail(error: FeatherposeError) -> None:
        nonlocal failed
        failed += 1
        say(str(error))

    check_folder(out)
    with naming(out):
        items = plan(sources, out, loaded, settings, track or fps is not None, fail)
    for_clips = {
        "--format dlc": "dlc" in wanted,
        "--format sleap": "sleap" in wanted,
        "--show": show,
        "--start": start is not None,
        "--end": end is not None,
        "--person": people,
    }
    asked = [option for option, given in for_clips.items() if given]
    if asked and items and not any(item.clip for item in items):
        raise FeatherposeError(f"{asked[0]} is for clips. For a folder of frames, add --track.")
    if finished := sum(item.finished for item in items):
        say(f"Skipping {counted(finished, 'input')} that these settings have finished in {out}.")

    def spread(todo: list[Item]) -> Outcomes:
        if scheduler:
            return on_cluster(loaded.opener(threads or 1), settings, todo, scheduler)
        count = min(workers, len(todo))
        share = threads or max(1, available_cores() // count)
        return in_processes(loaded.opener(share), settings, todo, count)

    def announce(item: Item, outcome: Outcome) -> None:
        if isinstance(outcome, FeatherposeError):
            fail(outcome)
        else:
            _announce(item, outcome, out, settings)

    def report(outcomes: Outcomes, title: str, count: int) -> None:
        with progress_bar(title, count) as progress, closing(outcomes):
            for done, (item, outcome) in enumerate(outcomes, 1):
                progress(done, f"{done:,} of {count:,}")
                announce(item, outcome)

    if todo := [item for item in items if not item.finished and not item.clip]:
        here = not scheduler and min(workers, len(todo)) == 1
        outcomes = in_this_process(loaded, settings, todo) if here else spread(todo)
        report(outcomes, "pictures", len(todo))
    if "coco" in wanted and (stills := [item for item in items if not item.clip]):
        try:
            print(_write_coco(stills, out))
        except FeatherposeError as error:
            fail(error)

    clips = [item for item in items if item.clip and not item.finished]
    files = [] if show else [item for item in clips if not is_live(item.source)]
    if files and (scheduler or min(workers, len(files)) > 1):
        report(spread(files), "clips", len(files))
        clips = [item for item in clips if is_live(item.source)]
    for item in clips:
        announce(item, predict_item(loaded, settings, item, show))
    return failed


def _checked_formats(formats: Sequence[str], model: Model) -> set[str]:
    names = {name.strip().lower() for given in formats for name in given.split(",")}
    wanted = {"dlc" if name == "deeplabcut" else name for name in names}
    for name in wanted.difference(FORMATS):
        raise unknown("format", name, FORMATS)
    if "openpose" in wanted:
        openpose.check(model.skeleton)
    if "angles" in wanted and not Poses.empty(model.skeleton).angles():
        raise FeatherposeError("Angles need named human joints, which this model does not have.")
    return wanted


def _announce(item: Item, summary: str, out: Path, settings: Settings) -> None:
    base = out / Path(item.base).relative_to(out.absolute())
    files = ", ".join(f"{base}{ending}" for ending in settings.endings(item.clip))
    print(f"{item.source}: {summary} -> {files}", flush=True)


def _write_coco(items: list[Item], out: Path) -> Path:
    """One file for all the pictures. An image's id is its name less the suffix, if those differ."""
    if any(item.unfinished.exists() for item in items):
        raise FeatherposeError(f"{out}: the COCO file waits for a rerun to finish every picture.")
    stems = [Path(item.source).stem for item in items]
    ids: Sequence[int | str] = [int(stem) if stem.isdecimal() else stem for stem in stems]
    if len(set(ids)) < len(ids):
        ids = [item.source for item in items]

    def records() -> Iterator[dict[str, Any]]:
        for item, id in zip(items, ids, strict=True):
            if item.made_by == item.job:
                [frame] = read_results(item.results)
                yield from coco.records(frame.poses, id, file_name=Path(item.source).as_posix())

    with owning(out, "coco-results"), naming(out):
        draft = out / f"{SCRATCH}coco-results.json"
        coco.write_records(draft, records())
        names = (out / f"{name}.json" for name in numbered("coco-results"))
        free = (p for p in names if not os.path.lexists(p) or filecmp.cmp(p, draft, False))
        return draft.replace(next(free))
