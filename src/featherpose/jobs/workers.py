"""Many inputs, in this process, in several, or on a Dask cluster."""

import importlib.util
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
)
from functools import partial
from typing import Any

from featherpose.errors import FeatherposeError, require_extra
from featherpose.inference.pipeline import Pipeline
from featherpose.jobs.clips import interrupted, predict_clip
from featherpose.jobs.outputs import Item, Settings
from featherpose.media.drawing import draw_on
from featherpose.media.images import read_image, write_image
from featherpose.model import Model, read_for_prediction
from featherpose.progress import say
from featherpose.threads import in_order, keep_opencv_to_one_thread

Outcome = str | FeatherposeError
"""A summary of what an input gave, or why it failed."""

Outcomes = Generator[tuple[Item, Outcome], None, None]
Opener = Callable[[], Model]

_LARGE = 8_000_000  # pixels
_FEW = 10  # pictures, for which opening the networks again would not pay
_large_picture = threading.Lock()


def predict_picture(pipeline: Pipeline, settings: Settings, item: Item) -> str:
    image, size = read_for_prediction(item.location, settings.size)
    most = settings.max_people
    found = pipeline.searching_at(settings.size)(image, size, settings.min_score, most + 1)
    with item.writing(settings):
        results = item.new_results(size, found.skeleton, settings)
        results.write_picture(poses := found[:most])
        if settings.draw:
            # Only one large picture is whole in memory at a time.
            with _large_picture if size[0] * size[1] > _LARGE else threading.Lock():
                whole = image if image.shape[1::-1] == size else read_image(item.location)
                write_image(item.output(".jpg"), draw_on(whole, poses))
        item.derive(results, settings)
    return f"{len(poses)} found" + ", and more beyond --max-people" * (len(found) > most)


def predict_item(
    model: Model, settings: Settings, item: Item, show: bool = False, watched: bool = True
) -> Outcome:
    if item.clip:
        return _outcome(item, lambda: predict_clip(model, settings, item, show, watched))
    return _outcome(item, lambda: predict_picture(model.pipeline, settings, item))


def _outcome(item: Item, work: Callable[[], str]) -> Outcome:
    try:
        return work()
    except Exception as error:  # whatever one input does to a decoder, the others go on
        return item.failure(error)


def _predict_remotely(model: Opener, settings: Settings, item: Item) -> Outcome:
    return predict_item(model(), settings, item, watched=False)


def in_this_process(model: Model, settings: Settings, items: Sequence[Item]) -> Outcomes:
    """Many pictures get a thread each."""
    pipeline = model.streams if len(items) > _FEW else model.pipeline

    def work(item: Item) -> tuple[Item, Outcome]:
        return item, _outcome(item, lambda: predict_picture(pipeline, settings, item))

    return in_order(work, items, model.threads, 4 * model.threads)


def in_processes(
    model: Opener, settings: Settings, items: Iterable[Item], workers: int
) -> Outcomes:
    def start() -> Executor:
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)

    work = partial(_predict_remotely, model, settings)
    return _run(start, work, items, 4 * workers, (BrokenExecutor,))


def _start_worker() -> None:
    keep_opencv_to_one_thread()
    # Pictures in hand are finished, and a clip ends with its files whole.
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def on_cluster(
    model: Opener, settings: Settings, items: Iterable[Item], scheduler: str
) -> Outcomes:
    """Every worker must see the model, the inputs and the outputs at the same paths."""
    require_extra("dask", "distributed")
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FeatherposeError(f"{scheduler}: no Dask scheduler answers there") from error
    with client:
        try:
            _check_cluster(client, scheduler)
            slots = 4 * max(4, sum(client.nthreads().values()))
            start = partial(client.get_executor, pure=False)
            work = partial(_predict_remotely, model, settings)
            yield from _run(start, work, items, slots, (KilledWorker,))
        except FeatherposeError:
            raise
        except Exception as error:  # Dask's errors share no base class
            raise FeatherposeError(
                f"{scheduler}: the cluster failed ({error!r:.200}). A rerun skips what is finished."
            ) from error


def _check_cluster(client: Any, scheduler: str) -> None:
    """The scheduler unpickles each task too. The question that is sent needs nothing of ours."""
    question = partial(importlib.util.find_spec, "featherpose")
    answers = {"the scheduler": client.run_on_scheduler(question)} | client.run(question)
    if lacking := [place for place, found in answers.items() if found is None]:
        raise FeatherposeError(
            f"{scheduler}: featherpose is not installed on {', '.join(lacking)}. The scheduler and "
            "every worker need it."
        )
    if len(answers) == 1:
        say(f"{scheduler}: has no workers yet. Waiting for one.")


def _run(
    start: Callable[[], Executor],
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    in_flight: int,
    deaths: tuple[type[Exception], ...],
) -> Outcomes:
    """Outcomes in order, with a bounded number in flight.

    When a worker dies, the inputs then in flight are tried again one at a time, so that only an
    input that kills a worker by itself is lost.
    """
    fresh, suspects = iter(items), deque[Item]()
    while True:
        flying = deque[Future[Outcome]]()
        pool, alone, item = start(), False, None
        try:
            while suspects:
                alone, item = True, suspects.popleft()
                yield item, pool.submit(work, item).result()
            alone = False
            for item in fresh:
                suspects.append(item)
                flying.append(pool.submit(work, item))
                if len(flying) >= in_flight:
                    outcome = flying.popleft().result()
                    yield suspects.popleft(), outcome
            for future in flying:
                outcome = future.result()
                yield suspects.popleft(), outcome
            return
        except deaths:
            if alone and item:
                yield (
                    item,
                    FeatherposeError(f"{item.source}: its worker died, perhaps out of memory"),
                )
        finally:
            for future in flying:
                future.cancel()
            pool.shutdown()
