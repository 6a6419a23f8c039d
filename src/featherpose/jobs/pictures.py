"""Many pictures, in this process, in several, or on a Dask cluster."""

import importlib.util
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError, require_extra
from featherpose.jobs.outputs import Item, Settings
from featherpose.media.drawing import draw
from featherpose.media.images import read_image, write_image
from featherpose.model import Model, load, read_for_prediction
from featherpose.progress import say

Outcome = int | FeatherposeError
"""How many people a picture has, or why it failed."""

_LARGE = 8_000_000  # pixels
_networks, _large_picture, _loading = threading.Lock(), threading.Lock(), threading.Lock()


def predict_picture(
    model: Model, settings: Settings, item: Item, take_turns: bool = False
) -> Outcome:
    """With `take_turns`, one thread at a time is in the networks, while others read and write."""
    try:
        return _predict_picture(
            model, settings, item, _networks if take_turns else threading.Lock()
        )
    except Exception as error:  # whatever one picture does to a decoder, the others go on
        return item.failure(error)


def _predict_picture(model: Model, settings: Settings, item: Item, turn: threading.Lock) -> int:
    image, size = read_for_prediction(item.location)
    with turn:
        poses = model.pipeline(image, size, settings.min_score, settings.max_people)
    with item.writing(settings):
        results = item.new_results(size, model.skeleton, settings)
        results.write_picture(poses)
        if settings.draw:
            # Only one large picture is whole in memory at a time.
            with _large_picture if size[0] * size[1] > _LARGE else threading.Lock():
                whole = image if image.shape[1::-1] == size else read_image(item.location)
                write_image(item.output(".jpg"), draw(whole, poses))
        item.derive(results, settings)
    return len(poses)


@dataclass(frozen=True)
class RemoteModel:
    """Enough for another process to load the model, which it does once."""

    path: Path
    modified: int
    threads: int | None
    backend: str | None

    def predict(self, settings: Settings, item: Item) -> Outcome:
        with _loading:
            model = _load(self)
        return predict_picture(model, settings, item)


@lru_cache(maxsize=2)
def _load(remote: RemoteModel) -> Model:
    return load(remote.path, threads=remote.threads, backend=remote.backend)


def in_this_process(
    model: Model, settings: Settings, items: Iterable[Item]
) -> Iterator[tuple[Item, Outcome]]:
    work = partial(predict_picture, model, settings, take_turns=True)
    return _run(lambda: ThreadPoolExecutor(2), work, items, 4, ())


def in_processes(
    model: RemoteModel, settings: Settings, items: Iterable[Item], workers: int
) -> Iterator[tuple[Item, Outcome]]:
    def start() -> Executor:
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)

    return _run(start, partial(model.predict, settings), items, 4 * workers, (BrokenExecutor,))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent lets pictures in hand finish

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def on_cluster(
    model: RemoteModel, settings: Settings, items: Iterable[Item], scheduler: str
) -> Iterator[tuple[Item, Outcome]]:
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
            yield from _run(start, partial(model.predict, settings), items, slots, (KilledWorker,))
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
) -> Iterator[tuple[Item, Outcome]]:
    """Outcomes in order, with a bounded number in flight.

    When a worker dies, the pictures then in flight are tried again one at a time, so that only a
    picture that kills a worker by itself is lost.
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
