"""An analysis as CSV: a row for each frame, each repetition or each step of each person."""

from collections.abc import Iterator

import numpy as np

from featherpose.analysis.movement import Data, Movement, plain
from featherpose.formats.table import Row, as_text
from featherpose.geometry import Array

_CHUNK = 2000  # rows
_DECIMALS = {"px": 2, "m": 4}


def frame_rows(movement: Movement, header: bool, metres: bool) -> Iterator[Row]:
    """Positions are from the picture's top left. `metres` adds columns in that unit."""
    body, series = movement.body, movement.series
    scales = {"px": 1.0} | (
        {"m": movement.scale if movement.unit == "m" else np.nan} if metres else {}
    )
    columns: dict[str, Array] = {"side_view": body.side_on} if body.human else {}
    for name, angle in movement.angles.items():
        columns |= {name: angle.degrees.round(1), f"{name}_filled": angle.filled}
    for k, name in enumerate(series.skeleton.names):
        path = body.points[:, k]
        for unit, scale in scales.items():
            values = np.round(
                scale * np.array([path.real, -path.imag, body.speeds[:, k]]), _DECIMALS[unit]
            )
            headings = f"{name}_x_{unit}", f"{name}_y_{unit}", f"{name}_speed_{unit}_s"
            columns |= zip(headings, values, strict=True)
        columns[f"{name}_filled"] = body.filled[:, k]
    if header:
        yield ["frame", "time", "id", *map(as_text, columns)]
    for start in range(0, len(series.times), _CHUNK):
        rows = slice(start, start + _CHUNK)
        cells = (
            x[rows].astype(int).tolist() if x.dtype == bool else plain(x[rows], 4)
            for x in columns.values()
        )
        when = series.frames[rows].tolist(), plain(series.times[rows], 6)
        for frame, time, *values in zip(*when, *cells, strict=True):
            yield [frame, time, series.id, *values]


def repetition_rows(people: list[Data]) -> list[Row]:
    return _rows(
        [
            {"id": person["id"], "repetition": number}
            | {key: value for key, value in found.items() if key != "angles"}
            | found["angles"]
            for person in people
            for number, found in enumerate(person["repetition_list"], 1)
        ]
    )


def step_rows(people: list[Data]) -> list[Row]:
    walkers = (person for person in people if person["gait"])
    return _rows([{"id": p["id"]} | step for p in walkers for step in p["gait"]["step_list"]])


def _rows(records: list[Data]) -> list[Row]:
    return [list(records[0]), *(list(record.values()) for record in records)] if records else []
