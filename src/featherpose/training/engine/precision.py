"""Mixed precision, on the devices that it makes faster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def mixed(device: torch.device) -> Iterator[None]:
    """Run a forward pass in bfloat16 where the device has it. Weights stay float32."""
    enabled = has_bfloat16(device)
    exceptions = _StridedDepthwiseInFloat() if enabled and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False), exceptions:
        yield


class _StridedDepthwiseInFloat(TorchFunctionMode):
    """On a CPU, the bfloat16 gradients of these few layers would take as long as all the rest."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            x, weight, _, stride, _, _, groups = args
            if groups > 1 and max(stride) > 1 and (x.requires_grad or weight.requires_grad):
                with torch.autocast("cpu", enabled=False):
                    return func(x.float(), *args[1:]).bfloat16()
        return func(*args, **(kwargs or {}))
