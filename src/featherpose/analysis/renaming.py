"""Mending results in which the leading leg has the same name at every step, as 0.1.0 wrote them."""

from dataclasses import replace

import numpy as np
from scipy import signal

from featherpose.analysis.body import Body
from featherpose.analysis.filtering import period, window
from featherpose.analysis.tracks import Series
from featherpose.poses import Poses
from featherpose.tracking.clip import READ_AHEAD
from featherpose.tracking.sides import Sides

_LEAST_STRIDE = 0.13  # standing heights


def leads_twice(body: Body) -> bool:
    """Whether, from the side, the same ankle is often ahead at two strides running."""
    if not body.human or not (pair := body.pair("ankle")):
        return False
    across = np.nan_to_num(np.diff(body.series.points[:, pair, 0])[:, 0] / body.size) * body.side_on
    reach = window(body.times, 30, least=3)
    ahead = across[signal.find_peaks(np.abs(across), prominence=_LEAST_STRIDE, wlen=reach)[0]] > 0
    return len(ahead) > 1 and (ahead[1:] == ahead[:-1]).mean() > 0.25


def with_steady_sides(series: Series) -> Series:
    """As the tracker names them. A limb that really does lead each time is left so."""
    sides, step = Sides(series.skeleton, by_arms=False), period(series.times)
    points, scores = series.points.copy(), series.scores.copy()
    rows, lag = np.flatnonzero(series.seen), window(series.times, READ_AHEAD)
    for i in range(len(rows) + lag):
        if i < len(rows):
            row = rows[i : i + 1]
            arrays = np.nan_to_num(points[row]), scores[row], series.boxes[row], np.ones(1)
            sides.add(Poses(*arrays, series.skeleton), series.times[rows[i]], step)
        if i >= lag:
            pose = sides.take()
            points[rows[i - lag]], scores[rows[i - lag]] = pose.keypoints, pose.keypoint_scores
    return replace(series, points=points, scores=scores)
