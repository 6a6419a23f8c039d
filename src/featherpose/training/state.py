"""All that changes as a network trains, and its checkpoint: one safetensors file."""

import copy
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from featherpose.errors import FeatherposeError
from featherpose.files import atomic, check_header, header
from featherpose.training.optimisers import build_optimiser
from featherpose.training.recipes import Recipe

VERSION = 1


@dataclass
class Tally:
    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class State:
    """The network, its moving average, its optimiser, and how far they have come."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimiser = build_optimiser(network, recipe)
        self.tally = Tally()
        self._pairs = [
            (mean, live)
            for mean, live in zip(
                self.average.state_dict().values(), network.state_dict().values(), strict=True
            )
            if live.is_floating_point()
        ]

    def step(self, progress: float) -> None:
        """Apply the gradients at the rate for this share of the run, and update the average."""
        recipe = self.recipe
        cosine = (1 + math.cos(math.pi * progress)) / 2
        rate = recipe.rate * (recipe.final_rate + (1 - recipe.final_rate) * cosine)
        if progress < recipe.warmup:
            rate *= 0.05 + 0.95 * progress / recipe.warmup
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        nn.utils.clip_grad_norm_(self.network.parameters(), 10.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.tally.step += 1
        decay = min(recipe.ema, self.tally.step / (self.tally.step + 20))
        means, lives = zip(*self._pairs, strict=True)
        torch._foreach_lerp_(means, lives, 1 - decay)

    def save(self, path: Path) -> None:
        tensors = {f"network/{name}": x for name, x in self.network.state_dict().items()}
        tensors |= {f"average/{name}": x for name, x in self.average.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": x for name, x in moments.items()}
        notes = json.dumps(header("checkpoint", VERSION) | asdict(self.tally))
        with atomic(path) as temporary:
            save_file(
                {name: x.contiguous() for name, x in tensors.items()},
                temporary,
                {"featherpose": notes},
            )

    def load(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads((file.metadata() or {}).get("featherpose", "{}"))
                check_header(notes, "checkpoint", VERSION, path)
                for key in file.keys():  # noqa: SIM118
                    group, name = key.rsplit("/", 1)
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
            self.network.load_state_dict(groups.pop("network"))
            self.average.load_state_dict(groups.pop("average"))
        except (SafetensorError, RuntimeError) as error:
            raise FeatherposeError(
                f"{path}: the checkpoint is damaged, or of another run"
            ) from error
        self.tally = Tally(notes["step"], notes["seconds"], notes["validations"], notes["history"])
        moments = {int(group.split("/")[1]): values for group, values in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        # Fused optimisers walk memory in order, so each moment must lie as its parameter does.
        for parameter, values in self.optimiser.state.items():
            for name, x in values.items():
                if x.ndim == 4:
                    values[name] = torch.empty_like(parameter).copy_(x)
