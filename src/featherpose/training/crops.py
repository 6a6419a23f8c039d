"""Training samples for a top-down network: one person a crop."""

import cv2
import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Picture
from featherpose.geometry import Array, Size
from featherpose.inference.heatmaps import CODECS
from featherpose.inference.record import PADDING
from featherpose.training import augment, occlusion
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
        if recipe.stretch:
            gain = (1 + recipe.stretch) ** rng.uniform(-0.5, 0.5)
            matrix = matrix * [[gain], [1 / gain]]
            matrix[:, 2] += (np.array(size) - 1) / 2 * [1 - gain, 1 - 1 / gain]
        image = self.store.warp(picture, matrix, size)
        bounds = geometry.frame_box(size)
        points, visibility = augment.move_points(points, visibility, matrix, bounds, self.skeleton)

        if recipe.neighbour and (visibility > ABSENT).any() and rng.random() < recipe.neighbour:
            other, mask = self._neighbour(size, rng)
            if rng.random() < 0.5:  # they stand behind
                mask *= 1 - occlusion.silhouette(points, visibility, self.skeleton, size)
            image = cv2.blendLinear(other, image, mask, 1 - mask)
            visibility = occlusion.hidden_under(mask, points, visibility)
        image = augment.recolour(image, recipe, rng)
        if rng.random() < recipe.erase:
            mask = occlusion.patch(size, rng)
            image[mask] = rng.integers(256, size=3)
            visibility = occlusion.hidden_under(mask, points, visibility)
        return image, points, visibility

    def _neighbour(self, size: Size, rng: Generator) -> tuple[Array, Array]:
        """Anybody, and their mask, off centre so that it stays plain whom the crop is about."""
        everybody = self.extra if self.extra and rng.random() < 0.3 else self.people
        picture, person = everybody[rng.integers(len(everybody))]
        turn = augment.turn(self.recipe, self.skeleton, rng)
        matrix = geometry.crop(picture.boxes[person], size, rng.uniform(0.9, 1.6), *turn)
        across = rng.choice([-1, 1]) * rng.uniform(0.2, 0.5)
        matrix[:, 2] += np.array([across, rng.uniform(-0.15, 0.35)]) * size
        points = geometry.transform(matrix, picture.keypoints[person])
        mask = occlusion.silhouette(points, picture.visibility[person], self.skeleton, size)
        return self.store.warp(picture, matrix, size), mask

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
