"""The plot of accuracy against a cost, and users' names in plots."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from featherpose.files import atomic

_LONGEST_NAME = 50  # characters


def printable(name: str, otherwise: str) -> str:
    """The name, shortened to fit a title, or `otherwise` if the plot's font lacks its letters."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    letters = get_font(findfont(FontProperties())).get_charmap()
    name = unicodedata.normalize("NFC", name)
    if not all(ord(letter) in letters for letter in name):
        return otherwise
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def scatter(path: Path, points: Mapping[str, ArrayLike], x_title: str, y_title: str) -> None:
    """Each name has a point (x, y), or a curve through several."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    plot = figure.subplots()
    for (name, point), marker in zip(points.items(), "osD^vP*Xh" * len(points), strict=False):
        x, y = np.reshape(point, (-1, 2)).T
        line = "-" if len(x) > 1 else ""
        plot.plot(x, y, marker=marker, markersize=8, linestyle=line, label=name, clip_on=False)
    plot.set_xlabel(x_title, parse_math=False)
    plot.set_ylabel(y_title, parse_math=False)
    plot.update_datalim([(0, 0)])
    plot.margins(0.08)
    plot.set(xlim=0, ylim=0)
    plot.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=110)
