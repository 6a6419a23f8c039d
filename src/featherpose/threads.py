"""Working on a stream of items in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import ContextVar
from itertools import chain, repeat, takewhile

import cv2

QUEUE = 2
"""Frames between two threads, to even out their bursts."""

helpers_idle = ContextVar("helpers_idle", default=False)
"""True for work that `shared_out` runs alone, and which may therefore use its helpers' cores."""


def keep_opencv_to_one_thread() -> None:
    """For a process that is ours alone. OpenCV's idle threads spin on cores that have work."""
    cv2.setNumThreads(0)


def in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Generator[Result]:
    """A lazy `map` that takes up to `ahead` items early. An error comes in its item's turn."""
    pending, remaining = deque[Future[Result]](), iter(items)
    refused: Iterable[Item] = ()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                try:
                    item = next(remaining)
                except StopIteration:
                    break
                except Exception as error:
                    pending.append(Future())
                    pending[-1].set_exception(error)
                    break
                try:
                    pending.append(pool.submit(work, item))
                except RuntimeError:  # no pool takes work once the main thread has ended
                    refused = chain([item], remaining)
                    break
                if len(pending) > ahead or pending[0].done():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
            yield from map(work, refused)
        finally:
            for future in pending:
                future.cancel()


def prefetched[Value](values: Iterator[Value], early: bool) -> Generator[Value]:
    """Fetch the next few values in a thread while the caller works on this one, if `early`."""
    if not early:
        yield from values
        return
    with closing(in_order(lambda _: next(values, None), repeat(None), 1, QUEUE)) as coming:
        yield from takewhile(lambda value: value is not None, coming)


def shared_out[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], helpers: ThreadPoolExecutor | None
) -> list[Result]:
    """A `map` in which the caller does whatever the helpers have not begun.

    So it also ends when they are busy, or gone, as after a fork or once the main thread has ended.
    """
    if helpers is None:
        return list(map(work, items))
    if len(items) == 1:
        token = helpers_idle.set(True)
        try:
            return [work(items[0])]
        finally:
            helpers_idle.reset(token)
    offered: dict[int, Future[Result]] = {}
    with suppress(RuntimeError):
        for i in range(len(items) - 1, 0, -1):
            offered[i] = helpers.submit(work, items[i])
    own = {i: work(item) for i, item in enumerate(items) if i not in offered or offered[i].cancel()}
    return [own[i] if i in own else offered[i].result() for i in range(len(items))]
