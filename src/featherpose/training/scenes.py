"""Training samples for a one-stage network: a picture, or a mosaic of four."""

import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, UNKNOWN, Dataset, Picture
from featherpose.geometry import Array, Size
from featherpose.training import augment
from featherpose.training.recipes import Recipe

# A box with its corners rounded off, which stays about as tight as a body does when it turns.
_OUTLINE = np.array(
    [(0.3, 0), (0.7, 0), (1, 0.3), (1, 0.7), (0.7, 1), (0.3, 1), (0, 0.7), (0, 0.3)]
)

_MOST_ZOOM = 3.0  # of a close-up, past which it would be all blur

Labels = dict[str, Array]


class Scenes:
    """An epoch holds each fully labelled picture once.

    A batch pads its labels to M rows a sample. `counted` marks the rows that are people to find,
    and `ignored` those that are regions where a detection is neither right nor wrong.
    """

    def __init__(self, data: Dataset, recipe: Recipe, store: augment.PictureStore) -> None:
        self.skeleton, self.recipe, self.store = data.skeleton, recipe, store
        self.pictures = [picture for picture in data.pictures if picture.complete]
        self.extra = [picture for picture in data.pictures if not picture.complete]

    def __len__(self) -> int:
        return len(self.pictures)

    def batch(self, indices: list[int], size: Size, rng: Generator) -> dict[str, Array]:
        images, labels = zip(*(self._sample(i, size, rng) for i in indices), strict=True)
        most = max(1, *(len(one["boxes"]) for one in labels))
        batch = {"images": np.stack(images)}
        for key, first in labels[0].items():
            batch[key] = np.zeros((len(labels), most, *first.shape[1:]), first.dtype)
            for row, one in zip(batch[key], labels, strict=True):
                row[: len(one[key])] = one[key]
        return batch

    def _sample(self, index: int, size: Size, rng: Generator) -> tuple[Array, Labels]:
        recipe, (width, height) = self.recipe, size
        tiles, joint = [(0, 0, width, height)], None
        if rng.random() < recipe.mosaic:
            joint = (rng.uniform(0.25, 0.75, 2) * size).astype(int)
            x, y = joint
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        canvas = np.empty((height, width, 3), np.uint8)
        zoom, parts = rng.uniform(*recipe.scale), []
        for i, (left, top, right, bottom) in enumerate(rng.permutation(tiles).tolist()):
            picture = self.pictures[rng.integers(len(self.pictures)) if i else index]
            if self.extra and rng.random() < recipe.extra:
                picture = self.extra[rng.integers(len(self.extra))]
            bounds = np.array([left, top, right, bottom]) - 0.5
            if recipe.focus:
                matrix = self._aim(picture, bounds, joint is not None, rng)
            else:
                matrix = self._place(picture, bounds, joint, zoom, rng)
            in_tile = matrix - [[0, 0, left], [0, 0, top]]
            tile = self.store.warp(picture, in_tile, (right - left, bottom - top))
            canvas[top:bottom, left:right] = tile
            parts.append(self._labels(picture, matrix, bounds))
        labels = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        return augment.recolour(canvas, recipe, rng), labels

    def _place(
        self, picture: Picture, bounds: Array, joint: Array | None, zoom: float, rng: Generator
    ) -> Array:
        """YOLO's way: a lone picture lies near the middle, and a mosaic's four meet at a corner."""
        scale = zoom * self.recipe.long_side / max(picture.size)
        target = (bounds[:2] + bounds[2:]) / 2
        if joint is None:
            target += rng.uniform(-1, 1, 2) * self.recipe.shift * (bounds[2:] - bounds[:2])
        else:
            target = joint - 0.5 + np.sign(target - joint) * picture.size * scale / 2
        source = (np.array(picture.size) - 1) / 2
        turn = augment.turn(self.recipe, self.skeleton, rng)
        return geometry.similarity(source, target, scale, *turn)

    def _aim(self, picture: Picture, bounds: Array, small: bool, rng: Generator) -> Array:
        """Fill the tile with a part of the picture, most often one with a labelled person."""
        tile, extent = bounds[2:] - bounds[:2], np.array(picture.size)
        scale = rng.uniform(*self.recipe.scale) * self.recipe.long_side / extent.max()
        source = rng.random(2) * extent
        if picture.posed.any() and (rng.random() < 0.85 or not picture.complete):
            person = rng.choice(np.flatnonzero(picture.posed))
            box = picture.boxes[person]
            if not small and self.recipe.half_body and rng.random() < self.recipe.half_body:
                box, scale = augment.half_body(picture, person, self.skeleton, rng), _MOST_ZOOM
            source = (box[:2] + box[2:]) / 2
            # Whole bodies teach most, so a person seldom overflows the tile by much.
            fit = (tile / np.maximum(box[2:] - box[:2], 1)).min()
            scale = min(scale, fit * rng.uniform(0.8, 1.4 if small else 1.7))
            source = source + rng.uniform(-0.3, 0.3, 2) * tile / scale
        slack = np.abs(extent - tile / scale) / 2  # how far the view can move and stay filled
        source = np.clip(source, extent / 2 - slack, extent / 2 + slack)
        turn = augment.turn(self.recipe, self.skeleton, rng)
        return geometry.similarity(source, (bounds[:2] + bounds[2:]) / 2, scale, *turn)

    def _labels(self, picture: Picture, matrix: Array, bounds: Array) -> Labels:
        points, visibility = augment.move_points(
            picture.keypoints, picture.visibility, matrix, bounds, self.skeleton
        )
        corner, sides = (
            picture.boxes[:, None, :2],
            picture.boxes[:, None, 2:] - picture.boxes[:, None, :2],
        )
        outline = geometry.transform(matrix, corner + _OUTLINE * sides)
        limbs = np.where((visibility > ABSENT)[..., None], points, outline[:, :1])
        whole = geometry.box_around(np.concatenate([outline, limbs], 1))
        boxes = geometry.clip_boxes(whole, bounds)
        left = geometry.box_area(boxes) / np.maximum(geometry.box_area(whole), 1e-9)
        counted = (left > 0.2) & ((boxes[:, 2:] - boxes[:, :2]).min(1) > 4) & ~picture.crowd
        visibility[~picture.posed] = UNKNOWN  # nobody labelled their points, seen or not
        labels = {
            "boxes": boxes.astype(np.float32),
            "keypoints": points.astype(np.float32),
            "visibility": visibility,
            "areas": (picture.areas * abs(np.linalg.det(matrix[:, :2])) * left).astype(np.float32),
            "counted": counted,
            "ignored": ~counted,
        }
        labels = {key: value[left > 0] for key, value in labels.items()}
        if not picture.complete:
            labels = {key: np.insert(value, 0, 0, axis=0) for key, value in labels.items()}
            labels["boxes"][0], labels["ignored"][0] = bounds, True
        return labels
