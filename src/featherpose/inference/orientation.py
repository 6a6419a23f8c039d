"""Which way up a body lies in the picture."""

import numpy as np

from featherpose.geometry import Array
from featherpose.skeleton import Skeleton


class Orientation:
    """Points from the hips and knees to the head and shoulders, which it finds by their names."""

    def __init__(self, skeleton: Skeleton) -> None:
        ends = ("nose", "eye", "ear", "shoulder"), ("hip", "knee")
        self._ends = np.stack([skeleton.are(*parts) for parts in ends])

    def quarter_turns(self, points: Array, weights: Array) -> Array:
        """How far clockwise from upright each of (N, K, 2) poses is: 0 to 3.

        A pose with no weight at either end, or no length, counts as upright.
        """
        shares = self._ends * weights[:, None]
        totals = shares.sum(2, keepdims=True)
        centres = shares @ points / np.maximum(totals, 1e-30)
        x, y = (centres[:, 0] - centres[:, 1]).T
        turns = np.round(np.arctan2(x, -y) / (np.pi / 2)).astype(int) % 4
        return turns * ((totals > 0).all((1, 2)) & (np.hypot(x, y) > 0.01))
