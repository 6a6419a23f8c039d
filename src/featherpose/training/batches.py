"""The stream of batches. Each depends only on the seed and its step, so a run resumes exactly."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from featherpose.geometry import Array, Size
from featherpose.training.crops import Crops
from featherpose.training.ranks import Ranks
from featherpose.training.scenes import Scenes


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, length: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(length)


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)


class Batches(Dataset[dict[str, Array]]):
    """Shuffled epochs follow one another as one stream, which the ranks share without padding."""

    def __init__(self, samples: Crops | Scenes, batch: int, seed: int, ranks: Ranks) -> None:
        self.samples, self.batch, self.seed, self.ranks = samples, batch, seed, ranks

    def indices(self, step: int) -> list[int]:
        length = len(self.samples)
        places = range(
            step * self.batch + self.ranks.index, (step + 1) * self.batch, self.ranks.count
        )
        return [int(_epoch_order(self.seed, i // length, length)[i % length]) for i in places]

    def __getitem__(self, request: tuple[int, Size]) -> dict[str, Array]:
        step, size = request
        rng = np.random.default_rng([self.seed, step, self.ranks.index, 1])
        return self.samples.batch(self.indices(step), size, rng)

    def stream(
        self, first: int, size_at: Callable[[int], Size], workers: int
    ) -> Iterator[dict[str, Tensor]]:
        requests = ((step, size_at(step)) for step in itertools.count(first))
        pinned = self.ranks.device.type == "cuda"
        loader = DataLoader(
            self,
            None,
            sampler=requests,
            num_workers=workers,
            pin_memory=pinned,
            worker_init_fn=_one_thread,
        )
        for batch in loader:
            yield {key: x.to(self.ranks.device, non_blocking=pinned) for key, x in batch.items()}
