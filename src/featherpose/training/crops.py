"""Training samples for a top-down network: one person a crop."""

import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Picture
from featherpose.geometry import Array, Size
from featherpose.inference.heatmaps import CODECS
from featherpose.inference.record import PADDING
from featherpose.training import augment
from featherpose.training.recipes import Recipe


class Crops:
    """An epoch holds each labelled person of the fully labelled pictures once."""

    def __init__(self, data: Dataset, recipe: Recipe, store: augment.PictureStore) -> None:
        self.skeleton, self.recipe, self.store = data.skeleton, recipe, store
        people = [(p, int(i)) for p in data.pictures for i in np.flatnonzero(p.posed)]
        self.people = [person for person in people if person[0].complete]
        self.extra = [person for person in people if not person[0].complete]
        self.backgrounds = [picture for picture in data.pictures if picture.complete]

    def __len__(self) -> int:
        return len(self.people)

    def batch(self, indices: list[int], size: Size, rng: Generator) -> dict[str, Array]:
        samples = [self._sample(index, size, rng) for index in indices]
        images, points, visibility = map(np.stack, zip(*samples, strict=True))
        heatmaps = CODECS[self.recipe.codec].encode(points, size)
        return {"images": images, "heatmaps": heatmaps, "visibility": visibility}

    def _sample(self, index: int, size: Size, rng: Generator) -> tuple[Array, Array, Array]:
        recipe = self.recipe
        picture, person = self.people[index]
        if self.extra and rng.random() < recipe.extra:
            picture, person = self.extra[rng.integers(len(self.extra))]
        box, points = picture.boxes[person], picture.keypoints[person]
        visibility = picture.visibility[person]
        if rng.random() < recipe.nobody and (empty := self._empty_region(rng)):
            (picture, box), visibility = empty, np.full_like(visibility, ABSENT)
        elif rng.random() < recipe.half_body:
            box = augment.half_body(picture, person, self.skeleton, rng)

        box = box + np.tile(rng.uniform(-1, 1, 2) * recipe.shift * (box[2:] - box[:2]), 2)
        padding = PADDING * rng.uniform(*recipe.scale)
        matrix = geometry.crop(box, size, padding, *augment.turn(recipe, self.skeleton, rng))
        image = augment.recolour(self.store.warp(picture, matrix, size), recipe, rng)
        if rng.random() < recipe.erase:
            width, height = (rng.uniform(0.15, 0.4, 2) * size).astype(int)
            x, y = rng.integers(size[0] - width), rng.integers(size[1] - height)
            image[y : y + height, x : x + width] = rng.integers(256, size=3)
        bounds = geometry.frame_box(size)
        return image, *augment.move_points(points, visibility, matrix, bounds, self.skeleton)

    def _empty_region(self, rng: Generator) -> tuple[Picture, Array] | None:
        """A box that holds little of anybody, so that the network learns to doubt false boxes."""
        for _ in range(10):
            picture = self.backgrounds[rng.integers(len(self.backgrounds))]
            sides = rng.uniform(0.1, 0.7, 2) * picture.size
            corner = rng.random(2) * (picture.size - sides)
            box = np.concatenate([corner, corner + sides])
            shared = geometry.box_intersection(box[None], picture.boxes)[0]
            if (shared < 0.15 * np.minimum(geometry.box_area(picture.boxes), sides.prod())).all():
                return picture, box
        return None
