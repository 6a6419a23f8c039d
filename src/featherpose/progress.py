"""Messages and progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_LINE_SECONDS = 10

Show = Callable[[float, str], None]
"""Takes how much is done, and a few words on it."""


def say(message: str) -> None:
    _console.print(message)


@contextmanager
def progress_bar(title: str, total: float | None, shown: bool = True) -> Iterator[Show]:
    """A bar on a terminal, and a line every ten seconds in a log."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[words]}", markup=False),
    )
    live = shown and _console.is_terminal
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total, words="")
    printed = time.monotonic()

    def show(done: float, words: str) -> None:
        nonlocal printed
        bar.update(task, completed=done, words=words)
        if shown and not live and time.monotonic() - printed > _LINE_SECONDS:
            printed = time.monotonic()
            say(f"{title}: {done / total:.0%}, {words}" if total else f"{title}: {words}")

    try:
        if live:
            bar.start()
        yield show
    finally:
        if live:
            bar.stop()
