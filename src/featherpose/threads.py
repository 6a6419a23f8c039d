"""Working on a stream of items in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Generator[Result, None, None]:
    """A lazy `map` that takes up to `ahead` items early. An error comes in its item's turn."""
    pending, remaining = deque[Future[Result]](), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                try:
                    pending.append(pool.submit(work, next(remaining)))
                except StopIteration:
                    break
                except Exception as error:
                    pending.append(Future())
                    pending[-1].set_exception(error)
                    break
                if len(pending) > ahead or pending[0].done():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
