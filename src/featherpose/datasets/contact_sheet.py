"""Small drawings of poses on their pictures, for a person to look over."""

from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Picture
from featherpose.datasets.opening import Splits
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.media.drawing import draw, draw_text
from featherpose.media.images import read_reduced
from featherpose.media.warp import warp
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

TILE = (400, 400)
_COLUMNS, _MOST = 4, 16


def labels_as_poses(picture: Picture, skeleton: Skeleton) -> Poses:
    scores = np.ones(len(picture.boxes))
    return Poses(picture.keypoints, picture.visibility > ABSENT, picture.boxes, scores, skeleton)


def tile(picture: Picture, poses: Poses, around: Array, numbered: bool = False) -> Array:
    """The part of a picture `around` a box, with `poses` drawn on it."""
    matrix = geometry.crop(around, TILE, 1.2)
    image, size = read_reduced(picture.path, 1024)
    corners = geometry.transform(matrix, poses.boxes.reshape(-1, 2, 2))
    points = geometry.transform(matrix, poses.keypoints)
    moved = replace(poses, keypoints=points, boxes=corners.reshape(-1, 4))
    canvas = draw(warp(image, matrix, TILE, size), moved)
    if numbered and len(poses):
        for k in np.flatnonzero(poses.keypoint_scores[0]):
            draw_text(canvas, str(k), points[0, k], 9)
    return canvas


def contact_sheet(splits: Splits) -> Array | None:
    """Labelled pictures from across the dataset. The first row shows the points' numbers."""
    labelled = [p for data in splits.parts.values() for p in data.pictures if p.posed.any()]
    tiles: list[Array] = []
    for picture in labelled[:: max(1, len(labelled) // _MOST)][:_MOST]:
        poses = labels_as_poses(picture, splits.skeleton)[picture.posed]
        around = geometry.box_around(poses.boxes.reshape(-1, 2))
        try:
            tiles.append(tile(picture, poses, around, numbered=len(tiles) < _COLUMNS))
        except FeatherposeError:
            continue  # the check reports it
    if not tiles:
        return None
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % _COLUMNS)
    return np.vstack([np.hstack(tiles[i : i + _COLUMNS]) for i in range(0, len(tiles), _COLUMNS)])
