"""Joint angles as a CSV, and as a plot over time for each person."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from featherpose.files import write_bytes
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
    plot = None
    for id in sorted(series, key=lambda id: -len(series[id]))[:MOST_PLOTS]:
        table = np.array(series[id]).reshape(-1, 3 + len(names))
        if np.isfinite(table[:, 3:]).any():
            plot = plot or _Plot(names)
            title = f"{printable(Path(results.source).name, 'Clip')}, person {id}"
            plot.save(folder / f"person-{id}.png", title, table[:, 1], table[:, 3:])


class _Plot:
    """One figure serves everybody. What they share is drawn once, as that takes longest."""

    def __init__(self, names: list[str]) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        parts = list(dict.fromkeys(name.split("_")[1] for name in names))
        height = 1.1 + 1.7 * len(parts)
        self._figure = figure = Figure(figsize=(9, height), dpi=100)
        margins = {"left": 0.075, "right": 0.985, "bottom": 0.6 / height, "top": 1 - 0.45 / height}
        grid = margins | {"hspace": 0.1}
        self._axes = figure.subplots(len(parts), sharex=True, squeeze=False, gridspec_kw=grid)[:, 0]
        self._lines = []
        for side, part in (name.split("_") for name in names):
            plot = self._axes[parts.index(part)]
            colour = tuple(0.9 * channel / 255 for channel in COLOURS[side])
            self._lines += plot.plot([], [], color=colour, label=side, marker=".", markersize=2)
            plot.set(ylim=(-5, 185), yticks=range(0, 181, 45))
            plot.set_ylabel(f"{part} (degrees)")
            plot.yaxis.set_label_coords(-0.05, 0.5)
            plot.grid(True, "major", "y", alpha=0.3)
            plot.xaxis.set_visible(False)
        figure.legend(*self._axes[0].get_legend_handles_labels(), loc="lower right", ncols=2)
        self._rules = [plot.plot([], [], color="0.9", linewidth=0.8)[0] for plot in self._axes]
        self._canvas = FigureCanvasAgg(figure)
        self._canvas.draw()
        self._shared = self._canvas.copy_from_bbox(figure.bbox)
        self._axes[-1].xaxis.set(visible=True, label_text="time (s)")
        self._axes[-1].xaxis.set_label_coords(0.5, -0.2)

    def save(self, path: Path, title: str, times: Array, angles: Array) -> None:
        margin = max(0.03 * np.ptp(times), 0.02)
        self._axes[0].set_xlim(times[0] - margin, times[-1] + margin)
        # Break the lines wherever the person was out of sight.
        steps = np.diff(times)
        gaps = np.flatnonzero(steps > 2.5 * np.median(steps if len(steps) else 0)) + 1
        for line, values in zip(self._lines, angles.T, strict=True):
            line.set_data(np.insert(times, gaps, np.nan), np.insert(values, gaps, np.nan))
        clock = self._axes[-1].xaxis
        ticks = clock.get_ticklocs()
        for rule in self._rules:
            rule.set_data(np.repeat(ticks, 3), np.tile([-2, 182, np.nan], len(ticks)))
        heading = self._figure.suptitle(f"{title}: angles in the picture plane", parse_math=False)
        self._canvas.restore_region(self._shared)
        for artist in (*self._rules, *self._lines, clock, heading):
            self._figure.draw_artist(artist)
        pixels = cv2.cvtColor(np.asarray(self._canvas.buffer_rgba()), cv2.COLOR_RGBA2BGR)
        write_bytes(path, cv2.imencode(".png", pixels)[1].tobytes())
