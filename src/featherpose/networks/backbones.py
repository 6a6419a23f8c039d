"""Feature extractors: YOLO's CSP-Darknet, or any timm model."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from featherpose.errors import FeatherposeError
from featherpose.networks.layers import Activation, Conv, CSPBlock, GhostConv, PyramidPooling


class Darknet(nn.Module):
    """A stride-2 stem, then one stride-2 stage a further width. Gives strides 8 and up.

    `ghost` is the expansion of its ghost bottlenecks, or None for plain convolutions.
    """

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], ghost: float | None, act: Activation
    ) -> None:
        super().__init__()
        down = GhostConv if ghost else Conv
        self.channels = list(widths[2:])
        self.stem = Conv(3, widths[0], 3, 2, act)
        self.stages = nn.ModuleList()
        for i, (inputs, outputs) in enumerate(pairwise(widths)):
            pooling = [PyramidPooling(outputs, act)] if i == len(depths) - 1 else []
            block = CSPBlock(outputs, outputs, depths[i], ghost, True, act)
            self.stages.append(nn.Sequential(down(inputs, outputs, 3, 2, act), *pooling, block))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[2:]


class TimmBackbone(nn.Module):
    """The features of a timm model from `first_stride` to stride 32.

    Without `hard_swish`, which is slow in INT8, it has ReLU in its place.
    """

    def __init__(
        self, name: str, first_stride: int, pretrained: bool, hard_swish: bool = True
    ) -> None:
        import timm

        super().__init__()
        try:
            self.model = timm.create_model(name, features_only=True, pretrained=pretrained)
        except (RuntimeError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise FeatherposeError(f"Cannot load the timm backbone {name!r}: {reason}") from error
        levels = self.model.feature_info.get_dicts()
        strides = [level["reduction"] for level in levels]
        wanted = [stride for stride in (4, 8, 16, 32) if stride >= first_stride]
        if not set(wanted) <= set(strides):
            raise FeatherposeError(f"{name!r} has strides {strides}, but {wanted} are needed.")
        self.levels = [strides.index(stride) for stride in wanted]
        self.channels = [levels[i]["num_chs"] for i in self.levels]
        self.stride_four = levels[strides.index(4)]["module"] if 4 in strides else None
        if levels[-1]["module"].startswith("blocks.") and hasattr(self.model, "blocks"):
            last = self.model.blocks[-1][0]
            if type(last).__name__ == "ConvBnAct":
                # MobileNets end on a wide 1x1 for their classifier; a neck would only undo it.
                self.channels[-1] = last.conv.in_channels
                self.model.blocks[-1] = nn.Identity()
        for path, layer in list(self.model.named_modules()):
            if isinstance(layer, nn.Hardswish) and not hard_swish:
                self.model.set_submodule(path, nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = self.model(x)
        return [features[i] for i in self.levels]

    def first_layers(self) -> list[nn.Module]:
        """Those up to stride 4: a fifth of a CPU's time in training."""
        names = [name for name, _ in self.model.named_modules()]
        last = [name for name in names if f"{name}.".startswith(f"{self.stride_four}.")]
        early = names[: names.index(last[-1]) + 1] if last else []
        layers = (self.model.get_submodule(name) for name in early)
        return [layer for layer in layers if list(layer.parameters(recurse=False))]
