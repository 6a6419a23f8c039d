"""A run's pictures, decoded once, and warped into samples where they lie.

On a GPU with room for them, they lie in one flat tensor, and a batch is one gather from it.
Otherwise they stay on the host, where OpenCV warps them several times faster than torch would.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from featherpose.datasets.dataset import Picture
from featherpose.geometry import Array, Size
from featherpose.media.images import read_reduced
from featherpose.media.warp import FILL_COLOUR, warp
from featherpose.training.data.workers import parallel_map

_HOST_BYTES = 3 * 2**30
_SPARE_DEVICE_BYTES = 8 * 2**30  # for the network
_LONGEST_SIDE = 2048
_CHUNK = 64  # pictures that a worker decodes at a time


class Tile(NamedTuple):
    picture: Picture
    matrix: Array  # from the picture to the sample


class Canvas(NamedTuple):
    """One tile, or four in reading order that meet at `joint`."""

    tiles: Sequence[Tile]
    joint: Size


def tile_bounds(joint: Size, size: Size) -> list[tuple[int, int, int, int]]:
    (x, y), (width, height) = joint, size
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def _halved(size: Size) -> Size:
    return max(1, size[0] // 2), max(1, size[1] // 2)


class ImageCache:
    def __init__(self, scales: Mapping[Picture, float]) -> None:
        """Each picture is kept at the scale that its samples need, if that is much smaller."""
        self._sizes: dict[Picture, Size] = {}
        for picture, scale in scales.items():
            scale = min(scale, _LONGEST_SIDE / max(picture.size))
            width, height = (max(1, round(side * scale)) for side in picture.size)
            self._sizes[picture] = (width, height) if scale < 0.9 else picture.size
        self.clear()

    def clear(self) -> None:
        self._images: dict[Picture, Array] = {}
        self._room = _HOST_BYTES
        self._offsets: dict[Picture, int] = {}
        self.pixels: Tensor | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned, and not forked, gets no copy of the pixels."""
        return vars(self) | {"_images": {}, "_room": 0, "pixels": None}

    def fill(self, device: torch.device, workers: int) -> None:
        """Decode ahead, for a GPU or for workers to share. Alone on a CPU, it waits until asked."""
        if device.type == "cuda":
            torch.cuda.empty_cache()
            needed = 3 * 1.25 * sum(width * height for width, height in self._sizes.values())
            if needed + _SPARE_DEVICE_BYTES < torch.cuda.mem_get_info(device)[0]:
                return self.move_to(device, workers)
        if workers:
            fitting = np.cumsum([3 * w * h for w, h in self._sizes.values()]) <= self._room
            pictures = list(self._sizes)[: fitting.sum()]
            images = parallel_map(_decode, [(p.path, self._sizes[p]) for p in pictures], workers)
            self._images, self._room = dict(zip(pictures, images, strict=True)), 0

    def move_to(self, device: torch.device, workers: int) -> None:
        """Each picture is followed by a copy of half its size, for tiles that shrink it much."""
        total = 0
        for picture, size in self._sizes.items():
            self._offsets[picture] = total
            total += size[0] * size[1] + _halved(size)[0] * _halved(size)[1]
        pixels, start = torch.empty((total, 3), dtype=torch.uint8, device=device), 0
        jobs = [(picture.path, size) for picture, size in self._sizes.items()]
        chunks = (jobs[i : i + _CHUNK] for i in range(0, len(jobs), _CHUNK))
        for chunk in parallel_map(_decode_flat, chunks, workers):
            pixels[start : start + len(chunk)] = chunk
            start += len(chunk)
        self.pixels = pixels

    def batch(self, canvases: Sequence[Canvas], size: Size, tiles: int) -> dict[str, Array]:
        """The images, or what `images` needs to make them, for canvases of up to `tiles` tiles."""
        if not self._offsets:
            return {"images": np.stack([self._draw(canvas, size) for canvas in canvases])}
        chosen = [canvas.tiles[i % len(canvas.tiles)] for canvas in canvases for i in range(tiles)]
        matrices = np.array([tile.matrix for tile in chosen])
        full = np.array([tile.picture.size for tile in chosen])
        sizes = np.array([self._sizes[tile.picture] for tile in chosen])
        offsets = np.array([self._offsets[tile.picture] for tile in chosen])
        linear = np.linalg.inv(matrices[..., :2])
        far = np.sqrt(np.abs(np.linalg.det(linear))) * sizes[:, 0] / full[:, 0] > 1.75
        offsets[far] += sizes[far].prod(1)
        sizes[far] = np.maximum(1, sizes[far] // 2)
        inverses = np.concatenate([linear, 0.5 - linear @ matrices[..., 2:]], 2)
        inverses *= (sizes / full)[..., None]
        inverses[..., 2] -= 0.5
        return {
            "sources": np.column_stack([offsets, sizes]).reshape(-1, tiles, 3),
            "inverses": inverses.astype(np.float32).reshape(-1, tiles, 6),
            "joints": np.array([canvas.joint for canvas in canvases], np.float32),
        }

    def images(self, batch: Mapping[str, Tensor], size: Size) -> Tensor:
        """(B, 3, H, W) floats from 0 to 255."""
        if self.pixels is None:
            return batch["images"].permute(0, 3, 1, 2).contiguous().float()
        return _gather(self.pixels, batch["sources"], batch["inverses"], batch["joints"], size)

    def _draw(self, canvas: Canvas, size: Size) -> Array:
        drawn = np.empty((size[1], size[0], 3), np.uint8)
        places = zip(canvas.tiles, tile_bounds(canvas.joint, size), strict=False)
        for (picture, matrix), (left, top, right, bottom) in places:
            image = self._images.get(picture)
            if image is None:
                image = _decode((picture.path, self._sizes[picture]))
                if image.nbytes <= self._room:
                    self._room -= image.nbytes
                    self._images[picture] = image
            in_tile, sides = matrix - [[0, 0, left], [0, 0, top]], (right - left, bottom - top)
            drawn[top:bottom, left:right] = warp(image, in_tile, sides, picture.size)
        return drawn


def _decode(job: tuple[Path, Size]) -> Array:
    path, size = job
    image = read_reduced(path, max(size))[0]
    return (
        image if image.shape[1::-1] == size else cv2.resize(image, size, None, 0, 0, cv2.INTER_AREA)
    )


def _decode_flat(jobs: list[tuple[Path, Size]]) -> Tensor:
    parts = []
    for job in jobs:
        image = _decode(job)
        # At a factor of two, bilinear sampling is the mean of four pixels.
        parts += [image.reshape(-1, 3), cv2.resize(image, _halved(job[1])).reshape(-1, 3)]
    return torch.from_numpy(np.concatenate(parts))


def _gather(
    pixels: Tensor, sources: Tensor, inverses: Tensor, joints: Tensor, size: Size
) -> Tensor:
    """Sample each canvas bilinearly from the pictures of its tiles."""
    columns = torch.arange(size[0], device=pixels.device).float()
    rows = torch.arange(size[1], device=pixels.device).float()[:, None]
    right, below = columns >= joints[:, 0, None, None], rows >= joints[:, 1, None, None]

    def by_tile(values: Tensor) -> Tensor:
        tiles = values[..., None, None].unbind(1)
        if len(tiles) == 1:
            return tiles[0]
        return torch.where(below, tiles[3].where(right, tiles[2]), tiles[1].where(right, tiles[0]))

    offset, width, height = map(by_tile, sources.unbind(2))
    a, b, c, d, e, f = map(by_tile, inverses.unbind(2))
    x, y = a * columns + b * rows + c, d * columns + e * rows + f
    left, top = x.floor(), y.floor()
    total = torch.zeros((), device=pixels.device)
    for column, across in ((left.long(), 1 - x + left), (left.long() + 1, x - left)):
        for row, down in ((top.long(), 1 - y + top), (top.long() + 1, y - top)):
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            colours = pixels[(offset + row * width + column) * inside].float() - FILL_COLOUR[0]
            total = total + colours * (across * down * inside)[..., None]
    return total.permute(0, 3, 1, 2) + FILL_COLOUR[0]
