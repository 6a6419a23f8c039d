"""Scoring a network that is still in training."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.inference.cascade import Cascade
from featherpose.inference.record import NetworkRecord, Record
from featherpose.inference.snapping import REACH
from featherpose.training.augment import PLAIN
from featherpose.training.export import torch_run
from featherpose.training.recipes import Recipe
from featherpose.training.task import Task

_LOSS_SAMPLES = 512


def network_record(recipe: Recipe) -> NetworkRecord:
    config = recipe.config
    size = recipe.size if config.kind == "top-down" else (recipe.long_side,) * 2
    return NetworkRecord(
        file=f"{config.kind}.onnx",
        network=recipe.network,
        switches=recipe.switches,
        size=size,
        stride=config.stride,
        snap_reach=REACH,
        padding=recipe.test_padding,
        upright=recipe.test_upright,
        codec=recipe.codec,
    )


def score_alone(cascade: Cascade, data: Dataset) -> dict[str, float]:
    """A one-stage network from whole pictures, or a top-down one from the true boxes."""
    boxes = None if cascade.one_stage else protocols.true_boxes(data)
    guesses = protocols.as_guesses(protocols.predict_all(cascade, data, boxes, shown=False))
    scores = {"AP": metrics.keypoint_metrics(data, guesses)["AP"] or 0.0}
    scores |= metrics.point_metrics(data, guesses)
    return scores if boxes else scores | {"box_AP": metrics.box_ap(data, guesses)}


def validate(recipe: Recipe, data: Dataset, network: nn.Module) -> dict[str, float]:
    kind = recipe.config.kind
    record = Record(data.skeleton, {kind: network_record(recipe)})
    return score_alone(Cascade.of(record, {kind: torch_run(network)}), data)


@torch.no_grad()
def held_out_loss(recipe: Recipe, data: Dataset, network: nn.Module) -> float:
    """The training loss on samples with no augmentation."""
    task = Task(replace(recipe, **PLAIN), data, network, readers=1)
    device = next(network.parameters()).device
    task.model.to(device).eval()
    rng, losses = np.random.default_rng(0), []
    count = min(len(task.samples), _LOSS_SAMPLES)
    for start in range(0, count, recipe.batch):
        indices = [i % count for i in range(start, start + recipe.batch)]
        arrays = task.samples.batch(indices, recipe.size, rng)
        batch = {key: torch.from_numpy(x).to(device) for key, x in arrays.items()}
        losses.append(float(sum(task.loss(task.model(batch["images"]), batch).values())))
    return float(np.mean(losses))
