from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from featherpose.cli.shared import Changes, Data, Device, Extra, Threads, parse_changes
from featherpose.cli.train import keep_freed_memory


def ablate(
    paper: Annotated[str, Argument(metavar="NAME", help="ghostpose or bdenet.")],
    data: Data,
    out: Annotated[Path, Option(metavar="PATH", help="The folder for the runs, table and plots.")],
    full: Annotated[bool, Option("--full", help="The paper's size, recipe and epochs.")] = False,
    samples: Annotated[int | None, Option(metavar="N", help="Samples for each row.")] = None,
    rows: Annotated[
        str, Option(metavar="NAME", help="Only these rows, with commas between them.")
    ] = "",
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="Runs of each row.")] = None,
    boxes: Annotated[
        str | None, Option(metavar="NAME", help="Score on a detector's boxes: COCO results.")
    ] = None,
    flip_test: Annotated[bool, Option("--flip-test", help="Score with the flip test.")] = False,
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
            rows=rows.replace(",", " ").split(),
            seeds=seeds,
            boxes=boxes,
            flip_test=flip_test,
            changes=parse_changes(changes),
            extra=extra or (),
            device=device,
            threads=threads,
        )
    )
