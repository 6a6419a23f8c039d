"""The settings of a prediction job, and the files that each input gets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from featherpose.errors import FeatherposeError
from featherpose.formats import angles, coco, deeplabcut, openpose, table, yolo
from featherpose.formats.results import Results, read_results

FORMATS = ("json", "csv", "angles", "coco", "openpose", "dlc", "yolo")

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
    "openpose": {".openpose": openpose.write},
    "dlc": {".dlc.csv": deeplabcut.write},
    "yolo": {".yolo": yolo.write},
}


@dataclass(frozen=True)
class Settings:
    """All that decides the content of the outputs, besides the model."""

    min_score: float
    max_people: int
    picture_formats: tuple[str, ...]
    clip_formats: tuple[str, ...]
    draw: bool
    smooth: bool
    fps: float
    start: float | None
    end: float | None

    def writers(self, clip: bool) -> dict[str, Writer]:
        known, wanted = (_CLIP, self.clip_formats) if clip else (_PICTURE, self.picture_formats)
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
    def marker(self) -> Path:
        """Holds the job's digest from before the first output is begun until the last is whole."""
        return self.output(".unfinished")

    @property
    def reserved_by(self) -> str | None:
        """The job that the marker names. One killed as it made the marker has reserved nothing."""
        with suppress(FileNotFoundError):
            return self.marker.read_bytes()[: len(self.job)].decode("latin-1") or None
        return None

    @property
    def made_by(self) -> str | None:
        """The job whose results lie here."""
        with suppress(FeatherposeError):
            return read_results(self.results).job
        return None

    def begin(self, settings: Settings) -> None:
        """Reserve the outputs, which another command may have taken since they were chosen."""
        self.marker.parent.mkdir(parents=True, exist_ok=True)
        # Of two commands that append at once, the first holds the marker.
        with self.marker.open("a", encoding="ascii") as file:
            if fresh := not file.tell():
                file.write(self.job)
        if self.reserved_by == self.job:
            there = (self.output(ending).exists() for ending in settings.endings(self.clip))
            if not fresh or not any(there) or self.made_by == self.job:
                return
            self.finish()
        raise FeatherposeError(
            f"{self.source}: another command has just taken the name of its outputs. Run again."
        )

    def finish(self) -> None:
        self.marker.unlink(missing_ok=True)

    def derive(self, results: Results, settings: Settings) -> None:
        for ending, write in settings.writers(self.clip).items():
            write(self.output(ending), results)
