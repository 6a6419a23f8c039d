"""The bundled top-down network: a pretrained backbone under a narrowing feature pyramid."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal

from torch import Tensor, nn

from featherpose.networks.backbones import TimmBackbone
from featherpose.networks.layers import Conv, upsample


@dataclass(frozen=True)
class PyramidConfig:
    kind: ClassVar[str] = "top-down"
    stride: ClassVar[Literal[32]] = 32

    backbone: str = "mobilenetv3_large_100.ra_in1k"
    widths: tuple[int, int, int, int] = (128, 96, 48, 32)  # leaving strides 32, 16, 8 and 4

    def build(self, keypoints: int, pretrained: bool) -> "Pyramid":
        return Pyramid(self, keypoints, pretrained)


class Pyramid(nn.Module):
    """Takes (B, 3, H, W) and gives (B, K, H / 4, W / 4) heatmaps."""

    def __init__(self, config: PyramidConfig, keypoints: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = TimmBackbone(config.backbone, 4, pretrained)
        coarsest, *finer = reversed(self.backbone.channels)
        self.top = Conv(coarsest, config.widths[0], act=nn.ReLU)
        self.laterals = nn.ModuleList(
            Conv(c, width, act=nn.Identity) for c, width in zip(finer, config.widths, strict=False)
        )
        self.mix = nn.ModuleList(Conv(a, b, 3, act=nn.ReLU) for a, b in pairwise(config.widths))
        self.points = nn.Conv2d(config.widths[-1], keypoints, 1)

    def forward(self, images: Tensor) -> Tensor:
        coarsest, *finer = reversed(self.backbone(images))
        x = self.top(coarsest)
        for lateral, mix, feature in zip(self.laterals, self.mix, finer, strict=True):
            x = mix(upsample(x) + lateral(feature))
        return self.points(x)
