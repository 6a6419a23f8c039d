"""Every network, by name, as a plain `torch.nn.Module`. Needs the `train` extra."""

from featherpose.errors import require_extra

require_extra("train", "torch", "timm")

from featherpose.networks.catalogue import NETWORKS, configure, create  # noqa: E402

__all__ = ["NETWORKS", "configure", "create"]
