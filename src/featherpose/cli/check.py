import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from featherpose.datasets import checks
from featherpose.datasets.contact_sheet import contact_sheet
from featherpose.datasets.opening import open_dataset
from featherpose.errors import counted
from featherpose.files import numbered
from featherpose.media.images import write_image


def check(
    path: Annotated[
        Path, Argument(metavar="PATH", help="A dataset: a folder, a label file or a zip.")
    ],
    out: Annotated[Path, Option(metavar="PATH", help="The folder for the contact sheet.")] = Path(
        "featherpose-out"
    ),
) -> None:
    """Say what a dataset holds and what is wrong with it, and draw some of its labels."""
    with open_dataset(path) as splits:
        checks.check(splits)
        levels = [fault.level for fault in splits.faults.found]
        print(*checks.summary(splits), *map(splits.describe, splits.faults.found), sep="\n")
        print(", ".join(counted(levels.count(level), level) for level in ("error", "warning")))
        if (sheet := contact_sheet(splits)) is not None:
            names = (out / f"{name}.jpg" for name in numbered(f"{path.resolve().stem}-labels"))
            target = next(name for name in names if not os.path.lexists(name))
            write_image(target, sheet)
            print(f"contact sheet: {target}")
    raise Exit(1 if "error" in levels else 0)
