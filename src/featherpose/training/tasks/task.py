"""All that training needs to know of a kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from featherpose.datasets.dataset import Dataset
from featherpose.geometry import Array, Size
from featherpose.inference.manifest import MEAN, STD, Manifest, NetworkManifest
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.runtime import Session
from featherpose.networks import parts
from featherpose.training.config.recipe import NO_AUGMENTATION, Recipe
from featherpose.training.data.sampling import Batch, TrainingSet
from featherpose.training.engine.precision import mixed

Terms = dict[str, Tensor]

_LOSS_SAMPLES = 512


class FromPixels(nn.Module):
    """Puts normalisation in front of a network, so that it takes (B, 3, H, W) from 0 to 255."""

    mean: Tensor
    gain: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / 255 / torch.tensor(STD).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Any:
        return self.network((images - self.mean) * self.gain)


class Deployed(nn.Module):
    """A network with the input and the named outputs that prediction expects."""

    def __init__(self, network: nn.Module, outputs: Callable[[nn.Module, Any], Terms]) -> None:
        super().__init__()
        self.pixels, self._outputs = FromPixels(network), outputs
        self.to(next(network.parameters()).device).eval()

    def forward(self, images: Tensor) -> Terms:
        return self._outputs(self.pixels.network, self.pixels(images.permute(0, 3, 1, 2).float()))

    def session(self) -> Session:
        """Lets a torch network go through prediction's own pre- and post-processing."""
        device = self.pixels.mean.device

        @torch.no_grad()
        def run(images: Array) -> list[Array]:
            with mixed(device) if device.type == "cuda" else nullcontext():
                outputs = self(torch.from_numpy(images).to(device))
            return [output.float().cpu().numpy() for output in outputs.values()]

        return run


class Task(ABC):
    """A network in training. Its class owns its samples, loss, first weights, scores and export."""

    training_set: ClassVar[type[TrainingSet[Any]]]

    def __init__(self, recipe: Recipe, data: Dataset, network: nn.Module) -> None:
        self.recipe, self.data, self.network = recipe, data, network
        self.model = FromPixels(network)
        self.sigmas = torch.tensor(data.skeleton.sigmas)
        if recipe.drop_path:
            parts.add_drop_path(network, recipe.drop_path)
        self._frozen = (
            parts.costly_layers(network, recipe.freeze_depthwise) if recipe.freeze else []
        )
        if recipe.score_only:
            self._frozen = [part for name, part in network.named_children() if name != parts.SCORE]
        for layer in self._frozen:
            layer.requires_grad_(False)
        norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms if recipe.other_sizes else ():
            norm.momentum = 0.01  # so that its statistics span batches of every size
        if recipe.freeze_norm:
            self._frozen = [*self._frozen, *norms]

    @cached_property
    def samples(self) -> TrainingSet[Any]:
        return self.training_set(self.data, self.recipe)

    def to(self, device: torch.device) -> None:
        """Batch norm fails on Apple's GPUs if channels come last."""
        self.layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        self.model.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.sigmas = self.sigmas.to(device)

    def train_mode(self) -> None:
        self.model.train()
        for layer in self._frozen:
            layer.eval()

    def prepare(self, batch: Batch, size: Size) -> Batch:
        """Finish on the device a batch that the host has drawn."""
        batch = self.samples.augment(batch, size)
        return batch | {"images": batch["images"].contiguous(memory_format=self.layout)}

    def images(self, batches: int) -> Iterator[Tensor]:
        """Some batches of augmented samples, of every size as often as in training."""
        rng, samples = np.random.default_rng(0), self.samples
        for _ in range(batches):
            size = samples.choose_size(self.recipe.size, rng)
            indices = rng.integers(len(samples), size=min(self.recipe.batch, 16)).tolist()
            yield self._draw(indices, size, rng)["images"]

    def _draw(self, indices: list[int], size: Size, rng: np.random.Generator) -> Batch:
        arrays, device = self.samples.batch(indices, size, rng), self.sigmas.device
        return self.prepare({k: torch.from_numpy(x).to(device) for k, x in arrays.items()}, size)

    def adapt(self, batch: Batch) -> Batch:
        """This task's own view of a batch that another has prepared."""
        return batch

    @classmethod
    def deployed(cls, network: nn.Module) -> Deployed:
        return Deployed(network, cls.outputs)

    def validate(self, network: nn.Module, data: Dataset) -> dict[str, float]:
        kind = self.recipe.kind
        manifest = Manifest(data.skeleton, {kind: self.manifest()})
        return self.scores(Pipeline(manifest, {kind: self.deployed(network).session()}), data)

    @torch.no_grad()
    def held_out_loss(self, network: nn.Module, data: Dataset, most: int = _LOSS_SAMPLES) -> float:
        """The training loss on samples with no augmentation."""
        recipe = replace(self.recipe, drop_path=0.0, **NO_AUGMENTATION)
        task = type(self)(recipe, data, network)
        task.to(self.sigmas.device)
        task.model.eval()
        rng, losses = np.random.default_rng(0), []
        count = min(len(task.samples), most)
        for start in range(0, count, recipe.batch):
            indices = [i % count for i in range(start, start + recipe.batch)]
            batch = task._draw(indices, recipe.size, rng)
            losses.append(float(sum(task.loss(task.model(batch["images"]), batch).values())))
        return float(np.mean(losses))

    @staticmethod
    def initialise(network: nn.Module, recipe: Recipe, keypoints: int) -> None:
        """Make a fresh network ready for this recipe."""
        return

    @staticmethod
    @abstractmethod
    def sized_for(recipe: Recipe, sides: Array, extents: Array) -> Recipe:
        """The recipe with sizes that suit boxes of these (N, 2) sides, in pictures of these (N,)
        longer sides."""

    @staticmethod
    @abstractmethod
    def sized_as(recipe: Recipe, source: NetworkManifest) -> Recipe:
        """The recipe with the sizes of the network that it fine-tunes."""

    @staticmethod
    @abstractmethod
    def outputs(network: nn.Module, output: Any) -> Terms:
        """The exported graph's outputs, from the network's own."""

    @abstractmethod
    def loss(self, output: Any, batch: Batch) -> Terms:
        """Named terms that add up to the loss. A batch with no labels gives finite ones."""

    @abstractmethod
    def manifest(self) -> NetworkManifest: ...

    @staticmethod
    @abstractmethod
    def scores(pipeline: Pipeline, data: Dataset) -> dict[str, float]:
        """How well a pipeline of this network alone does."""
