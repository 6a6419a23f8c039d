"""Training samples for a detector or a one-stage network: a picture, or a mosaic of four."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, UNKNOWN, Picture
from featherpose.geometry import Array, Size
from featherpose.training.data import augment
from featherpose.training.data.image_cache import Canvas, Tile, tile_bounds
from featherpose.training.data.sampling import TrainingSet

# A box with its corners rounded off, which stays about as tight as a body does when it turns.
_OUTLINE = np.array(
    [(0.3, 0), (0.7, 0), (1, 0.3), (1, 0.7), (0.7, 1), (0.3, 1), (0, 0.7), (0, 0.3)]
)

_MOST_ZOOM = 3.0  # of a close-up, past which it would be all blur

_FIXED_ROWS = 32  # labels a sample, where shapes are fixed; the smallest beyond them are dropped

Labels = dict[str, Array]


class MosaicDataset(TrainingSet[Picture]):
    """A batch pads its labels to M rows a sample. `counted` marks the rows that are people to find,
    and `ignored` those that are regions where a detection is neither right nor wrong.
    """

    def _items(self, picture: Picture) -> list[Picture]:
        return [picture]

    def _scale_needed(self, picture: Picture) -> float:
        return self.recipe.scale[1] * self.recipe.long_side / max(picture.size)

    def _batch(self, indices: Sequence[int], size: Size, rng: Generator) -> dict[str, Array]:
        canvases, labels = zip(*(self._sample(i, size, rng) for i in indices), strict=True)
        most = _FIXED_ROWS if self.fixed_shapes else max(1, *(len(one["boxes"]) for one in labels))
        batch = {
            key: np.zeros((len(labels), most, *first.shape[1:]), first.dtype)
            for key, first in labels[0].items()
        }
        for i, one in enumerate(labels):
            kept = np.argsort(-geometry.box_area(one["boxes"]), kind="stable")[:most]
            for key, values in one.items():
                batch[key][i, : len(kept)] = values[kept]
        return batch | self.cache.batch(canvases, size, 4)

    def _sample(self, index: int, size: Size, rng: Generator) -> tuple[Canvas, Labels]:
        recipe, joint = self.recipe, size
        if mosaic := rng.random() < recipe.mosaic:
            joint = int(rng.uniform(0.25, 0.75) * size[0]), int(rng.uniform(0.25, 0.75) * size[1])
        places = tile_bounds(joint, size)[: 4 if mosaic else 1]
        zoom, own, tiles, parts = rng.uniform(*recipe.scale), rng.integers(len(places)), [], []
        for i, bounds in enumerate(np.array(places) - 0.5):
            picture = self._pick(index if i == own else int(rng.integers(len(self))), rng)
            if recipe.focus:
                matrix = self._aim(picture, bounds, mosaic, rng)
            else:
                matrix = self._place(
                    picture, bounds, np.array(joint) if mosaic else None, zoom, rng
                )
            tiles.append(Tile(picture, matrix))
            parts.append(self._labels(picture, matrix, bounds))
        labels = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        return Canvas(tiles, joint), labels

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
        people = np.flatnonzero(~picture.crowd if picture.model_labelled else picture.posed)
        if len(people) and (rng.random() < 0.85 or not picture.complete):
            person = people[rng.integers(len(people))]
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
        rows = np.flatnonzero(left > 0)
        if picture.complete:
            return {key: value[rows] for key, value in labels.items()}
        labels = {key: value[np.append(0, rows)] for key, value in labels.items()}
        labels["boxes"][0], labels["ignored"][0], labels["counted"][0] = bounds, True, False
        return labels
