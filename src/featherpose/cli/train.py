import ctypes
import platform
from pathlib import Path
from typing import Annotated

from typer import Option

from featherpose.cli.shared import Changes, Device, Extra, Threads, parse_changes
from featherpose.progress import say


def train(
    out: Annotated[
        Path, Option(metavar="PATH", help="The run's folder, which then loads as a model.")
    ],
    data: Annotated[
        Path | None, Option(metavar="PATH", help="A dataset: a folder, a label file or a zip.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="X", help="Finish in about this time.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Or make this many passes.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Or see this many samples.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="By default, fine-tune the default model.")
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="NAME", help="A model to start from.")
    ] = None,
    changes: Changes = None,
    extra: Extra = None,
    teacher: Annotated[
        str | None,
        Option(metavar="NAME", help="A model that completes the labels, and labels --unlabelled."),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Photos or clips with no labels, or a JSON of their boxes."),
    ] = None,
    label_cache: Annotated[
        Path | None,
        Option(metavar="PATH", help="A folder for the teacher's labels, which runs can share."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    seed: Annotated[int | None, Option(metavar="N", help="0 by default.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    workers: Annotated[
        int | None, Option(min=0, metavar="N", help="Processes that make samples.")
    ] = None,
    compile: Annotated[
        bool, Option("--compile", help="Compile the step: slow to start, and fast on a GPU.")
    ] = False,
) -> None:
    """Train a model on labelled pictures."""
    from featherpose.training.train import train

    keep_freed_memory()
    try:
        train(
            data,
            out,
            minutes=minutes,
            epochs=epochs,
            samples=samples,
            recipe=recipe,
            settings=parse_changes(changes) | ({"start": start} if start else {}),
            extra=extra or (),
            teacher=teacher,
            unlabelled=unlabelled or (),
            label_cache=label_cache,
            resume=resume,
            seed=seed,
            device=device,
            threads=threads,
            workers=workers,
            compile=compile,
        )
    except KeyboardInterrupt:
        if (out / "settings.json").exists():
            say(f"Stopped. Go on with: featherpose train --out {out} --resume")
        raise
    print(out)


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and every training step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for trim_or_mmap_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_mmap_threshold, 2**31 - 1)
