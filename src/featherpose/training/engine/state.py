"""All that changes as a network trains, and its checkpoint: one safetensors file."""

import copy
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from featherpose.errors import FeatherposeError
from featherpose.files import check_header, header, write_bytes
from featherpose.training.config.recipe import Recipe
from featherpose.training.engine.optimisers import build_optimiser

VERSION = 1


@dataclass
class Tally:
    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


def rate_at(recipe: Recipe, progress: float, step: int) -> float:
    if recipe.schedule == "steps":
        factor = 0.1 ** ((progress >= 170 / 210) + (progress >= 200 / 210))
    else:
        cosine, line = (1 + math.cos(math.pi * progress)) / 2, min(1, (1 - progress) / 0.7)
        shape = cosine if recipe.schedule == "cosine" else line
        factor = recipe.final_rate + (1 - recipe.final_rate) * shape
    warm = progress / recipe.warmup if recipe.warmup else 1
    warm = min(1, warm, step / recipe.warmup_steps if recipe.warmup_steps else 1)
    return recipe.rate * factor * (0.05 + 0.95 * warm)


class State:
    """The network, its exponential moving average, its optimiser, and how far they have come."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.ema = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimiser = build_optimiser(network, recipe)
        self.tally = Tally()
        self._means, self._lives = (
            [x for x in module.state_dict().values() if x.is_floating_point()]
            for module in (self.ema, network)
        )
        self._ema_pull = self._means[0].new_zeros(())

    def schedule(self, progress: float) -> None:
        """Count one more step, and set its rates."""
        rate = rate_at(self.recipe, progress, self.tally.step)
        for group in self.optimiser.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * group["share"])
            else:
                group["lr"] = rate * group["share"]
        self.tally.step += 1
        self._ema_pull.fill_(1 - min(self.recipe.ema, self.tally.step / (self.tally.step + 20)))

    def apply_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 10.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        moves = torch._foreach_sub(self._lives, self._means)
        torch._foreach_mul_(moves, self._ema_pull)
        torch._foreach_add_(self._means, moves)

    def save(self, path: Path) -> None:
        tensors = {f"network/{name}": x for name, x in self.network.state_dict().items()}
        tensors |= {f"average/{name}": x for name, x in self.ema.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": x for name, x in moments.items()}
        notes = json.dumps(header("checkpoint", VERSION) | asdict(self.tally))
        content = save(
            {name: x.contiguous() for name, x in tensors.items()}, {"featherpose": notes}
        )
        write_bytes(path, content)

    def load(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads((file.metadata() or {}).get("featherpose", "{}"))
                check_header(notes, "checkpoint", VERSION, path)
                for key in file.keys():  # noqa: SIM118
                    group, name = key.rsplit("/", 1)
                    # A copy, or else the file stays mapped, and Windows cannot replace it.
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            self.network.load_state_dict(groups.pop("network"))
            self.ema.load_state_dict(groups.pop("average"))
        except (SafetensorError, RuntimeError, KeyError) as error:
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
