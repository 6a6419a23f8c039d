"""The one-stage network: YOLO-Pose, with each of the first paper's changes as a switch."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn

from featherpose.networks.backbones import Darknet, TimmBackbone
from featherpose.networks.heads import AnchorFreeHead, AnchorHead, Candidates, HeatmapHead
from featherpose.networks.layers import Conv, CoordinateAttention, CSPBlock, GhostConv
from featherpose.networks.necks import BiFPN, PANet


@dataclass(frozen=True)
class YoloPoseConfig:
    """The defaults are the first paper's network at size s."""

    kind: ClassVar[str] = "one-stage"

    width: float = 0.5
    depth: float = 0.33
    levels: Literal[3, 4] = 4  # strides 8 to 32, or 8 to 64; a timm backbone gives three
    ghost: bool = True
    expansion: float = 2.0  # of the ghost bottleneck
    attention: bool = True
    neck: Literal["bifpn", "panet"] = "bifpn"
    repeats: int = 1  # BiFPN layers
    head: Literal["1x1", "tower", "anchor-free"] = "1x1"
    heatmaps: bool = False
    node: Literal["csp", "conv"] = "csp"  # what follows each join in the neck
    activation: Literal["silu", "relu"] = "silu"
    backbone: str | None = None  # a timm name
    hard_swish: bool = True  # whether that backbone keeps any that it has, or takes ReLU
    neck_widths: tuple[int, int, int] | None = None  # over a timm backbone, in place of `width`'s

    @property
    def stride(self) -> int:
        return 32 if self.backbone else 4 << self.levels

    def build(self, keypoints: int, pretrained: bool) -> "YoloPose":
        return YoloPose(self, keypoints, pretrained)


@dataclass(frozen=True)
class DetectorConfig(YoloPoseConfig):
    """The same parts with no points: a person detector."""

    kind: ClassVar[str] = "detector"

    head: Literal["anchor-free"] = "anchor-free"
    heatmaps: Literal[False] = False

    def build(self, keypoints: int, pretrained: bool) -> "YoloPose":
        return YoloPose(self, 0, pretrained)


class YoloPose(nn.Module):
    """Takes (B, 3, H, W) and gives `Candidates`."""

    def __init__(self, config: YoloPoseConfig, keypoints: int, pretrained: bool) -> None:
        super().__init__()
        act = nn.SiLU if config.activation == "silu" else nn.ReLU
        conv = GhostConv if config.ghost else Conv
        expansion = config.expansion if config.ghost else None
        stages = 4 if config.backbone else config.levels + 1
        widths = [8 * math.ceil(config.width * w / 8) for w in (64, 128, 256, 512, 768, 1024)]
        widths = widths[: stages + 1]
        depths = [max(1, round(config.depth * d)) for d in (3, 9, 9, 3, 3)][:stages]
        levels = list((config.backbone and config.neck_widths) or widths[2:])

        def square(inputs: int, outputs: int) -> nn.Module:
            return conv(inputs, outputs, 3, 1, act)

        def down(inputs: int, outputs: int) -> nn.Module:
            return conv(inputs, outputs, 3, 2, act)

        def csp(inputs: int, outputs: int) -> nn.Module:
            return CSPBlock(inputs, outputs, depths[0], expansion, False, act)

        self.backbone = (
            TimmBackbone(config.backbone, 8, pretrained, config.hard_swish)
            if config.backbone
            else Darknet(widths, depths, expansion, act)
        )
        channels = self.backbone.channels
        self.attention = CoordinateAttention(channels[-1]) if config.attention else nn.Identity()
        self.laterals = nn.ModuleList(
            Conv(inputs, outputs, act=act) if config.backbone else nn.Identity()
            for inputs, outputs in zip(channels, levels, strict=True)
        )
        node = csp if config.node == "csp" else square
        self.neck = (
            nn.Sequential(*(BiFPN(levels, node, act) for _ in range(config.repeats)))
            if config.neck == "bifpn"
            else PANet(levels, node, down, act)
        )
        self.head = (
            AnchorFreeHead(levels, keypoints, square)
            if config.head == "anchor-free"
            else AnchorHead(levels, keypoints, config.head == "tower", act)
        )
        self.heatmaps = HeatmapHead(levels[0], keypoints, square) if config.heatmaps else None

    def forward(self, images: Tensor) -> Candidates:
        features = self.backbone(images)
        features[-1] = self.attention(features[-1])
        features = self.neck([layer(x) for layer, x in zip(self.laterals, features, strict=True)])
        candidates = self.head(features)
        if self.heatmaps is None:
            return candidates
        # Not `_replace`, which torch 2.11 cannot compile.
        fields = [*candidates[:-1], self.heatmaps(features[0])]
        return Candidates(*fields)
