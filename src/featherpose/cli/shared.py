"""Options and output that several commands share."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from typer import Option

from featherpose.errors import FeatherposeError

ModelName = Annotated[
    str,
    Option(metavar="NAME", help="A bundled model's name, a run, a model's folder or an ONNX file."),
]
Data = Annotated[Path, Option(metavar="PATH", help="A dataset: a folder, a label file or a zip.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="CPU threads. By default, the usable cores.")
]
Backend = Annotated[
    str | None,
    Option(metavar="NAME", help="onnxruntime (the default), onnxruntime-float, cuda or openvino."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cuda, mps or cpu.")]
Extra = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="A further dataset, in which only some people are labelled."),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a recipe's setting or a network's switch."),
]


def parse_changes(changes: Sequence[str] | None) -> dict[str, Any]:
    """Values are YAML, and `192x256` is a width and a height."""
    parsed = {}
    for change in changes or ():
        name, equals, text = (part.strip() for part in change.partition("="))
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise FeatherposeError(f"--set takes NAME=VALUE, but got {change!r}.")
        parsed[name.replace("-", "_")] = list(parse_size(text)) if name == "size" else value
    return parsed


def parse_size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:x(\d+))?", text)):
        raise FeatherposeError(f"A size is WIDTHxHEIGHT, such as 192x256, but got {text!r}.")
    return int(found[1]), int(found[2] or found[1])


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
