"""Joint angles as a CSV, and as a plot over time for each person."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from featherpose.files import atomic
from featherpose.formats.results import Results
from featherpose.formats.table import Row, person_ids, write_csv
from featherpose.geometry import Array
from featherpose.media.drawing import COLOURS
from featherpose.plots import printable
from featherpose.poses import Poses

MOST_PLOTS = 50
"""Only the people seen in the most frames get a plot. The CSV holds everybody."""


def joints(results: Results) -> list[str]:
    return list(Poses.empty(results.skeleton).angles())


def _measurements(results: Results) -> Iterator[list[float]]:
    for frame in results:
        angles = frame.poses.angles().values()
        for i, id in enumerate(person_ids(frame)):
            yield [frame.index, frame.time, id, *(round(float(each[i]), 1) for each in angles)]


def write(path: Path, results: Results) -> None:
    def rows() -> Iterator[Row]:
        yield ["frame", "time", "id", *joints(results)]
        for row in _measurements(results):
            yield ["" if math.isnan(value) else value for value in row]

    write_csv(path, rows())


def write_plots(folder: Path, results: Results) -> None:
    names = joints(results)
    series: dict[float, array[float]] = defaultdict(lambda: array("d"))
    for row in _measurements(results):
        series[row[2]].extend(row)
    folder.mkdir(exist_ok=True)
    for id in sorted(series, key=lambda id: -len(series[id]))[:MOST_PLOTS]:
        table = np.array(series[id]).reshape(-1, 3 + len(names))
        if np.isfinite(table[:, 3:]).any():
            _plot(
                folder / f"person-{id}.png",
                f"{printable(Path(results.source).name, 'Clip')}, person {id}",
                table,
                names,
            )


def _plot(path: Path, title: str, table: Array, names: list[str]) -> None:
    from matplotlib.figure import Figure

    # Break the lines wherever the person was out of sight.
    steps = np.diff(table[:, 1])
    gaps = np.flatnonzero(steps > 2.5 * np.median(steps if len(steps) else 0)) + 1
    table = np.insert(table, gaps, np.nan, axis=0)
    parts = list(dict.fromkeys(name.split("_")[1] for name in names))
    figure = Figure(figsize=(9, 1.1 + 1.7 * len(parts)), layout="constrained")
    axes = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
    for name, values in zip(names, table[:, 3:].T, strict=True):
        side, part = name.split("_")
        plot = axes[parts.index(part)]
        colour = tuple(0.9 * channel / 255 for channel in COLOURS[side])
        plot.plot(table[:, 1], values, color=colour, label=side, marker=".", markersize=2)
        plot.set(ylabel=f"{part} (degrees)", ylim=(-5, 185), yticks=range(0, 181, 45))
        plot.grid(True, alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    axes[-1].set_xlabel("time (s)")
    figure.suptitle(f"{title}: angles in the picture plane", parse_math=False)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=100)
