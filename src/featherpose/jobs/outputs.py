"""The settings of a prediction job, and the files that each input gets."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from featherpose.errors import FeatherposeError, require_extra
from featherpose.files import naming, owning
from featherpose.formats import angles, coco, deeplabcut, openpose, sleap, table, yolo
from featherpose.formats.results import Results, read_results
from featherpose.geometry import Size
from featherpose.skeleton import Skeleton

FORMATS = ("json", "csv", "angles", "coco", "openpose", "dlc", "sleap", "yolo")

Writer = Callable[[Path, Results], None]

# For each format, the endings of its files and what makes them from our own results. A job's
# pictures share one COCO file, and a clip's CSV is written as the clip goes by.
_PICTURE: dict[str, dict[str, Writer]] = {
    "csv": {".csv": table.write},
    "angles": {".angles.csv": angles.write},
    "openpose": {"_keypoints.json": openpose.write},
    "yolo": {".txt": yolo.write},
}
_CLIP: dict[str, dict[str, Writer]] = {
    "angles": {".angles.csv": angles.write, ".angles": angles.write_plots},
    "coco": {".coco.json": coco.write},
    "sleap": {".slp": sleap.write},
    "yolo": {".yolo": yolo.write},
}


@dataclass(frozen=True)
class Settings:
    """All that decides the content of the outputs, besides the model."""

    min_score: float
    max_people: int
    size: int | None
    picture_formats: tuple[str, ...]
    clip_formats: tuple[str, ...]
    draw: bool
    smooth: bool
    every_frame: bool
    fps: float | None
    start: float | None
    end: float | None
    people: tuple[int, ...]  # the track ids for formats with room for each, or none for all

    def __post_init__(self) -> None:
        if "sleap" in self.clip_formats:
            require_extra("labels", "sleap_io")

    def writers(self, clip: bool) -> dict[str, Writer]:
        by_person: dict[str, dict[str, Writer]] = {
            "openpose": {openpose.FOLDER_ENDING: partial(openpose.write, people=self.people)},
            "dlc": {".dlc.csv": partial(deeplabcut.write, people=self.people)},
        }
        known, wanted = (
            (_CLIP | by_person, self.clip_formats) if clip else (_PICTURE, self.picture_formats)
        )
        return {ending: write for name in wanted for ending, write in known.get(name, {}).items()}

    def endings(self, clip: bool) -> list[str]:
        """Of all the files of one input, with our own results first."""
        own, drawing = ([".jsonl", ".csv"], [".mp4"]) if clip else ([".json"], [".jpg"])
        return own + drawing * self.draw + list(self.writers(clip))


@dataclass(frozen=True, slots=True)
class Item:
    """One input, and the path that its outputs' endings are added to."""

    source: str  # as the user gave it
    location: str  # the same, but good from any working folder
    clip: bool
    base: str
    job: str  # a digest of the input, the model and the settings
    finished: bool = False

    def output(self, ending: str) -> Path:
        return Path(self.base + ending)

    @property
    def results(self) -> Path:
        return self.output(".jsonl" if self.clip else ".json")

    @property
    def unfinished(self) -> Path:
        """Lies beside the outputs from before the first is begun until the last is whole."""
        return self.output(".unfinished")

    @property
    def made_by(self) -> str | None:
        """The job whose results lie here. They are the first output to be written."""
        with suppress(FeatherposeError):
            return read_results(self.results).job
        return None

    def state(self, settings: Settings) -> Literal["free", "begun", "finished", "taken"]:
        """Of the outputs' name, for this job."""
        there = [os.path.lexists(self.base + ending) for ending in settings.endings(self.clip)]
        if not any(there):
            return "free"
        if self.made_by != self.job:
            return "taken"
        if self.unfinished.exists():
            return "begun"
        return "finished" if all(there) else "taken"  # the user may have edited what is left

    @contextmanager
    def writing(self, settings: Settings) -> Iterator[None]:
        """Own the outputs, which count as finished only if the block ends well."""
        base = Path(self.base)
        with owning(base.parent, base.name), naming(base):
            if self.state(settings) == "taken":
                raise FeatherposeError(
                    f"{self.source}: another command has just taken the name of its outputs. "
                    "Run again."
                )
            self.unfinished.touch()
            yield
            self.unfinished.unlink()

    def new_results(self, size: Size, skeleton: Skeleton, settings: Settings) -> Results:
        return Results(self.results, self.source, size, skeleton, self.job, settings.draw)

    def failure(self, error: Exception) -> FeatherposeError:
        """Whatever went wrong with this input, as one line that names it as the user did."""
        if isinstance(error, FeatherposeError):
            return FeatherposeError(str(error).replace(self.location, self.source, 1))
        return FeatherposeError(f"{self.source}: failed unexpectedly ({error!r})")

    def derive(self, results: Results, settings: Settings) -> None:
        for ending, write in settings.writers(self.clip).items():
            write(self.output(ending), results)


def is_drawing(path: Path) -> bool:
    """Whether a picture or a video is one that `predict` drew, as the results beside it say."""
    if path.suffix == ".png" and path.parent.suffix == ".angles":
        return path.parent.with_suffix(".jsonl").exists()
    if ending := {".jpg": ".json", ".mp4": ".jsonl"}.get(path.suffix):
        results = path.with_suffix(ending)
        with suppress(FeatherposeError, OSError):
            written = results.stat().st_mtime_ns
            drawn = read_results(results).drawn
            # Results of 0.1.0 do not say, but a drawing is made after them, and a source before.
            return path.stat().st_mtime_ns >= written if drawn is None else drawn
    return False
