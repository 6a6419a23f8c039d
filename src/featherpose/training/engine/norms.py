"""Bringing batch norm's statistics up to date, after a run that kept them frozen."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn


@torch.no_grad()
def restate_norms(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Give each batch norm the true statistics of its inputs, and gains that make up for that.

    The model predicts as before. Without this, a later run on live statistics would start from
    another function.
    """
    moments: dict[nn.BatchNorm2d, list[Tensor]] = defaultdict(list)

    def note(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        moments[norm].append(torch.stack(torch.var_mean(inputs[0], (0, 2, 3))))

    norms = (layer for layer in model.eval().modules() if isinstance(layer, nn.BatchNorm2d))
    hooks = [norm.register_forward_pre_hook(note) for norm in norms]
    for images in batches:
        model(images)
    for hook in hooks:
        hook.remove()
    for norm, seen in moments.items():
        assert norm.running_mean is not None
        assert norm.running_var is not None
        variance, mean = torch.stack(seen).mean(0)
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
