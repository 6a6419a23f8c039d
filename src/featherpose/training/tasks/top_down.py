"""Training a network that places the joints of one person in a crop."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import interpolate

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.geometry import Array, Size
from featherpose.inference.codecs import CODECS
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.pipeline import Pipeline
from featherpose.networks import parts
from featherpose.networks.pose_score import PoseScore
from featherpose.training.config.recipe import Recipe
from featherpose.training.data.sampling import Batch
from featherpose.training.data.top_down import TopDownDataset
from featherpose.training.losses.keypoints import pose_score_loss, targets
from featherpose.training.tasks.task import Task, Terms

_CROPS = ((96, 192), (128, 160), (160, 160), (160, 128), (192, 96))
_LARGE_CROPS = ((128, 256), (192, 224), (192, 192), (224, 192), (256, 128))
_LARGE_SIDE = 220  # of a square with the area of the usual box, in pixels


def resized(images: Tensor, size: Size) -> Tensor:
    if images.shape[2:] == size[::-1]:
        return images
    return interpolate(images, size[::-1], mode="bilinear", antialias=size[0] < images.shape[3])


class TopDownTask(Task):
    training_set = TopDownDataset

    @staticmethod
    def initialise(network: nn.Module, recipe: Recipe, keypoints: int) -> None:
        if (bias := CODECS[recipe.codec].initial_bias) is not None:
            nn.init.constant_(network.get_parameter(f"{parts.POINTS}.bias"), bias)
        if recipe.learned_score:
            network.add_module(parts.SCORE, PoseScore(keypoints))

    @staticmethod
    def sized_for(recipe: Recipe, sides: Array, extents: Array) -> Recipe:
        """A crop of the subjects' shape, and a larger one if it would lose most of their pixels."""
        aspect = np.median(np.log(sides[:, 0] / sides[:, 1]))
        crops = _LARGE_CROPS if np.median(sides.prod(1)) > _LARGE_SIDE**2 else _CROPS
        return replace(recipe, size=min(crops, key=lambda s: abs(math.log(s[0] / s[1]) - aspect)))

    @staticmethod
    def sized_as(recipe: Recipe, source: NetworkManifest) -> Recipe:
        return replace(
            recipe, size=source.size, other_sizes=source.other_sizes, enough_zoom=source.enough_zoom
        )

    @staticmethod
    def outputs(network: nn.Module, output: Tensor) -> Terms:
        if not hasattr(network, parts.SCORE):
            return {"heatmaps": output}
        scores = network.get_submodule(parts.SCORE)(output.float()).float().sigmoid()
        return {"heatmaps": output, "pose_scores": scores}

    def adapt(self, batch: Batch) -> Batch:
        zoom = self.recipe.size[0] / batch["images"].shape[3]
        return batch | {
            "images": resized(batch["images"], self.recipe.size),
            "keypoints": (batch["keypoints"] + 0.5) * zoom - 0.5,
            "areas": batch["areas"] * zoom**2,
        }

    def loss(self, output: Tensor, batch: Batch) -> Terms:
        recipe, codec = self.recipe, CODECS[self.recipe.codec]
        heatmaps, (height, width) = output.float().contiguous(), batch["images"].shape[2:]
        truth = targets(batch["keypoints"], batch["visibility"], recipe.hidden_score)
        terms = codec.loss(heatmaps, truth, (width, height))
        if "teacher" in batch:
            teacher = resized(batch["teacher"], (heatmaps.shape[3], heatmaps.shape[2]))
            cells = batch["teacher"].numel() / teacher.numel()
            terms["distillation"] = codec.distillation_loss(heatmaps, teacher, cells)
        if recipe.learned_score:
            heatmaps = heatmaps.detach()
            logits = self.network.get_submodule(parts.SCORE)(heatmaps)
            terms["pose score"] = pose_score_loss(
                logits, heatmaps, truth, batch["areas"], self.sigmas
            )
        return terms

    def manifest(self) -> NetworkManifest:
        recipe = self.recipe
        return NetworkManifest(
            "top-down.onnx",
            recipe.network,
            recipe.switches,
            recipe.size,
            recipe.other_sizes,
            recipe.enough_zoom,
            recipe.config.stride,
            padding=recipe.test_padding,
            upright=recipe.test_upright,
            codec=recipe.codec,
            refine=recipe.codec == "softmax",
            learned_score=recipe.learned_score,
        )

    @staticmethod
    def scores(pipeline: Pipeline, data: Dataset) -> dict[str, float]:
        found = protocols.predict_all(
            pipeline, data, protocols.ground_truth_boxes(data), shown=False
        )
        return metrics.brief(data, protocols.as_predictions(found))
