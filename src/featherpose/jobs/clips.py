"""One clip, streamed from its source to its files. However it ends, what was done is kept."""

import csv
import json
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from featherpose.errors import FeatherposeError, require_extra
from featherpose.files import naming
from featherpose.formats import table
from featherpose.formats.results import Results, frame_line
from featherpose.geometry import Array
from featherpose.jobs.outputs import Item, Settings
from featherpose.media.camera import camera_number
from featherpose.media.drawing import draw
from featherpose.media.sources import read_frames
from featherpose.media.window import Window
from featherpose.model import Model
from featherpose.poses import Frame
from featherpose.progress import progress_bar
from featherpose.tracking.clip import track_clip

Value = TypeVar("Value")


class _Files:
    """The files that grow frame by frame."""

    def __init__(
        self, stack: ExitStack, results: Results, item: Item, settings: Settings, start: float
    ) -> None:
        self.results = results
        item.begin(settings)
        self._lines = stack.enter_context(item.results.open("w", encoding="utf-8", buffering=1))
        self._lines.write(json.dumps(results.opening()) + "\n")
        self._table = stack.enter_context(
            item.output(".csv").open("w", encoding="utf-8", newline="")
        )
        csv.writer(self._table).writerow(table.COLUMNS)
        self._video = None
        if settings.draw:
            from featherpose.media.video_writer import VideoWriter

            source = Path(item.location) if Path(item.location).is_file() else None
            self._video = VideoWriter(
                item.output(".mp4"), results.size, settings.fps, source, start
            )
            stack.callback(self._video.close)

    def write(self, frame: Frame, drawn: Array) -> None:
        self._lines.write(frame_line(frame))
        csv.writer(self._table).writerows(table.rows(frame))
        self._table.flush()
        if self._video:
            self._video.write(drawn, frame.time)


def predict_clip(model: Model, settings: Settings, item: Item, show: bool) -> str:
    """Gives a summary. Ctrl-C, or closing the window, is the normal end of a camera's clip."""
    require_extra("video", "av", "matplotlib")
    from featherpose.media.video_reader import count_frames

    live = camera_number(item.location) is not None
    total = count_frames(Path(item.source)) if Path(item.source).is_file() else None
    tracker = model.tracker(
        smooth=settings.smooth, min_score=settings.min_score, max_people=settings.max_people
    )
    files, count, people = None, 0, 0
    try:
        with naming(item.base), ExitStack() as stack:
            window = stack.enter_context(closing(Window(item.source))) if show else None
            report = stack.enter_context(progress_bar(item.source, total))
            frames = read_frames(item.source, settings.fps, settings.start, settings.end)
            frames = stack.enter_context(closing(_ahead(frames, not live)))
            for frame in track_clip(tracker, frames, live):
                image = frame.image
                assert image is not None
                if files is None:
                    size = image.shape[1], image.shape[0]
                    results = Results(item.results, item.source, size, model.skeleton, item.job)
                    start = frame.time if settings.start else 0.0
                    files = _Files(stack, results, item, settings, start)
                    write = _behind(stack, files.write)
                drawn = draw(image, frame.poses) if settings.draw or window else image
                write(frame, drawn)
                count, people = count + 1, max([people, *table.person_ids(frame)])
                report(frame.index + 1, f"{count:,} frames")
                if window:
                    window.show(drawn)
                    if not window.open:
                        raise KeyboardInterrupt
    except (FeatherposeError, KeyboardInterrupt) as stop:
        if not (live and files and isinstance(stop, KeyboardInterrupt)):
            with suppress(FeatherposeError, OSError):  # the first problem is the one to report
                if files:
                    item.derive(files.results, settings)
            raise
    assert files
    with naming(item.base):
        item.derive(files.results, settings)
        item.finish()
    return f"{count:,} frames, {people} tracks"


def _ahead(values: Iterator[Value], early: bool) -> Generator[Value, None, None]:
    """Fetch the next value while the caller works on this one, if `early`."""
    if not early:
        yield from values
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(values, None))
        while (value := coming.result()) is not None:
            coming = pool.submit(lambda: next(values, None))
            yield value


def _behind(
    stack: ExitStack, write: Callable[[Frame, Array], None]
) -> Callable[[Frame, Array], None]:
    """Write one frame while the next is predicted. Ctrl-C cannot land in the middle of a write."""
    pending: list[Future[None]] = []

    def wait() -> None:
        while pending:
            pending.pop().result()

    def submit(frame: Frame, drawn: Array) -> None:
        wait()
        pending.append(pool.submit(write, frame, drawn))

    pool = stack.enter_context(ThreadPoolExecutor(1))
    stack.callback(wait)
    return submit
