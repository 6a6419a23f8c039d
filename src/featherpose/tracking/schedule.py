"""When each view of a clip's frames is searched."""

import math

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.search import View

SEARCH_SECONDS = 0.4
"""The longest detection interval, and so the longest that a newcomer waits."""

# The interval where somebody is missing: among a few, and in a crowd, where one usually is.
_URGENT_SECONDS = 0.1, 0.2
_NOBODY = np.empty((0, 4))


class Schedule:
    """The first frame is searched all over. After it, the views take turns, a few to a frame."""

    def __init__(self, size: Size, views: list[View]) -> None:
        self.size, self._views = size, views
        self._searched = [-math.inf] * len(views)

    def take(
        self,
        time: float,
        period: float,
        wanted: Array = _NOBODY,
        *,
        missing: Array = _NOBODY,
        crowd: bool = False,
        whole: bool = False,
    ) -> list[View]:
        """The views that are due, those that own a `wanted` box, and perhaps the `whole`."""
        chosen, due = {0} if whole else set(), []
        for i, (view, searched) in enumerate(zip(self._views, self._searched, strict=True)):
            wait = time - searched + period - 1e-3  # if it were left until the next frame
            boxes = np.concatenate([wanted, missing]) if wait > _URGENT_SECONDS[crowd] else wanted
            if searched == -math.inf or (len(boxes) and view.owns(boxes).any()):
                chosen.add(i)
            elif wait > SEARCH_SECONDS:
                due.append(i)
        share = math.ceil(len(self._views) * min(period / SEARCH_SECONDS, 1)) or 1
        chosen.update(sorted(due, key=self._searched.__getitem__)[:share])
        for i in chosen:
            self._searched[i] = time
        return [self._views[i] for i in sorted(chosen)]
