"""The teacher: a top-down network on DINOv2 (Oquab et al., 2023), a pretrained transformer."""

import re
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import interpolate

from featherpose.errors import FeatherposeError
from featherpose.networks.layers import Conv

_PATCH = 16  # DINOv2's 14 is resampled to this, so that a patch is four heatmap cells
_GRID = (16, 12)  # rows and columns of the position embedding
_TAPS = (3, 8, 11)  # the blocks whose outputs the head reads
_WIDTHS = {"small": 384, "base": 768}
_HUB_NAMES = {
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^embeddings\.patch_embeddings\.projection": "patches",
    r"^embeddings\.": "",
    r"^layernorm": "norm",
}


@dataclass(frozen=True)
class DinoPoseConfig:
    kind: ClassVar[str] = "top-down"
    stride: ClassVar[int] = _PATCH

    backbone: Literal["small", "base"] = "small"

    def build(self, keypoints: int, pretrained: bool) -> "DinoPose":
        return DinoPose(self, keypoints, pretrained)


class Dino(nn.Module):
    """Gives the tapped blocks' tokens, side by side, as one map at stride 16."""

    def __init__(self, width: int) -> None:
        super().__init__()
        norm = partial(nn.LayerNorm, eps=1e-6)
        self.patches = nn.Conv2d(3, width, _PATCH, _PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, width, *_GRID))
        self.blocks = nn.ModuleList(
            Block(width, width // 64, qkv_bias=True, init_values=0.1, norm_layer=norm)
            for _ in range(_TAPS[-1] + 1)
        )
        self.norm = norm(width, elementwise_affine=False)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images)
        count, _, rows, columns = x.shape
        x = x + interpolate(self.positions, (rows, columns), mode="bilinear")
        x = torch.cat([self.cls_token.expand(count, -1, -1), x.flatten(2).transpose(1, 2)], 1)
        taps = []
        for depth, block in enumerate(self.blocks):
            x = block(x)
            if depth in _TAPS:
                taps.append(self.norm(x[:, 1:]))
        return torch.cat(taps, 2).reshape(count, rows, columns, -1).permute(0, 3, 1, 2)

    def first_layers(self) -> list[nn.Module]:
        return [self.patches, *self.blocks[:4]]

    def load_pretrained(self, repository: str) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        try:
            stored = load_file(hf_hub_download(repository, "model.safetensors"))
        except OSError as error:
            reason = str(error).splitlines()[0]
            raise FeatherposeError(f"Cannot download {repository}: {reason}") from error
        weights = {}
        for name, tensor in stored.items():
            if ".query." in name:
                parts = [name.replace("query", part) for part in ("query", "key", "value")]
                tensor = torch.cat([stored[part] for part in parts])
                name = name.replace("attention.attention.query", "attn.qkv")
            for theirs, ours in _HUB_NAMES.items():
                name = re.sub(theirs, ours, name)
            weights[name] = tensor.float()
        first, grid = weights["position_embeddings"].tensor_split([1], 1)
        side = round(grid.shape[1] ** 0.5)
        grid = grid.transpose(1, 2).unflatten(2, (side, side))
        weights["positions"] = interpolate(grid, _GRID, mode="bicubic", antialias=True)
        weights["cls_token"] = weights["cls_token"] + first
        # The kernel that sees a patch as DINOv2's would see it shrunk to 14 pixels.
        basis = torch.eye(_PATCH**2).view(-1, 1, _PATCH, _PATCH)
        shrink = interpolate(basis, (14, 14), mode="bicubic").flatten(1)
        kernel = weights["patches.weight"].flatten(2) @ shrink.T
        weights["patches.weight"] = kernel.unflatten(2, (_PATCH, _PATCH))
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


class DinoPose(nn.Module):
    """Takes (B, 3, H, W) and gives (B, K, H / 4, W / 4) heatmaps."""

    def __init__(self, config: DinoPoseConfig, keypoints: int, pretrained: bool) -> None:
        super().__init__()
        width = _WIDTHS[config.backbone]
        self.backbone = Dino(width)
        if pretrained:
            self.backbone.load_pretrained(f"facebook/dinov2-{config.backbone}")
        self.head = nn.Sequential(
            Conv(len(_TAPS) * width, width, act=nn.ReLU),
            nn.PixelShuffle(2),
            Conv(width // 4, width // 4, 3, act=nn.ReLU),
            nn.Upsample(scale_factor=2.0, mode="bilinear"),
            Conv(width // 4, width // 8, 3, act=nn.ReLU),
        )
        self.points = nn.Conv2d(width // 8, keypoints, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.points(self.head(self.backbone(images)))
