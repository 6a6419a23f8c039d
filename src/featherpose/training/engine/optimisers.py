"""The optimisers that a recipe can name."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from featherpose.networks import parts
from featherpose.training.config.recipe import Recipe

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

    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, **options)
        self._layouts = [
            _Layout(group["params"]) if group["matrices"] else None for group in groups
        ]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group, layout in zip(self.param_groups, self._layouts, strict=True):
            if layout:
                self._step_matrices(group, layout)
        super().step(closure)

    def _step_matrices(self, group: dict[str, Any], layout: "_Layout") -> None:
        weights, momenta, gradients = [], [], []
        for weight in group["params"]:
            state = self.state[weight]
            if not state:  # AdamW wants a step count in every state that it loads
                state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
            weights.append(_flat(weight))
            momenta.append(_flat(state["momentum"]))
            gradients.append(_flat(weight.grad))
            weight.grad = None  # so that AdamW passes over it
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        moves = layout.orthogonalise(gradients) * group["lr"]
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, moves.split([len(weight) for weight in weights]))


def _flat(x: Tensor) -> Tensor:
    """A view in memory's order. With channels first or last, each filter stays one row."""
    return x.as_strided((x.numel(),), (1,))


class _Layout:
    """Stacks the matrices whose shorter sides are equal, so that a step takes few launches.

    The shorter ones are padded with zeros, which orthogonalising leaves as they are.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        device, total = weights[0].device, sum(weight.numel() for weight in weights)
        places = torch.arange(total).split([weight.numel() for weight in weights])
        alike: dict[int, list[Tensor]] = {}
        for weight, place in zip(weights, places, strict=True):
            place = place.view(len(weight), -1)
            place = place if len(place) > place.shape[1] else place.T
            alike.setdefault(place.shape[1], []).append(place)
        stacks = [pad_sequence(members, True, total).mT.contiguous() for members in alike.values()]
        order = torch.cat([stack.flatten() for stack in stacks])
        back = torch.empty(total + 1, dtype=torch.long).scatter_(0, order, torch.arange(len(order)))
        self._stacks, self._back = [stack.to(device) for stack in stacks], back[:-1].to(device)
        self._gains = [
            torch.tensor([0.2 * len(place) ** 0.5 for place in members], device=device)
            for members in alike.values()
        ]

    def orthogonalise(self, matrices: list[Tensor]) -> Tensor:
        flat = torch.cat([*matrices, matrices[0].new_zeros(1)])
        stacks = [
            (orthogonalised(flat.take(stack)) * gains[:, None, None]).flatten()
            for stack, gains in zip(self._stacks, self._gains, strict=True)
        ]
        return torch.cat(stacks).take(self._back)


def _hidden_matrices(network: nn.Module) -> set[Tensor]:
    """Weights that mix channels. A convolution with a bias is an output or a gate."""
    return {
        layer.weight
        for name, layer in network.named_modules()
        if (isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.bias is None)
        or (
            isinstance(layer, nn.Linear) and name.split(".")[0] not in (parts.BACKBONE, parts.SCORE)
        )
    }


def build_optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """On CUDA the rates are tensors, so that a recorded step can be replayed at another rate."""
    matrices = _hidden_matrices(network) if recipe.optimiser == "muon" else set()
    depths = {x: parts.backbone_depth(name) for name, x in network.named_parameters()}
    deepest = max(depth or 0 for depth in depths.values())
    members: dict[tuple[bool, float, bool, bool], list[Tensor]] = {}
    for parameter, depth in depths.items():
        if parameter.requires_grad:
            share = (
                1.0
                if depth is None
                else recipe.backbone_rate * recipe.layer_decay ** (deepest - depth)
            )
            key = (depth is None, share, parameter.ndim > 1, parameter in matrices)
            members.setdefault(key, []).append(parameter)
    device = next(network.parameters()).device
    cuda = device.type == "cuda"
    groups = [
        {
            "params": parameters,
            "lr": torch.tensor(recipe.rate, device=device) if cuda else recipe.rate,
            "share": share,
            "weight_decay": recipe.weight_decay if decays else 0.0,
            "matrices": are_matrices,
        }
        for (_, share, decays, are_matrices), parameters in members.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.937, nesterov=True, fused=cuda)
    if recipe.optimiser == "adam":
        return torch.optim.Adam(groups, fused=True, capturable=cuda)
    kind = Muon if recipe.optimiser == "muon" else torch.optim.AdamW
    return kind(groups, betas=(0.9, 0.99), fused=True, capturable=cuda)
