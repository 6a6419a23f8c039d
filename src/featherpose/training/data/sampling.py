"""What every kind of training set shares: its three sources, its pictures and its colours."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from torch import Tensor

from featherpose.datasets.dataset import Dataset, Picture
from featherpose.geometry import Array, Size
from featherpose.training.config.recipe import Recipe
from featherpose.training.data import colour
from featherpose.training.data.image_cache import ImageCache

Batch = dict[str, Tensor]


class TrainingSet[Item](ABC):
    """An epoch holds each item of the fully labelled pictures once, less those that give way to
    items of the extra datasets and of the model-labelled photos.

    `batch` runs on the host, and draws every random choice. `augment` runs on the device.
    """

    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self.skeleton, self.recipe = data.skeleton, recipe
        self.labelled: list[Item] = []
        self.extra: list[Item] = []
        self.unlabelled: list[Item] = []
        scales = {}
        for picture in data.pictures:
            if (scale := self._scale_needed(picture)) is not None:
                scales[picture] = scale
                source = self.labelled if picture.complete else self.extra
                (self.unlabelled if picture.model_labelled else source).extend(self._items(picture))
        self.cache = ImageCache(scales)
        self.fixed_shapes = False
        """Whether every batch must have the same shapes, as compiled steps need."""

    def __len__(self) -> int:
        return len(self.labelled)

    def choose_size(self, usual: Size, rng: Generator) -> Size:
        """The size of the next batch's samples."""
        return usual

    def batch(self, indices: Sequence[int], size: Size, rng: Generator) -> dict[str, Array]:
        batch = self._batch(indices, size, rng) | colour.draw(self.recipe, len(indices), rng)
        return {k: x.astype(np.float32) if x.dtype == float else x for k, x in batch.items()}

    def augment(self, batch: Batch, size: Size) -> Batch:
        """The batch with its `images` as (B, 3, H, W) floats from 0 to 255."""
        return batch | {"images": colour.apply(self.cache.images(batch, size), batch)}

    def _pick(self, index: int, rng: Generator) -> Item:
        chance = rng.random()
        for source, share in (
            (self.extra, self.recipe.extra),
            (self.unlabelled, self.recipe.unlabelled),
        ):
            if source and (chance := chance - share) < 0:
                return source[rng.integers(len(source))]
        return self.labelled[index]

    @abstractmethod
    def _items(self, picture: Picture) -> list[Item]: ...

    @abstractmethod
    def _scale_needed(self, picture: Picture) -> float | None:
        """The largest scale at which samples show the picture, or None if none does."""

    @abstractmethod
    def _batch(self, indices: Sequence[int], size: Size, rng: Generator) -> dict[str, Array]: ...
