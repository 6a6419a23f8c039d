from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from featherpose.cli.shared import Threads
from featherpose.jobs.frames import MOST_FRAMES, choose_frames
from featherpose.model import load


def frames(
    clips: Annotated[list[Path], Argument(metavar="CLIP", hidden=True)],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write. It must be new or empty.")],
    count: Annotated[
        int, Option(min=1, max=MOST_FRAMES, metavar="N", help="How many frames in all.")
    ] = 30,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Prefer the frames that it is unsure of, and add its guesses."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Choose varied frames of clips, to label in CVAT or Label Studio.

    Each CLIP is a video, or a folder of its frames.
    """
    loaded = None if model is None else load(model, threads=threads)
    raise Exit(1 if choose_frames(clips, count, out, loaded) else 0)
