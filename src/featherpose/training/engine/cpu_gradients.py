"""Faster gradients on a CPU, for depthwise convolutions, global pooling and concatenation.

oneDNN has fast depthwise kernels for the weights' gradient only up to 3x3, and for a strided
layer's input only in float32. Pooling and concatenation hand back gradients that lie otherwise in
memory than their maps do, which slows every layer before them.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.overrides import TorchFunctionMode


class FastGradients(TorchFunctionMode):
    """Within it, layers compute as ever, and learn faster."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            x, weight, bias, stride, padding, dilation, groups = args
            side = weight.shape[-1]
            plain = bias is None and dilation == (1, 1) and padding == (side // 2, side // 2)
            slow = side == 5 or (side == 3 and stride != (1, 1))
            if plain and slow and weight.shape == (groups, 1, side, side):
                return _Depthwise.apply(x, weight.to(x.dtype), stride)
        elif func is Tensor.mean and args[1:] == ((2, 3),):
            means = _GlobalMean.apply(args[0])
            return means if (kwargs or {}).get("keepdim") else means.flatten(1)
        elif func is torch.cat and args[1:] == (1,) and args[0][0].ndim == 4:
            return _Channels.apply(*args[0])
        return func(*args, **(kwargs or {}))


class _GlobalMean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.shape = x.shape
        return x.mean((2, 3), keepdim=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient / context.shape[2:].numel()).expand(context.shape)


class _Channels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *maps: Tensor) -> Tensor:
        context.widths = [x.shape[1] for x in maps]
        return torch.cat(maps, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        parts = gradient.split(context.widths, 1)
        return tuple(part.contiguous(memory_format=torch.channels_last) for part in parts)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        context.save_for_backward(x, weight)
        context.stride = stride
        return torch.conv2d(x, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x, weight), stride = context.saved_tensors, context.stride
        gradient = gradient.to(x.dtype, memory_format=torch.channels_last)
        of_x = of_weight = None
        if context.needs_input_grad[0]:
            exact = x.dtype if stride == (1, 1) else torch.float32
            arguments = weight.to(exact), gradient.to(exact), stride, weight.shape[-1] // 2
            of_x = conv2d_input(x.shape, *arguments, groups=len(weight)).to(x.dtype)
        if context.needs_input_grad[1]:
            of_weight = _weight_gradient(x, weight, gradient, stride)
        return of_x, of_weight, None


def _weight_gradient(
    x: Tensor, weight: Tensor, gradient: Tensor, stride: tuple[int, int]
) -> Tensor:
    """A 5x5 kernel's gradient is put together from those of its four 3x3 corners."""
    channels, reach = len(weight), weight.shape[-1] // 2
    whole = torch.empty_like(weight)
    for top, left in product(range(0, 2 * reach, 2), repeat=2):
        shifted = pad(x, (reach - left, 2 - reach + left, reach - top, 2 - reach + top))
        corner = conv2d_weight(shifted, (channels, 1, 3, 3), gradient, stride, groups=channels)
        whole[..., top : top + 3, left : left + 3] = corner
    return whole
