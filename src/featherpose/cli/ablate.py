from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from featherpose.cli.shared import Changes, Data, Device, Extra, Threads, parse_changes
from featherpose.cli.train import keep_freed_memory


def ablate(
    paper: Annotated[str, Argument(help="ghostpose or bdenet.")],
    data: Data,
    out: Annotated[Path, Option(help="The folder for the runs, table and plots.")],
    full: Annotated[bool, Option("--full", help="The paper's size, recipe and epochs.")] = False,
    samples: Annotated[int | None, Option(help="Samples for each row.")] = None,
    changes: Changes = None,
    extra: Extra = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Train and score the rows of a paper's ablation. Run it again to go on after a stop."""
    from featherpose.training import ablation

    keep_freed_memory()
    print(
        ablation.ablate(
            paper,
            data,
            out,
            full=full,
            samples=samples,
            changes=parse_changes(changes),
            extra=extra or (),
            device=device,
            threads=threads,
        )
    )
