"""Where a network's training starts: its sizes, its architecture and its first weights."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featherpose.datasets.dataset import ABSENT, Dataset
from featherpose.errors import FeatherposeError
from featherpose.inference.cascade import Cascade
from featherpose.inference.compass import Compass
from featherpose.inference.record import NetworkRecord, Record, bundled_names, locate
from featherpose.model import load
from featherpose.networks.heads import AnchorHead
from featherpose.options import override
from featherpose.skeleton import Skeleton
from featherpose.training.export import read_weights
from featherpose.training.recipes import Recipe

FRESH = ("nothing", "imagenet")
_CROPS = ((96, 192), (128, 160), (160, 160), (160, 128), (192, 96))


def _source(recipe: Recipe) -> tuple[Record, NetworkRecord]:
    record, kind = Record.read(locate(recipe.start)), recipe.config.kind
    if kind not in record.networks:
        raise FeatherposeError(f"{recipe.start}: has no {kind} network to start from")
    return record, record.networks[kind]


def teacher(recipe: Recipe, skeleton: Skeleton, threads: int | None) -> Cascade:
    """The model that is fine-tuned, to mend labels with."""
    model = None if recipe.start in FRESH else load(recipe.start, threads=threads)
    if (
        not model
        or not model.cascade.top_down
        or _shared(model.skeleton, skeleton) != list(range(len(model.skeleton)))
    ):
        raise FeatherposeError(
            "mend needs --from a model that has a top-down network, and the data's points in their "
            "order."
        )
    return model.cascade


def resolve(recipe: Recipe, data: Dataset, changes: Mapping[str, Any]) -> Recipe:
    """Take the architecture from the model that is fine-tuned, and the sizes from the data.

    What the user set stays as they set it.
    """
    adaptable = {"test_side", "test_upright", "scale", "codec", "rate"}
    own = {key: changes[key] for key in changes.keys() & adaptable}
    recipe = replace(recipe, test_upright=recipe.test_upright and _mostly_upright(data))
    return override(_adapted(recipe, data, "network" in changes), own, "setting")


def _mostly_upright(data: Dataset) -> bool:
    """A network that learns from swimmers or from dogs is at its best on them as they lie."""
    points = np.concatenate([p.keypoints[p.posed] for p in data.pictures])
    labelled = np.concatenate([p.visibility[p.posed] for p in data.pictures]) > ABSENT
    return bool((Compass(data.skeleton).quarter_turns(points, labelled) == 0).mean() > 0.75)


def _adapted(recipe: Recipe, data: Dataset, other_network: bool) -> Recipe:
    if recipe.start not in FRESH:
        record, source = _source(recipe)
        if recipe.switches.keys() - {"depths"} or other_network:
            raise FeatherposeError(
                "Fine-tuning keeps its model's network and switches, except for `depths`. To "
                "change them, choose a --recipe that starts afresh."
            )
        switches = source.switches | recipe.switches
        kept = {"network": source.network, "switches": switches, "codec": source.codec}
        if recipe.start not in bundled_names():
            kept["start"] = os.path.abspath(recipe.start)
        recipe = override(recipe, kept, "setting")
        if None not in _shared(record.skeleton, data.skeleton):
            # It has much to lose and little to learn, so it keeps its sizes and moves gently.
            recipe = replace(recipe, rate=recipe.rate * recipe.known_rate)
            if recipe.fit_to_data and recipe.config.kind == "top-down":
                return replace(recipe, size=source.size)
            return replace(recipe, test_side=max(source.size)) if recipe.fit_to_data else recipe
    return _fitted(recipe, data) if recipe.fit_to_data else recipe


def _shared(before: Skeleton, after: Skeleton) -> list[int | None]:
    """Where each point of `after` is in `before`. Unnamed points match only in equal numbers."""
    if not before.named and len(before) != len(after):
        return [None] * len(after)
    return before.find(after.names)


def _fitted(recipe: Recipe, data: Dataset) -> Recipe:
    sides = np.concatenate(
        [(p.boxes[p.posed, 2:] - p.boxes[p.posed, :2]) / max(p.size) for p in data.pictures]
    )
    sides = np.maximum(sides, 1e-3)
    if recipe.config.kind == "top-down":
        aspect = np.median(np.log(sides[:, 0] / sides[:, 1]))
        return replace(
            recipe, size=min(_CROPS, key=lambda size: abs(math.log(size[0] / size[1]) - aspect))
        )
    # Show the network pictures at a size where the smaller subjects are about 64 pixels long.
    stride, longer = recipe.config.stride, sides.max(1)
    side = stride * math.ceil(np.clip(64 / np.quantile(longer, 0.2), 256, 640) / stride)
    canvas = stride * math.ceil(np.clip(1.1 * side * np.quantile(longer, 0.8), 192, 256) / stride)
    return replace(recipe, test_side=side, size=(canvas, canvas), scale=(0.7, 1.3))


def build(recipe: Recipe, skeleton: Skeleton, seed: int, weights: bool) -> nn.Module:
    """The network. Without `weights` nothing is loaded, for a checkpoint is about to be."""
    torch.manual_seed(seed)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that we drop
    network = recipe.config.build(len(skeleton), weights and recipe.start == "imagenet")
    if recipe.config.kind == "top-down" and recipe.codec == "softmax":
        nn.init.constant_(network.get_parameter("points.bias"), -5.0)  # "not here" starts plausible
    if weights and recipe.start not in FRESH:
        record, source = _source(recipe)
        path = locate(recipe.start).parent / source.file
        old = read_weights(path) if path.suffix == ".onnx" else {}
        names = (name for name, _ in network.named_parameters())
        if any(name not in old for name in names if not name.startswith("residuals.")):
            raise FeatherposeError(
                f"{recipe.start}: an export cannot be fine-tuned. Start from its source."
            )
        transfer(network, old, record.skeleton, skeleton)
    return network


@torch.no_grad()
def transfer(network: nn.Module, old: dict[str, Tensor], before: Skeleton, after: Skeleton) -> None:
    """Load weights trained for another skeleton. A point of the same name keeps its own."""
    places = _shared(before, after)
    for name, tensor in network.state_dict().items():
        if name not in old:
            continue
        if "points" not in name.split("."):
            tensor.copy_(old[name])
            continue
        anchors = 3 if name.startswith("head.") and isinstance(network.head, AnchorHead) else 1
        rows, old_rows = (
            tensor.view(anchors, len(after), -1),
            old[name].view(anchors, len(before), -1),
        )
        for k, place in enumerate(places):
            if place is not None:
                rows[:, k] = old_rows[:, place]
