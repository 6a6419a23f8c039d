"""The bundled top-down network: a pretrained backbone under a narrowing feature pyramid."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal

from timm.models.vision_transformer import Block
from torch import Tensor, nn

from featherpose.networks.backbones import TimmBackbone
from featherpose.networks.layers import Conv, upsample


@dataclass(frozen=True)
class PyramidConfig:
    kind: ClassVar[str] = "top-down"
    stride: ClassVar[Literal[32]] = 32

    backbone: str = "mobilenetv3_large_100.ra_in1k"
    hard_swish: bool = True  # whether the backbone keeps any that it has, or takes ReLU
    widths: tuple[int, int, int, int] = (128, 96, 48, 32)  # leaving strides 32, 16, 8 and 4
    depths: tuple[int, int, int, int] = (0, 0, 0, 0)  # residual blocks at those strides
    transformers: int = 0  # blocks of self-attention at stride 32

    def build(self, keypoints: int, pretrained: bool) -> "Pyramid":
        return Pyramid(self, keypoints, pretrained)


class ResidualPair(nn.Sequential):
    """Two 3x3 convolutions beside a shortcut. It starts as an identity, so a trained network can
    take more of them and lose nothing."""

    def __init__(self, width: int) -> None:
        last = Conv(width, width, 3, act=nn.Identity)
        nn.init.zeros_(last.norm.weight)
        super().__init__(Conv(width, width, 3, act=nn.ReLU), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SelfAttention(nn.Module):
    """Transformer blocks over a map's cells. They let a wrist see whose shoulder it hangs from.

    A depthwise convolution tells each cell where it is, so any size of map will do. It starts
    close to an identity, so a trained network can take it on.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 5, padding=2, groups=width, bias=False)
        nn.init.zeros_(self.position.weight)
        self.blocks = nn.Sequential(
            *(
                Block(width, width // 32, 2.0, qkv_bias=True, init_values=0.02, act_layer=nn.ReLU)
                for _ in range(depth)
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.blocks((x + self.position(x)).flatten(2).transpose(1, 2))
        return tokens.transpose(1, 2).reshape(x.shape)


class Pyramid(nn.Module):
    """Takes (B, 3, H, W) and gives (B, K, H / 4, W / 4) heatmaps."""

    def __init__(self, config: PyramidConfig, keypoints: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = TimmBackbone(config.backbone, 4, pretrained, config.hard_swish)
        coarsest, *finer = reversed(self.backbone.channels)
        self.top = Conv(coarsest, config.widths[0], act=nn.ReLU)
        self.attention: nn.Module = nn.Identity()
        if config.transformers:
            self.attention = SelfAttention(config.widths[0], config.transformers)
        self.laterals = nn.ModuleList(
            Conv(c, width, act=nn.Identity) for c, width in zip(finer, config.widths, strict=False)
        )
        self.mix = nn.ModuleList(Conv(a, b, 3, act=nn.ReLU) for a, b in pairwise(config.widths))
        self.residuals = nn.ModuleList(
            nn.Sequential(*(ResidualPair(width) for _ in range(depth)))
            for width, depth in zip(config.widths, config.depths, strict=True)
        )
        self.points = nn.Conv2d(config.widths[-1], keypoints, 1)

    def forward(self, images: Tensor) -> Tensor:
        coarsest, *finer = reversed(self.backbone(images))
        x = self.residuals[0](self.attention(self.top(coarsest)))
        for i, feature in enumerate(finer):
            x = self.residuals[i + 1](self.mix[i](upsample(x) + self.laterals[i](feature)))
        return self.points(x)
