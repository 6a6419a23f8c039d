"""The top-down network: HRNet, with the second paper's BDE blocks and ECA as switches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn

from featherpose.networks.backbones import TimmBackbone
from featherpose.networks.layers import ECA, Conv, SeparableConv, upsample


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, relu: bool = True) -> Conv:
    return Conv(inputs, outputs, kernel, stride, nn.ReLU if relu else nn.Identity)


class Residual(nn.Module):
    def __init__(self, body: Sequence[nn.Module], shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def bottleneck(inputs: int, hidden: int) -> Residual:
    outputs = 4 * hidden
    body = [_conv(inputs, hidden, 1), _conv(hidden, hidden, 3), _conv(hidden, outputs, 1, 1, False)]
    return Residual(body, None if inputs == outputs else _conv(inputs, outputs, 1, relu=False))


def branch_block(channels: int, bde: bool, eca: bool) -> Residual:
    """HRNet's basic block, or the BDE block with every part that section 3.3 names."""
    attention = [ECA(channels)] if eca else []
    if not bde:
        return Residual(
            [_conv(channels, channels, 3), _conv(channels, channels, 3, relu=False), *attention]
        )
    hidden = channels // 4
    body = [
        _conv(channels, hidden, 1),
        SeparableConv(hidden, hidden, nn.ReLU),
        _conv(hidden, hidden, 3),
        widen := _conv(hidden, channels, 1, relu=False),
    ]
    shortcut = _conv(channels, channels, 3, relu=False)
    # No path through this block is an identity, and a stack of them learns very slowly unless each
    # starts close to one.
    nn.init.dirac_(shortcut.conv.weight)
    nn.init.constant_(widen.norm.weight, 0.1)
    return Residual([*body, *attention], shortcut)


class Exchange(nn.Module):
    """Gives each of the first `outputs` branches the sum of all branches at its resolution."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.sources, self.outputs = len(widths), outputs
        self.paths = nn.ModuleList(
            self._path(widths[source], widths[target], target - source)
            for target in range(outputs)
            for source in range(len(widths))
        )

    @staticmethod
    def _path(inputs: int, outputs: int, steps_down: int) -> nn.Module:
        if steps_down <= 0:
            return _conv(inputs, outputs, 1, relu=False) if steps_down else nn.Identity()
        chain = [_conv(inputs, inputs, 3, 2) for _ in range(steps_down - 1)]
        return nn.Sequential(*chain, _conv(inputs, outputs, 3, 2, relu=False))

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        fused = []
        for target in range(self.outputs):
            parts = []
            for source, x in enumerate(branches):
                x = self.paths[target * self.sources + source](x)
                parts.append(upsample(x, 1 << source - target) if source > target else x)
            fused.append(sum(parts[1:], parts[0]).relu())
        return fused


class HRModule(nn.Module):
    """Blocks on each branch, then an exchange between the branches."""

    def __init__(self, config: "HRNetConfig", widths: Sequence[int], last: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(branch_block(w, config.bde, config.eca) for _ in range(config.blocks)))
            for w in widths
        )
        self.exchange = Exchange(widths, 1 if last else len(widths))

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        return self.exchange([run(x) for run, x in zip(self.branches, branches, strict=True)])


@dataclass(frozen=True)
class HRNetConfig:
    """The defaults are the second paper's network."""

    kind: ClassVar[str] = "top-down"
    stride: ClassVar[Literal[32]] = 32

    width: int = 32
    stem: int = 64
    bottlenecks: int = 4
    modules: tuple[int, int, int] = (1, 4, 3)  # on two, three and four branches
    blocks: int = 4
    bde: bool = True
    eca: bool = True
    backbone: str | None = None  # a timm name, which stands in for all but the last stage

    def build(self, keypoints: int, pretrained: bool) -> "HRNet":
        return HRNet(self, keypoints, pretrained)


class HRBackbone(nn.Module):
    """The stem and the first three stages. Gives four branches, at strides 4 to 32."""

    def __init__(self, config: HRNetConfig, widths: Sequence[int]) -> None:
        super().__init__()
        stem, wide = config.stem, 4 * config.stem
        self.stem = nn.Sequential(
            _conv(3, stem, 3, 2),
            _conv(stem, stem, 3, 2),
            *(bottleneck(wide if i else stem, stem) for i in range(config.bottlenecks)),
        )
        self.first = nn.ModuleList([_conv(wide, widths[0], 3), _conv(wide, widths[1], 3, 2)])
        self.stages = nn.ModuleList(
            nn.Sequential(*(HRModule(config, widths[: i + 2], False) for _ in range(count)))
            for i, count in enumerate(config.modules[:2])
        )
        self.new_branch = nn.ModuleList(_conv(widths[i], widths[i + 1], 3, 2) for i in (1, 2))

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        branches = [layer(x) for layer in self.first]
        for stage, new_branch in zip(self.stages, self.new_branch, strict=True):
            branches = stage(branches)
            branches.append(new_branch(branches[-1]))
        return branches


class HRNet(nn.Module):
    """Takes (B, 3, H, W) and gives (B, K, H / 4, W / 4) heatmaps."""

    def __init__(self, config: HRNetConfig, keypoints: int, pretrained: bool) -> None:
        super().__init__()
        widths = [config.width << i for i in range(4)]
        self.backbone: nn.Module = HRBackbone(config, widths)
        self.laterals = nn.ModuleList(nn.Identity() for _ in widths)
        if config.backbone:
            self.backbone = borrowed = TimmBackbone(config.backbone, 4, pretrained)
            self.laterals = nn.ModuleList(
                _conv(c, width, 1) for c, width in zip(borrowed.channels, widths, strict=True)
            )
        count = config.modules[2]
        self.stage = nn.Sequential(
            *(HRModule(config, widths, i == count - 1) for i in range(count))
        )
        self.points = nn.Conv2d(widths[0], keypoints, 1)
        nn.init.normal_(self.points.weight, std=0.001)
        self.points.bias = nn.Parameter(self.points.weight.new_zeros(keypoints))

    def forward(self, images: Tensor) -> Tensor:
        features = zip(self.laterals, self.backbone(images), strict=True)
        return self.points(self.stage([layer(x) for layer, x in features])[0])
