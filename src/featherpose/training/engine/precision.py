"""Mixed precision, on the devices that it makes faster."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from featherpose.training.engine.cpu_gradients import FastGradients


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def mixed(device: torch.device) -> Iterator[None]:
    """Run a forward pass in bfloat16 where the device has it. Weights stay float32."""
    enabled = has_bfloat16(device)
    kernels = FastGradients() if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False), kernels:
        yield
