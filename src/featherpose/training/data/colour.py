"""Colour changes and blur: drawn on the host, and applied to a whole batch on the device."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import conv2d, pad

from featherpose.geometry import Array
from featherpose.training.config.recipe import Recipe

_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
_BLUR_RADIUS = 3


def some_rows(chance: float, count: int, rng: Generator) -> tuple[Array, Array]:
    """A fixed number of a batch's rows, and which of them to change so that `chance` holds."""
    rows = rng.permutation(count)[: math.ceil(chance * count)]
    return rows, rng.random(len(rows)) * len(rows) < chance * count


def draw(recipe: Recipe, count: int, rng: Generator) -> dict[str, Array]:
    hue, saturation, value = (rng.uniform(-1, 1, (count, 3)) * recipe.hsv).T[..., None, None]
    saturation[rng.random(count) < recipe.degrade / 2] = -1
    sin, cos = np.sin(2 * np.pi * hue), np.cos(2 * np.pi * hue)
    turn = np.eye(3) + sin * _AROUND_GREY + (1 - cos) * (_AROUND_GREY @ _AROUND_GREY)
    drawn = {"colours": (1 + value) * (_LUMA + (1 + saturation) * (np.eye(3) - _LUMA)) @ turn}
    if recipe.degrade:
        drawn["blur_rows"], changed = some_rows(recipe.degrade, count, rng)
        drawn["blur_kernels"] = _blur_kernels(changed, rng)
    if recipe.backlight:
        drawn["dark_rows"], changed = some_rows(recipe.backlight, count, rng)
        light = rng.uniform(0, (1.6, 8, 0.7), (len(changed), 3)) * changed[:, None]
        light[:, 2] *= rng.random(len(changed)) < 0.5
        drawn["gamma_noise_glare"] = light
    return drawn


def _blur_kernels(changed: Array, rng: Generator) -> Array:
    """Gaussians: half of them round, as out of focus, and half drawn out, as by motion."""
    count = len(changed)
    moving = rng.random(count) < 0.5
    length = np.where(moving, rng.uniform(1, 3, count), rng.uniform(0.4, 1.3, count))
    width = np.where(moving, 0.4, length)
    y, x = np.mgrid[-_BLUR_RADIUS : _BLUR_RADIUS + 1, -_BLUR_RADIUS : _BLUR_RADIUS + 1]
    turned = (x + 1j * y)[..., None] * np.exp(1j * rng.uniform(0, np.pi, count))
    distances = (turned.real / length) ** 2 + (turned.imag / width) ** 2
    kernels = np.where(changed, np.exp(-0.5 * distances.clip(max=40)), distances == 0)
    return (kernels / kernels.sum((0, 1))).transpose(2, 0, 1)


def apply(images: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """`images` are (B, 3, H, W), from 0 to 255."""
    mix = batch["colours"][..., None, None]
    mixed = mix[:, :, 0] * images[:, :1]
    images = mixed.addcmul(mix[:, :, 1], images[:, 1:2]).addcmul(mix[:, :, 2], images[:, 2:])
    images = images.clamp(0, 255)
    if "blur_rows" in batch:
        rows, kernels = batch["blur_rows"], batch["blur_kernels"]
        channels = pad(images[rows].transpose(0, 1), [_BLUR_RADIUS] * 4, "replicate").contiguous()
        images[rows] = conv2d(channels, kernels[:, None], groups=len(rows)).transpose(0, 1)
    if "dark_rows" in batch:
        gamma, noise, glare = batch["gamma_noise_glare"][..., None, None, None].unbind(1)
        dark = 255 * (images[batch["dark_rows"]] / 255) ** (1 + gamma)
        dark = dark + glare * (190 - dark)
        images[batch["dark_rows"]] = (dark + noise * torch.randn_like(dark)).clamp(0, 255)
    return images
