"""The stream of batches. Each depends only on the seed and its step, so a run resumes exactly."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.training.data.sampling import TrainingSet
from featherpose.training.data.workers import parallel_map
from featherpose.training.engine.distributed import Ranks


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, length: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(length)


class Batches:
    """Shuffled epochs follow one another as one stream, which the ranks share without padding."""

    def __init__(self, samples: TrainingSet[Any], batch: int, seed: int, ranks: Ranks) -> None:
        self.samples, self.batch, self.seed, self.ranks = samples, batch, seed, ranks

    def indices(self, step: int) -> list[int]:
        length = len(self.samples)
        places = range(
            step * self.batch + self.ranks.index, (step + 1) * self.batch, self.ranks.count
        )
        return [int(_epoch_order(self.seed, i // length, length)[i % length]) for i in places]

    def make(self, request: tuple[int, Size]) -> tuple[dict[str, Array], Size]:
        step, size = request
        # All ranks take one size, so that none waits for another.
        size = self.samples.choose_size(size, np.random.default_rng([self.seed, step, 0, 2]))
        rng = np.random.default_rng([self.seed, step, self.ranks.index, 1])
        return self.samples.batch(self.indices(step), size, rng), size

    def stream(
        self, first: int, size_at: Callable[[int], Size], workers: int
    ) -> Iterator[tuple[dict[str, Array], Size]]:
        requests = ((step, size_at(step)) for step in itertools.count(first))
        return parallel_map(self.make, requests, workers)
