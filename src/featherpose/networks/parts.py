"""The names of submodules that training and export rely on, in every network.

They are keys of stored weights too, so they never change.
"""

import re
from typing import Any, cast

from timm.layers import DropPath
from torch import nn

BACKBONE = "backbone"
"""The feature extractor, which has its own rate. With `first_layers()`, `freeze` applies to it."""

POINTS = "points"
"""Any layer, at any depth, whose rows belong to the skeleton's points, in their order."""

SCORE = "score"
"""The learned score that training adds to a top-down network."""

ADDABLE = {"depths": "residuals", "transformers": "attention"}
"""Blocks that start as identities, so that a trained network may take more, by their switches."""


def backbone_depth(name: str) -> int | None:
    """How many blocks deep a parameter lies in the backbone, or None if it lies outside."""
    if not name.startswith(f"{BACKBONE}."):
        return None
    block = re.search(r"\.blocks\.(\d+)\.", name)
    return int(block[1]) + 1 if block else 0


def costly_layers(network: nn.Module, depthwise: bool) -> list[nn.Module]:
    """A pretrained backbone's first layers, and perhaps its 5x5 `depthwise` ones."""
    backbone = network.get_submodule(BACKBONE)
    if not hasattr(backbone, "first_layers"):
        return []
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    wide = [layer for layer in convolutions if layer.groups > 1 and layer.kernel_size[0] > 3]
    return cast(Any, backbone).first_layers() + (wide if depthwise else [])


def add_drop_path(network: nn.Module, chance: float) -> None:
    """Stochastic depth (Huang et al., 2016), rising to `chance` at a timm backbone's last block."""
    slots = [
        (block, name)
        for block in network.get_submodule(BACKBONE).modules()
        for name in ("drop_path", "drop_path1", "drop_path2")
        if hasattr(block, name)
    ]
    for depth, (block, name) in enumerate(slots, 1):
        setattr(block, name, DropPath(chance * depth / len(slots)))
