"""What the loop needs to know of one network: its samples, its loss, and how it predicts."""

import torch
from torch import Tensor, nn

from featherpose.datasets.dataset import Dataset
from featherpose.inference.record import MEAN, STD
from featherpose.networks.backbones import TimmBackbone
from featherpose.networks.heads import Candidates
from featherpose.training import losses
from featherpose.training.augment import PictureStore
from featherpose.training.crops import Crops
from featherpose.training.recipes import Recipe
from featherpose.training.scenes import Scenes

_STORE_BYTES = 3 * 2**30


class FromPixels(nn.Module):
    """Puts normalisation in front of a network, so that it takes (B, H, W, 3) RGB bytes."""

    mean: Tensor
    gain: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / 255 / torch.tensor(STD).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor | Candidates:
        return self.network((images.permute(0, 3, 1, 2).float() - self.mean) * self.gain)


class Task:
    def __init__(self, recipe: Recipe, data: Dataset, network: nn.Module, readers: int) -> None:
        self.recipe, self.skeleton, self.kind = recipe, data.skeleton, recipe.config.kind
        self.model = FromPixels(network)
        store = PictureStore(_STORE_BYTES // max(1, readers))
        self.samples = (Crops if self.kind == "top-down" else Scenes)(data, recipe, store)
        if recipe.drop_path and isinstance(network.backbone, TimmBackbone):
            network.backbone.drop_paths(recipe.drop_path)
        self.frozen = _costly_layers(network) if recipe.freeze else []
        for layer in self.frozen:
            layer.requires_grad_(False)

    def train_mode(self) -> None:
        self.model.train()
        for layer in self.frozen:
            layer.eval()

    def loss(self, output: Tensor | Candidates, batch: losses.Batch) -> losses.Terms:
        if isinstance(output, Tensor):
            return losses.top_down_loss(output, batch, self.recipe)
        sigmas = output.boxes.new_tensor(self.skeleton.sigmas)
        return losses.one_stage_loss(output, batch, self.recipe, sigmas)


def _costly_layers(network: nn.Module) -> list[nn.Module]:
    """Layers whose gradients take a third of a CPU's time, and whose pretrained filters suffice."""
    backbone = network.backbone
    if not isinstance(backbone, TimmBackbone):
        return []
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    wide = [layer for layer in convolutions if layer.groups > 1 and layer.kernel_size[0] > 3]
    return backbone.early_layers() + wide
