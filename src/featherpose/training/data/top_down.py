"""Training samples for a top-down network: one person a crop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Picture
from featherpose.geometry import Array, Size
from featherpose.inference.manifest import CROP_PADDING
from featherpose.training.config.recipe import Recipe
from featherpose.training.data import augment, occlusion
from featherpose.training.data.image_cache import Canvas, Tile
from featherpose.training.data.sampling import Batch, TrainingSet

_SHAPE_NOISE = 0.12  # in the log of a box's aspect, since a detector's boxes are not exact
_SCALE_NOISE = 0.35  # in the log of its size, so that small crops also learn from sharper people
_MAIN_SIZE = 0.12  # the chance that anybody gets it, for programs that use no other
_MOST_DRAWS = 100


class _Subject(NamedTuple):
    """A person's labels, and the way that a crop will look at them."""

    picture: Picture
    points: Array
    visibility: Array
    area: float
    box: Array
    padding: float
    degrees: float
    mirror: bool


class TopDownDataset(TrainingSet[tuple[Picture, int]]):
    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self._sizes = (recipe.size, *recipe.other_sizes)
        super().__init__(data, recipe)
        self._backgrounds = [p for p in data.pictures if p.complete and not p.model_labelled]
        self._strokes = occlusion.strokes(data.skeleton)

    def _items(self, picture: Picture) -> list[tuple[Picture, int]]:
        return [(picture, person) for person in np.flatnonzero(picture.posed).tolist()]

    def _scale_needed(self, picture: Picture) -> float | None:
        boxes = picture.boxes[picture.posed]
        if not len(boxes):
            return None if picture.model_labelled else 1024 / max(picture.size)
        fits = (self._sizes / np.maximum(boxes[:, None, 2:] - boxes[:, None, :2], 1)).min(2)
        return 1.4 * float(fits.max())  # with some to spare for close-ups

    def choose_size(self, usual: Size, rng: Generator) -> Size:
        """Each size comes up as often as the people who get it."""
        if not self._is_one_of_several(usual):
            return usual
        return self._size_for(self._subject(int(rng.integers(len(self))), rng), rng)

    def _batch(self, indices: Sequence[int], size: Size, rng: Generator) -> dict[str, Array]:
        tiles, *labels = zip(*(self._sample(index, size, rng) for index in indices), strict=True)
        batch = dict(zip(("keypoints", "visibility", "areas"), map(np.array, labels), strict=True))
        batch |= self.cache.batch([Canvas([tile], size) for tile in tiles], size, 1)
        return (
            batch | occlusion.draw(self.recipe, len(tiles), size, rng) | {"strokes": self._strokes}
        )

    def augment(self, batch: Batch, size: Size) -> Batch:
        images, visibility = super().augment(batch, size)["images"], batch["visibility"]
        if self.recipe.neighbour:
            images, visibility = occlusion.paste_neighbours(images, visibility, batch)
        if self.recipe.erase:
            images, visibility = occlusion.erase(images, visibility, batch)
        return batch | {"images": images, "visibility": visibility}

    def _subject(self, index: int, rng: Generator) -> _Subject:
        recipe = self.recipe
        picture, person = self._pick(index, rng)
        box, points = picture.boxes[person], picture.keypoints[person]
        visibility, area = picture.visibility[person], picture.areas[person]
        if rng.random() < recipe.nobody and (empty := self._empty_region(rng)):
            (picture, box), visibility = empty, np.full_like(visibility, ABSENT)
        elif rng.random() < recipe.half_body:
            box = augment.half_body(picture, person, self.skeleton, rng)

        box = box + (rng.uniform(-1, 1, 2) * recipe.shift * (box[2:] - box[:2]))[[0, 1, 0, 1]]
        padding = CROP_PADDING * rng.uniform(*recipe.scale)
        degrees, mirror = augment.turn(recipe, self.skeleton, rng)
        if recipe.other_sizes:  # a narrow crop has no room for a body to turn in
            box = augment.turned_box(box, degrees)
        return _Subject(picture, points, visibility, area, box, padding, degrees, mirror)

    def _size_for(self, subject: _Subject, rng: Generator) -> Size:
        if rng.random() < _MAIN_SIZE:
            return self.recipe.size
        sides = (subject.box[2:] - subject.box[:2]) * [rng.lognormal(0, _SHAPE_NOISE), 1]
        sides *= rng.lognormal(0, _SCALE_NOISE)
        return geometry.best_size(sides, self._sizes, self.recipe.enough_zoom)

    def _subject_for(self, index: int, size: Size, rng: Generator) -> _Subject:
        """Where crops have several sizes, somebody who gets this one, if such a one turns up."""
        subject = self._subject(index, rng)
        for _ in range(_MOST_DRAWS if self._is_one_of_several(size) else 0):
            if self._size_for(subject, rng) == size:
                break
            subject = self._subject(int(rng.integers(len(self))), rng)
        return subject

    def _is_one_of_several(self, size: Size) -> bool:
        return len(self._sizes) > 1 and size in self._sizes

    def _sample(self, index: int, size: Size, rng: Generator) -> tuple[Tile, Array, Array, float]:
        recipe, subject = self.recipe, self._subject_for(index, size, rng)
        picture, points, visibility, area, box, padding, degrees, mirror = subject
        matrix = geometry.crop(box, size, padding, degrees, mirror)
        area *= matrix[0, 0] ** 2 + matrix[0, 1] ** 2
        if recipe.stretch:
            gain = (1 + recipe.stretch) ** rng.uniform(-0.5, 0.5)
            matrix = matrix * [[gain], [1 / gain]]
            matrix[:, 2] += (np.array(size) - 1) / 2 * [1 - gain, 1 - 1 / gain]
        bounds = geometry.frame_box(size)
        points, visibility = augment.move_points(points, visibility, matrix, bounds, self.skeleton)
        return Tile(picture, matrix), points, visibility, area

    def _empty_region(self, rng: Generator) -> tuple[Picture, Array] | None:
        """A box that holds little of anybody, so that the network learns to doubt false boxes."""
        for _ in range(10):
            picture = self._backgrounds[rng.integers(len(self._backgrounds))]
            sides = rng.uniform(0.1, 0.7, 2) * picture.size
            corner = rng.random(2) * (picture.size - sides)
            box = np.concatenate([corner, corner + sides])
            shared = geometry.box_intersection(box[None], picture.boxes)[0]
            if (shared < 0.15 * np.minimum(geometry.box_area(picture.boxes), sides.prod())).all():
                return picture, box
        return None
