from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from featherpose.cli.shared import Backend, ModelName, Threads
from featherpose.errors import FeatherposeError
from featherpose.jobs import predict as job
from featherpose.media.images import SAMPLE
from featherpose.model import MAX_PEOPLE


def predict(
    sources: Annotated[list[str] | None, Argument(metavar="SOURCE", hidden=True)] = None,
    model: ModelName = "default",
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write.")] = Path(
        "featherpose-out"
    ),
    format: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also write: csv, angles, coco, openpose, dlc, sleap or yolo."),
    ] = None,
    sample: Annotated[bool, Option("--sample", help="Use the photo that ships with us.")] = False,
    min_score: Annotated[
        float | None, Option(metavar="SCORE", help="Leave out poses that score less.")
    ] = None,
    max_people: Annotated[int, Option(metavar="N", help="Keep at most this many.")] = MAX_PEOPLE,
    size: Annotated[
        int | None,
        Option(metavar="PIXELS", help="Search at this long side. By default it suits the picture."),
    ] = None,
    draw: Annotated[bool, Option(help="Write the drawn picture or video.")] = True,
    smooth: Annotated[bool, Option(help="Smooth the points of a clip.")] = True,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Measure slow movement too in every frame of a file.")
    ] = False,
    track: Annotated[bool, Option("--track", help="Read each folder as one clip.")] = False,
    fps: Annotated[
        float | None,
        Option(metavar="RATE", help="The rate that every clip was filmed at. Implies --track."),
    ] = None,
    start: Annotated[
        float | None, Option(metavar="SECONDS", help="Begin each clip at this time.")
    ] = None,
    end: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop each clip before this time.")
    ] = None,
    person: Annotated[
        list[int] | None,
        Option(
            metavar="ID", help="A track for --format dlc and openpose to hold. May be repeated."
        ),
    ] = None,
    show: Annotated[bool, Option("--show", help="Show clips in a window. Q stops.")] = False,
    threads: Threads = None,
    backend: Backend = None,
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Processes to share the inputs among.")
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, to share them further.")
    ] = None,
) -> None:
    """Find poses, and write a drawing and JSON for each input.

    Each SOURCE is a picture, a folder, a video, or camera:0.
    """
    sources = [str(SAMPLE)] * sample + (sources or [])
    if not sources:
        raise FeatherposeError("Give a picture, a folder, a video or camera:0, or try --sample.")
    failed = job.predict(
        sources,
        out,
        model=model,
        formats=format or (),
        min_score=min_score,
        max_people=max_people,
        size=size,
        draw=draw,
        smooth=smooth,
        every_frame=every_frame,
        fps=fps,
        start=start,
        end=end,
        people=person or (),
        track=track,
        show=show,
        threads=threads,
        backend=backend,
        workers=workers,
        scheduler=scheduler,
    )
    raise Exit(1 if failed else 0)
