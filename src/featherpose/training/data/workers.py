"""Spreading work over processes, with large arrays coming back through shared memory."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

from featherpose.threads import keep_opencv_to_one_thread


class _Calls(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __getitem__(self, item: Any) -> Any:
        return self.function(item)


def _unchanged(result: Any) -> Any:
    return result


def _one_thread(_: int) -> None:
    keep_opencv_to_one_thread()


def parallel_map(
    function: Callable[[Any], Any], items: Iterable[Any], workers: int
) -> Iterator[Any]:
    """Lazy and in order. With no workers, it runs here. Only tensors use shared memory."""
    if not workers:
        return map(function, items)
    gc.collect()  # a forked worker that collects a tensor on a GPU dies of it
    loader = DataLoader(
        _Calls(function),
        None,
        sampler=items,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_one_thread,
        # Only forked workers share the decoded pictures.
        multiprocessing_context="fork" if sys.platform == "linux" else None,
    )
    return iter(loader)
