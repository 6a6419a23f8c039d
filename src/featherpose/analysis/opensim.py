"""OpenSim's marker (TRC) and motion (MOT) files."""

import re
from pathlib import Path

import numpy as np

from featherpose.analysis.filtering import period
from featherpose.analysis.movement import Movement
from featherpose.files import atomic
from featherpose.geometry import Array
from featherpose.skeleton import canonical_name

# The coordinates of the full-body model of Rajagopal et al., 2016, and their signs against ours.
_COORDINATES = {"trunk_lean": ("pelvis_tilt", -1)} | {
    f"{side}_{ours}": (f"{theirs}_{side[0]}", 1)
    for ours, theirs in (
        ("hip_flexion", "hip_flexion"),
        ("knee_flexion", "knee_angle"),
        ("ankle_dorsiflexion", "ankle_angle"),
        ("shoulder_flexion", "arm_flex"),
        ("elbow_flexion", "elbow_flex"),
    )
    for side in ("left", "right")
}


def write_trc(path: Path, movement: Movement) -> None:
    """X is to the right, Y is up from the lowest point, and Z is 0."""
    series, points = movement.series, movement.body.points * movement.scale
    known = np.isfinite(points)
    floor = points.imag[known].min() if known.any() else 0
    places = np.stack([points.real, points.imag - floor, np.zeros(points.shape)], -1)
    places[~known] = np.nan
    names = [re.sub(r"\s", "_", canonical_name(name)) for name in series.skeleton.names]
    rate, count = f"{1 / period(series.times):.5g}", len(series.times)
    about = {
        "DataRate": rate,
        "CameraRate": rate,
        "NumFrames": count,
        "NumMarkers": len(names),
        "Units": movement.unit,
        "OrigDataRate": rate,
        "OrigDataStartFrame": series.frames[0] + 1,
        "OrigNumFrames": count,
    }
    header = [
        f"PathFileType\t4\t(X/Y/Z)\tperson-{series.id}.trc",
        "\t".join(about),
        "\t".join(map(str, about.values())),
        "Frame#\tTime\t" + "".join(f"{name}\t\t\t" for name in names),
        "\t\t" + "\t".join(f"{axis}{k + 1}" for k in range(len(names)) for axis in "XYZ"),
        "",
    ]
    table = np.column_stack([series.frames + 1, series.times, places.reshape(count, -1)])
    _write(path, header, table, ["%d", "%.6f", *["%.4f"] * 3 * len(names)])


def write_mot(path: Path, movement: Movement) -> None:
    columns = {"time": movement.series.times}
    for name, angle in movement.angles.items():
        coordinate, sign = _COORDINATES[name]
        columns[coordinate] = sign * angle.degrees
    table = np.column_stack(list(columns.values()))
    header = [
        "Coordinates",
        "version=1",
        f"nRows={len(table)}",
        f"nColumns={len(columns)}",
        "inDegrees=yes",
        "endheader",
        "\t".join(columns),
    ]
    _write(path, header, table, ["%.6f", *["%.2f"] * len(movement.angles)])


def _write(path: Path, header: list[str], table: Array, formats: list[str]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write("\n".join(header) + "\n")
        np.savetxt(file, table, formats, "\t")
