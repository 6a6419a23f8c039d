"""The `featherpose` command. Each subcommand is one thin file."""

import gc
import io
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from featherpose.cli import (
    ablate,
    analyse,
    benchmark,
    check,
    evaluate,
    export,
    frames,
    models,
    predict,
    train,
)
from featherpose.errors import FeatherposeError
from featherpose.progress import say
from featherpose.threads import keep_opencv_to_one_thread

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(predict.predict)
app.command()(analyse.analyse)
app.command()(frames.frames)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(check.check)
app.command()(export.export)
app.command()(benchmark.benchmark)
app.command()(models.models)
app.command()(ablate.ablate)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("featherpose"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Find every person's joints in pictures and video."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the console lacks
    keep_opencv_to_one_thread()
    gc.freeze()  # what the imports made stays, so no collection need look through it
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(str(message))
            app(prog_name="featherpose")
    except FeatherposeError as error:
        say(str(error))
        sys.exit(1)
