"""The named networks. Sizes and papers' rows differ only in their numbers and switches."""

from dataclasses import replace
from typing import Any, Protocol

from torch import nn

from featherpose.errors import FeatherposeError, unknown
from featherpose.geometry import Size
from featherpose.networks.dinopose import DinoPoseConfig
from featherpose.networks.hrnet import HRNetConfig
from featherpose.networks.pyramid import PyramidConfig
from featherpose.networks.yolopose import DetectorConfig, YoloPoseConfig
from featherpose.options import override


class Config(Protocol):
    """A frozen dataclass whose fields are a network's switches. `parts` names its submodules."""

    @property
    def kind(self) -> str: ...

    @property
    def stride(self) -> int:
        """What the input's sides must be multiples of."""

    def build(self, keypoints: int, pretrained: bool) -> nn.Module: ...


_LITE: dict[str, Any] = {
    "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
    "node": "conv",
    "activation": "relu",
}
_GHOSTPOSE_N = YoloPoseConfig(width=0.25, levels=3, head="anchor-free", heatmaps=True)

NETWORKS: dict[str, Config] = {
    "yolopose-s6": YoloPoseConfig(ghost=False, attention=False, neck="panet", head="tower"),
    "ghostpose-n": _GHOSTPOSE_N,
    "ghostpose-s": YoloPoseConfig(),
    "ghostpose-m": YoloPoseConfig(width=0.75, depth=0.67, repeats=2, expansion=1.5),
    "ghostpose-mobile": replace(
        _GHOSTPOSE_N,
        node="conv",
        activation="relu",
        backbone="mobilenetv3_large_100.ra_in1k",
    ),
    "ghostpose-lite": replace(_GHOSTPOSE_N, neck_widths=(96, 160, 256), **_LITE),
    "ghostdet-lite": DetectorConfig(neck_widths=(32, 64, 96), **_LITE),
    "hrnet-w32": HRNetConfig(bde=False, eca=False),
    "bdenet-n": HRNetConfig(width=24, stem=24, bottlenecks=1, modules=(1, 2, 1), blocks=2),
    "bdenet-w32": HRNetConfig(),
    "pyramid-mobile": PyramidConfig(),
    "dinopose-s": DinoPoseConfig(),
    "dinopose-b": DinoPoseConfig("base"),
}


def configure(name: str, **switches: Any) -> Config:
    if name not in NETWORKS:
        raise unknown("network", name, NETWORKS)
    return override(NETWORKS[name], switches, f"switch of {name}")


def create(name: str, keypoints: int = 17, pretrained: bool = False, **switches: Any) -> nn.Module:
    """Build a network with fresh weights. `pretrained` downloads those of its timm backbone."""
    return configure(name, **switches).build(keypoints, pretrained)


def check_input_size(config: Config, size: Size) -> None:
    """Refuse an input size that the network's strides do not divide."""
    stride = config.stride
    if any(side <= 0 or side % stride for side in size):
        below = [max(stride, side // stride * stride) for side in size]
        above = [max(stride, -(-side // stride) * stride) for side in size]
        nearest = dict.fromkeys(f"{width}x{height}" for width, height in (below, above))
        raise FeatherposeError(
            f"The input size {size[0]}x{size[1]} is not a multiple of the stride, {stride}. "
            f"Nearest that fit: {' or '.join(nearest)}."
        )
