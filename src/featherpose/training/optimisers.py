"""The optimisers that a recipe can name."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from featherpose.training.recipes import Recipe

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices near 1, by Newton-Schulz steps.

    The steps work on the Gram matrix of the shorter side, which is far smaller than a filter.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    a, b, c = _QUINTIC
    gram = x @ x.mT
    factors: list[Tensor] = []
    for _ in range(5):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(0, 1, 2).add_(a)
    x = reduce(torch.matmul, reversed(factors)) @ x
    return x.mT if tall else x


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the groups marked `matrices`, and AdamW for the others.

    A filter bank moves along its orthogonalised momentum, scaled to the size of an AdamW step so
    that both share a rate. torch's own Muon takes no convolutions, and works in bfloat16, which
    most CPUs only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["matrices"]:
                self._step_matrices(group)
        super().step(closure)

    def _step_matrices(self, group: dict[str, Any]) -> None:
        alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:  # AdamW wants a step count in every state that it loads
                state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            ahead = weight.grad.lerp_(momentum, _MOMENTUM).flatten(1)
            alike.setdefault(ahead.shape, []).append((weight, ahead))
            weight.grad = None  # so that AdamW passes over it
        for shape, members in alike.items():
            weights, directions = zip(*members, strict=True)
            for weight, move in zip(weights, orthogonalised(torch.stack(directions)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(move.reshape(weight.shape), alpha=0.2 * max(shape) ** 0.5 * group["lr"])


def _hidden_matrices(network: nn.Module) -> set[Tensor]:
    """Filter banks that mix channels. One with a bias is an output or a gate, and is left out."""
    return {
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.bias is None
    }


def build_optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    matrices = _hidden_matrices(network) if recipe.optimiser == "muon" else set()
    members: dict[tuple[bool, bool, bool], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            key = (name.startswith("backbone."), parameter.ndim > 1, parameter in matrices)
            members.setdefault(key, []).append(parameter)
    groups = [
        {
            "params": parameters,
            "share": recipe.backbone_rate if in_backbone else 1.0,
            "weight_decay": recipe.weight_decay if decays else 0.0,
            "matrices": are_matrices,
        }
        for (in_backbone, decays, are_matrices), parameters in members.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, recipe.rate, momentum=0.937, nesterov=True)
    if recipe.optimiser == "adam":
        return torch.optim.Adam(groups, recipe.rate, fused=True)
    kind = Muon if recipe.optimiser == "muon" else torch.optim.AdamW
    return kind(groups, recipe.rate, betas=(0.9, 0.99), fused=True)
