"""Covering parts of a batch of crops on the device, and what that does to their labels."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from featherpose.datasets.dataset import ABSENT, HIDDEN
from featherpose.geometry import Array, Size
from featherpose.inference.codecs.grid import STRIDE, to_pixels
from featherpose.skeleton import Skeleton
from featherpose.training.config.recipe import Recipe
from featherpose.training.data.colour import some_rows

_LIMB_WIDTH = 0.12  # of the crop's longer side


def strokes(skeleton: Skeleton) -> Array:
    """The (S, 2) pairs of points whose thick lines give a body's rough shape."""
    trunk = np.flatnonzero(skeleton.are("ear", "shoulder", "hip")).tolist()
    dots = ((i, i) for i in range(len(skeleton)))
    return np.array([*skeleton.limbs, *combinations(trunk, 2), *dots])


def draw(recipe: Recipe, count: int, size: Size, rng: Generator) -> dict[str, Array]:
    drawn = {}
    if recipe.neighbour:
        drawn["crowded_rows"], changed = some_rows(recipe.neighbour, count, rng)
        # Zoom, shift across, shift down, whether they stand behind, and whether they are there.
        # They stay off centre, so that it is plain whom the crop is about.
        places = rng.uniform((0.75, 0.2, -0.15, 0), (1.25, 0.5, 0.35, 1), (len(changed), 4))
        places[:, 1] *= rng.choice([-1, 1], len(changed))
        drawn["neighbours"] = np.column_stack([places[:, :3], places[:, 3] < 0.5, changed])
    if recipe.erase:
        drawn["erased_rows"], changed = some_rows(recipe.erase, count, rng)
        sides = rng.uniform(0.15, 0.4, (len(changed), 2)) * size * changed[:, None]
        corners = rng.random(sides.shape) * (size - sides)
        drawn["patches"] = np.column_stack([corners, corners + sides])
        drawn["patch_colours"] = rng.uniform(0, 255, (len(changed), 3))
    return drawn


def silhouettes(points: Tensor, labelled: Tensor, pairs: Tensor, size: Size) -> Tensor:
    """(N, 1, H, W) masks in 0..1, from (N, K, 2) points and the `strokes` of their skeleton."""
    x, y = (to_pixels(torch.arange(side // STRIDE, device=points.device)) for side in size)
    start, end = (points[:, pairs[:, i], :, None, None] for i in range(2))
    (dx, dy), x, y = (end - start).unbind(2), x - start[:, :, 0], y[:, None] - start[:, :, 1]
    along = ((x * dx + y * dy) / (dx * dx + dy * dy + 1e-3)).clamp(0, 1)
    distances = (x - along * dx).square() + (y - along * dy).square()
    drawn = labelled[:, pairs].all(2)[..., None, None]
    nearest = torch.where(drawn, distances, 1e9).amin(1, keepdim=True).sqrt()
    masks = (0.5 + (_LIMB_WIDTH * max(size) / 2 - nearest) / STRIDE).clamp(0, 1)
    return interpolate(masks, size[::-1], mode="bilinear")


def paste_neighbours(
    images: Tensor, visibility: Tensor, batch: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """Paste into some crops the person of the next one."""
    rows, points, size = batch["crowded_rows"], batch["keypoints"], images.shape[:1:-1]
    width, height = size
    donors, labelled = (rows + 1) % len(images), visibility > ABSENT
    zoom, across, down, behind, there = batch["neighbours"][..., None, None].unbind(1)
    x, y = ((2 * torch.arange(side, device=rows.device) + 1) / side - 1 for side in size)
    x, y = torch.broadcast_tensors((x - 2 * across) / zoom, (y[:, None] - 2 * down) / zoom)
    theirs = silhouettes(points[donors], labelled[donors], batch["strokes"], (width, height))
    moved = torch.cat([images[donors], theirs], 1)
    moved = grid_sample(moved, torch.stack([x, y], 3), align_corners=False)
    own = silhouettes(points[rows], labelled[rows], batch["strokes"], (width, height))
    somebody = labelled[rows].any(1)[:, None, None]
    mask = moved[:, 3:] * (there * somebody)[:, None] * (1 - behind[:, None] * own)
    images = images.index_put((rows,), torch.lerp(images[rows], moved[:, :3], mask))
    x, y = (2 * points[rows] + 1).unbind(2)
    places = torch.stack([x / width - 1, y / height - 1], 2)[:, None]
    return images, _hide(
        visibility, rows, grid_sample(mask, places, align_corners=False)[:, 0, 0] > 0.5
    )


def erase(images: Tensor, visibility: Tensor, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    rows = batch["erased_rows"]
    left, top, right, bottom = batch["patches"][..., None].unbind(1)

    def covered(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x > left) & (x < right), (y > top) & (y < bottom)

    across, down = covered(*(torch.arange(n, device=rows.device) for n in images.shape[:1:-1]))
    mask = (across[:, None] & down[..., None])[:, None]
    patched = torch.where(mask, batch["patch_colours"][..., None, None], images[rows])
    across, down = covered(*batch["keypoints"][rows].unbind(2))
    return images.index_put((rows,), patched), _hide(visibility, rows, across & down)


def _hide(visibility: Tensor, rows: Tensor, covered: Tensor) -> Tensor:
    marks = visibility[rows]
    return visibility.index_put((rows,), marks.masked_fill(covered & (marks > ABSENT), HIDDEN))
