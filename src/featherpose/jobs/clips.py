"""One clip, streamed from its source to its files. However it ends, what was done is kept."""

import csv
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path

from featherpose.errors import FeatherposeError, counted, require_extra
from featherpose.files import write_json
from featherpose.formats import table
from featherpose.formats.results import Results, frame_line
from featherpose.jobs.outputs import Item, Settings
from featherpose.media.drawing import draw, draw_on
from featherpose.media.picture_clips import is_animated
from featherpose.media.sources import describe_clip, is_live, read_frames
from featherpose.media.timing import Clock
from featherpose.media.window import Window
from featherpose.model import Model
from featherpose.poses import Frame
from featherpose.progress import progress_bar
from featherpose.threads import QUEUE, prefetched
from featherpose.tracking.clip import track_clip

interrupted = threading.Event()
"""Set in a worker process by Ctrl-C."""


class _Files:
    """The files that grow frame by frame."""

    def __init__(
        self, stack: ExitStack, results: Results, item: Item, clock: Clock, start: float
    ) -> None:
        self._slowed = clock.slowed
        write_json(item.results, results.opening())
        self._lines = stack.enter_context(item.results.open("a", encoding="utf-8", buffering=1))
        self._table = stack.enter_context(
            item.output(".csv").open("w", encoding="utf-8", newline="")
        )
        csv.writer(self._table).writerow(table.COLUMNS)
        self._video = None
        if results.drawn:
            from featherpose.media.video_writer import VideoWriter

            # The drawing plays as the source does. Sound would not fit another frame rate.
            path = Path(item.location)
            own_pace = clock.kind in ("file", "capture") and not is_animated(path)
            self._video = VideoWriter(
                item.output(".mp4"),
                results.size,
                clock.rate,
                path if own_pace else None,
                start * clock.slowed,
            )
            stack.callback(self._video.close)

    def write(self, frame: Frame) -> None:
        """It draws on the frame's own picture."""
        self._lines.write(frame_line(frame))
        csv.writer(self._table).writerows(table.rows(frame))
        self._table.flush()
        if self._video:
            assert frame.image is not None
            self._video.write(draw_on(frame.image, frame.poses), frame.time * self._slowed)


def predict_clip(model: Model, settings: Settings, item: Item, show: bool, watched: bool) -> str:
    """Gives a summary. Ctrl-C, or closing the window, is the normal end of a camera's clip."""
    require_extra("video", "av", "matplotlib")
    if interrupted.is_set():
        raise KeyboardInterrupt
    live = is_live(item.source)
    clock, total = describe_clip(item.source, settings.fps, retime=True)
    tracker = model.tracker(
        smooth=settings.smooth,
        min_score=settings.min_score,
        max_people=settings.max_people,
        size=settings.size,
    )
    frames = read_frames(item.source, settings.fps, settings.start, settings.end, retime=True)
    count, ids = 0, set()
    with ExitStack() as outer:
        window = outer.enter_context(closing(Window(item.source))) if show else None
        frames = outer.enter_context(closing(prefetched(frames, not live)))
        _, start, image = first = next(frames)  # so that what is no clip leaves nothing behind
        outer.enter_context(item.writing(settings))
        results = item.new_results(image.shape[1::-1], model.skeleton, settings)
        file_bytes = os.path.getsize(item.location) if os.path.isfile(item.location) else None
        results = replace(results, clock=clock.kind, source_bytes=file_bytes)
        try:
            with ExitStack() as stack:
                report = stack.enter_context(progress_bar(item.source, total, watched))
                files = _Files(stack, results, item, clock, start if settings.start else 0.0)
                write = _behind(stack, files.write, "angles" in settings.clip_formats)
                tracked = track_clip(tracker, chain([first], frames), live, settings.every_frame)
                for frame in tracked:
                    if window and frame.image is not None:
                        window.show(draw(frame.image, frame.poses))
                    write(frame)
                    count += 1
                    ids.update(table.person_ids(frame))
                    report(frame.index + 1, counted(count, "frame"))
                    if interrupted.is_set() or (window and not window.open):
                        raise KeyboardInterrupt
        except (FeatherposeError, KeyboardInterrupt) as stop:
            if not (live and count and isinstance(stop, KeyboardInterrupt)):
                with suppress(Exception):  # the first problem is the one to report
                    if count:
                        item.derive(results, settings)
                raise
        item.derive(results, settings)
    return f"{counted(count, 'frame')}, {counted(len(ids), 'track')}"


def _behind(
    stack: ExitStack, write: Callable[[Frame], None], plots: bool
) -> Callable[[Frame], None]:
    """Write frames while the next are predicted. Ctrl-C cannot land in the middle of a write."""
    pending: deque[Future[None]] = deque()

    def wait(most: int = 0) -> None:
        while len(pending) > most:
            pending.popleft().result()

    def after(earlier: Future[None] | None, frame: Frame) -> None:
        if earlier:
            earlier.result()  # nothing is written after a write that failed
        write(frame)

    def submit(frame: Frame) -> None:
        wait(QUEUE)
        pending.append(pool.submit(after, pending[-1] if pending else None, frame))

    pool = stack.enter_context(ThreadPoolExecutor(1))
    if plots:
        pool.submit(import_module, "matplotlib.figure")  # while no frame is ready
    stack.callback(wait)
    return submit
