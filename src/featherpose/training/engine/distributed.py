"""The device, and this process's place among those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from featherpose.errors import FeatherposeError, unknown
from featherpose.inference.runtime import available_cores


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        """Only the first rank writes files and messages."""
        return self.index == 0

    def agree[Value](self, value: Value) -> Value:
        """The first rank's value, on every rank."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return values[0]


def _choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, there in present.items() if there)
    if not isinstance(name, str) or name not in present:
        raise unknown("device", name, ["auto", *present])
    if not present[name]:
        raise FeatherposeError(f"PyTorch finds no {name} device here. Try --device cpu.")
    if name == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(name)


@contextmanager
def joined(device_name: str, threads: int | None) -> Iterator[Ranks]:
    device = _choose_device(device_name)
    torch.set_num_threads(threads or min(torch.get_num_threads(), available_cores()))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    # The others wait while the first rank validates.
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(hours=2))
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
