"""Where a network's training starts: its sizes, its architecture and its first weights."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featherpose.datasets.dataset import ABSENT, Dataset
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.inference.manifest import (
    Manifest,
    NetworkManifest,
    bundled_names,
    locate,
)
from featherpose.inference.orientation import Orientation
from featherpose.networks import parts
from featherpose.networks.dinopose import DinoPoseConfig
from featherpose.networks.heads import AnchorHead
from featherpose.options import override
from featherpose.skeleton import COCO, Skeleton
from featherpose.training.config.recipe import FRESH, Recipe
from featherpose.training.config.recipes import FINE_TUNE_TRANSFORMER
from featherpose.training.outputs.onnx_file import read_weights
from featherpose.training.tasks import TASKS

_ADAPTED = {"test_side", "test_upright", "scale", "codec", "rate", "learned_score", "weight_bits"}
_ADAPTED |= {"tumble"}
_MOST_POSES = 500
_ACROSS = 0.2  # the share of bodies that may lie over 45 degrees from the usual axis


def source(recipe: Recipe) -> tuple[Manifest, NetworkManifest, Path]:
    """The model that is fine-tuned, its network of this kind, and that network's file."""
    path = locate(recipe.start)
    manifest = Manifest.read(path)
    if recipe.kind not in manifest.networks:
        raise FeatherposeError(f"{recipe.start}: has no {recipe.kind} network to start from")
    network = manifest.networks[recipe.kind]
    return manifest, network, path.parent / network.file


def as_now_bundled(recipe: Recipe) -> Recipe:
    """A stored recipe that has yet to begin, though its start may have changed since."""
    network = source(recipe)[1]
    if network.network != recipe.network:
        return with_source_architecture(replace(recipe, switches={}))
    return replace(recipe, switches=network.switches | recipe.switches)


def resolve(recipe: Recipe, data: Dataset, changes: Mapping[str, Any]) -> Recipe:
    """Take the architecture from the model that is fine-tuned, and sizes and turns from the data.

    What the user set stays as they set it.
    """
    own = changes.keys() & {*_ADAPTED, *FINE_TUNE_TRANSFORMER} & recipe.applicable()
    recipe = replace(recipe, test_upright=recipe.test_upright and _mostly_upright(data))
    recipe = _adapted(recipe, data, "network" in changes)
    recipe = override(recipe, {key: changes[key] for key in own}, "setting")
    return replace(recipe, learned_score=recipe.learned_score and recipe.codec == "softmax")


def with_source_architecture(recipe: Recipe) -> Recipe:
    network = source(recipe)[1]
    kept: dict[str, Any] = {"network": network.network, "codec": network.codec}
    kept["learned_score"] = network.learned_score or recipe.learned_score
    return override(recipe, kept | {"switches": network.switches | recipe.switches}, "setting")


def _mostly_upright(data: Dataset) -> bool:
    """A network that learns from swimmers or from dogs is at its best on them as they lie."""
    return bool((Orientation(data.skeleton).quarter_turns(*_poses(data)) == 0).mean() > 0.75)


def _heads_every_way(data: Dataset) -> bool:
    """As animals do that are filmed from above. Seen from the side, they keep to one axis."""
    points, labelled = (each[:: 1 + data.people // _MOST_POSES] for each in _poses(data))
    places = points @ np.array([1, 1j])
    spans = (places[:, None] - places[..., None]) * (labelled[:, None] & labelled[..., None])
    spans = spans.reshape(len(spans), -1)
    axes = spans[:, np.abs(spans).sum(0).argmax()]  # between the two points that lie furthest apart
    doubled = np.exp(2j * np.angle(axes[axes != 0]))  # so that head to tail is tail to head
    across = (doubled * doubled.sum().conj()).real <= 0
    return bool(across.sum() > _ACROSS * len(across))


def _poses(data: Dataset) -> tuple[Array, Array]:
    """The (N, K, 2) points of all instances, and which are labelled."""
    points = np.concatenate([p.keypoints[p.posed] for p in data.pictures])
    return points, np.concatenate([p.visibility[p.posed] for p in data.pictures]) > ABSENT


def _adapted(recipe: Recipe, data: Dataset, other_network: bool) -> Recipe:
    task, every_way = TASKS[recipe.kind], recipe.fit_to_data and _heads_every_way(data)
    if every_way and None in COCO.find(data.skeleton.names):  # not people, who mostly stand
        recipe = replace(recipe, tumble=1.0)
    if recipe.start not in FRESH:
        manifest, network, _ = source(recipe)
        if recipe.switches.keys() - {*parts.ADDABLE, "hard_swish"} or other_network:
            raise FeatherposeError(
                "Fine-tuning keeps its model's network and switches, except for `depths`, "
                "`transformers` and `hard_swish`. For others, choose a --recipe that starts afresh."
            )
        recipe = with_source_architecture(recipe)
        if recipe.start not in bundled_names():
            recipe = replace(recipe, start=os.path.abspath(recipe.start))
        if isinstance(recipe.config, DinoPoseConfig) and recipe.layer_decay == 1:
            recipe = override(recipe, FINE_TUNE_TRANSFORMER, "setting")
        if None not in manifest.skeleton.shared(data.skeleton):
            # It has much to lose and little to learn, so it keeps its sizes and moves gently.
            recipe = replace(recipe, rate=recipe.rate * recipe.known_rate)
            return task.sized_as(recipe, network) if recipe.fit_to_data else recipe
    if not recipe.fit_to_data:
        return recipe
    sides = np.concatenate([p.boxes[p.posed, 2:] - p.boxes[p.posed, :2] for p in data.pictures])
    extents = np.concatenate([np.full(p.posed.sum(), max(p.size)) for p in data.pictures])
    sides = np.maximum(sides, sides[:, ::-1]) if every_way else sides
    return task.sized_for(recipe, np.maximum(sides, 1), extents)


def build(recipe: Recipe, skeleton: Skeleton, seed: int, weights: bool) -> nn.Module:
    """The network. Without `weights` nothing is loaded, for a checkpoint is about to be."""
    torch.manual_seed(seed)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that we drop
    network = recipe.config.build(len(skeleton), weights and recipe.start in FRESH[1:])
    TASKS[recipe.kind].initialise(network, recipe, len(skeleton))
    if weights and recipe.start not in FRESH:
        manifest, _, path = source(recipe)
        old = read_weights(path) if path.suffix == ".onnx" else {}
        addable = tuple(f"{part}." for part in (*parts.ADDABLE.values(), parts.SCORE))
        if any(n not in old and not n.startswith(addable) for n, _ in network.named_parameters()):
            raise FeatherposeError(
                f"{recipe.start}: an export cannot be fine-tuned. Start from its source."
            )
        transfer(network, old, manifest.skeleton, skeleton)
    return network


@torch.no_grad()
def transfer(network: nn.Module, old: dict[str, Tensor], before: Skeleton, after: Skeleton) -> None:
    """Load weights trained for another skeleton. A point of the same name keeps its own."""
    places = before.shared(after)
    for name, tensor in network.state_dict().items():
        if name not in old:
            continue
        if parts.POINTS not in name.split("."):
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
