"""Training a network that finds people's boxes."""

import math
from dataclasses import replace

import numpy as np
from torch import nn

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.geometry import Array
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.pipeline import Pipeline
from featherpose.networks.heads import Candidates
from featherpose.training.config.recipe import Recipe
from featherpose.training.data.mosaic import MosaicDataset
from featherpose.training.data.sampling import Batch
from featherpose.training.losses.assigners import Matches, task_aligned_assign
from featherpose.training.losses.detection import box_loss, score_losses
from featherpose.training.tasks.task import Task, Terms


class DetectorTask(Task):
    training_set = MosaicDataset

    @staticmethod
    def sized_for(recipe: Recipe, sides: Array, extents: Array) -> Recipe:
        """Show pictures at a size where the smaller subjects are about 64 pixels long."""
        stride, longer = recipe.config.stride, sides.max(1) / extents
        side = stride * math.ceil(np.clip(64 / np.quantile(longer, 0.2), 256, 640) / stride)
        canvas = stride * math.ceil(
            np.clip(1.1 * side * np.quantile(longer, 0.8), 192, 256) / stride
        )
        return replace(recipe, test_side=side, size=(canvas, canvas), scale=(0.7, 1.3))

    @staticmethod
    def sized_as(recipe: Recipe, source: NetworkManifest) -> Recipe:
        return replace(recipe, test_side=max(source.size))

    @staticmethod
    def outputs(network: nn.Module, output: Candidates) -> Terms:
        return {"boxes": output.boxes, "scores": output.logits.sigmoid()}

    def loss(self, output: Candidates, batch: Batch) -> Terms:
        matches = task_aligned_assign(output, batch["boxes"], batch["counted"])
        return self._detection_terms(output, batch, matches)

    def _detection_terms(self, found: Candidates, batch: Batch, matches: Matches) -> Terms:
        losses, target = score_losses(found, batch, matches)
        return {
            "score": losses.sum() / target.sum().clamp(min=len(target)),
            "box": 3 * box_loss(found, batch, matches, matches.quality, self.recipe.box_loss),
        }

    def manifest(self) -> NetworkManifest:
        recipe = self.recipe
        size = recipe.long_side, recipe.long_side
        file, stride = f"{recipe.kind}.onnx", recipe.config.stride
        return NetworkManifest(file, recipe.network, recipe.switches, size, stride=stride)

    @staticmethod
    def scores(pipeline: Pipeline, data: Dataset) -> dict[str, float]:
        return {"box_AP": metrics.box_ap(data, protocols.detect_all(pipeline, data))}
